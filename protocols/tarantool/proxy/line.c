#include "protocols/tarantool/proxy/line.h"

#include <stdlib.h>

#include "gateway/base/clock.h"
#include "protocols/tarantool/proxy/sample.h"
#include "protocols/tarantool/stream.h"

enum {
    TICK_US = 25 * 1000,
    IDLE_TICK_US = 500 * 1000,
    MOST_UNSENT_BYTES = 4 * 1024 * 1024,
    UNSENT_POLL_US = 1000,
};
#define PING_SYNC UINT64_C(0x6b76676174652121)

/* A request whose reply is due. */
typedef struct {
    uint64_t sync, started_us;
    uint32_t type, space_id, slow_slot;
    bool translates;
    kvg_visit visit;
    kvg_tnt_candidate *sample;
} pending;

typedef struct {
    bool has_begun; /* Otherwise a call in it may have begun one. */
    kvg_keyed id;
    uint8_t id_bytes[sizeof(uint64_t)];
} stream;

static pending *first_pending(const kvg_tnt_line *line)
{
    return (pending *)line->pending.data + line->first_pending;
}

static const kvg_tnt_handshake *handshake_of(const kvg_tnt_line *line)
{
    return (const kvg_tnt_handshake *)kvg_link_notes(line->link)->data;
}

/* ---- Calls that wait ---- */

/* Returns whether any request has yet to prove slow. */
static bool prolong_slow_requests(kvg_tnt_line *line)
{
    kvg_tnt_box *box = line->client->context.box;
    const uint64_t now_us = kvg_engine_now_us(box->engine);
    bool any_brief = false;
    for (uint32_t i = 0; i < line->pending_count; i++) {
        pending *request = first_pending(line) + i;
        const bool is_slow = now_us - request->started_us >= KVG_TNT_SLOW_US;
        any_brief |= !is_slow;
        if (is_slow)
            kvg_upstream_prolong(line->session, &request->visit);
        if (is_slow && kvg_tnt_is_call(request->type))
            box->slow_calls[request->slow_slot] = true;
    }
    return any_brief;
}

/* A call may wait for ever, so a server that is silent is asked whether it is there. */
static void tick(kvg_timer *timer)
{
    kvg_tnt_line *line = KVG_CONTAINER(timer, kvg_tnt_line, tick);
    const uint64_t now_us = kvg_monotonic_us(), timeout_us = handshake_of(line)->timeout_us;
    const bool has_brief = prolong_slow_requests(line);
    if (line->is_draining || line->heard_us == 0)
        line->heard_us = now_us;
    if (now_us - line->heard_us >= timeout_us / 2 && !line->has_pinged) {
        line->has_pinged = true;
        line->heard_us = now_us - timeout_us / 2;
        kvg_tnt_put_bare(kvg_link_output(line->link), KVG_TNT_PING, PING_SYNC);
        kvg_link_flush(line->link);
    } else if (now_us - line->heard_us >= timeout_us) {
        kvg_link_close(line->link);
    }
    kvg_timer_start(timer, has_brief ? TICK_US : IDLE_TICK_US);
}

/* ---- What the session has on the server ---- */

static void free_stream(kvg_keyed *id)
{
    free(KVG_CONTAINER(id, stream, id));
}

static void free_watch(kvg_keyed *key)
{
    free(key);
}

void kvg_tnt_line_forget_watches(kvg_tnt_line *line)
{
    kvg_tree_clear(&line->watches, free_watch);
}

static stream *add_stream(kvg_tnt_line *line, uint64_t id, kvg_error *err)
{
    stream *s = line->streams.count < KVG_TNT_MAX_STREAMS ? malloc(sizeof *s) : NULL;
    if (s == NULL) {
        (void)kvg_fail(err, KVG_TOO_LARGE, "a connection may use at most %d streams at once",
                       KVG_TNT_MAX_STREAMS);
        return NULL;
    }
    *s = (stream){.id.size = sizeof id};
    memcpy(s->id_bytes, &id, sizeof id);
    if (kvg_tree_insert(&line->streams, &s->id, err))
        return s;
    free(s);
    return NULL;
}

/* A transaction is one long visit, from its BEGIN until its end is on its way. */
static bool track_stream(kvg_tnt_line *line, const kvg_tnt_request *request, kvg_error *err)
{
    const kvg_bytes id = kvg_bytes_of(&request->stream_id, sizeof request->stream_id);
    kvg_keyed *known = kvg_tree_find(&line->streams, id);
    stream *s = known != NULL ? KVG_CONTAINER(known, stream, id) : NULL;
    if (s != NULL && (request->type == KVG_TNT_COMMIT || request->type == KVG_TNT_ROLLBACK)) {
        if (s->has_begun && --line->transactions == 0)
            kvg_upstream_leave(&line->transactions_visit);
        free_stream(kvg_tree_remove(&line->streams, id));
        return true;
    }
    if (request->type != KVG_TNT_BEGIN && !kvg_tnt_is_call(request->type))
        return true;
    if (s == NULL && (s = add_stream(line, request->stream_id, err)) == NULL)
        return false;
    if (request->type == KVG_TNT_BEGIN && !s->has_begun && line->transactions++ == 0) {
        kvg_upstream_enter(line->session, KVG_VISIT_NESTED, &line->transactions_visit, err);
        kvg_upstream_prolong(line->session, &line->transactions_visit);
    }
    s->has_begun |= request->type == KVG_TNT_BEGIN;
    return true;
}

static bool track_watch(kvg_tnt_line *line, const kvg_tnt_request *request, kvg_error *err)
{
    enum { MOST_WATCHES = 4096, MOST_KEY_BYTES = KVG_TNT_MAX_WATCH_BYTES / MOST_WATCHES };
    const bool is_known = kvg_tree_find(&line->watches, request->text) != NULL;
    if (is_known && request->type == KVG_TNT_UNWATCH)
        free(kvg_tree_remove(&line->watches, request->text));
    if (is_known || request->type == KVG_TNT_UNWATCH)
        return true;
    if (line->watches.count == MOST_WATCHES || request->text.size > MOST_KEY_BYTES)
        return kvg_fail(err, KVG_TOO_LARGE,
                        "a connection may watch %d keys there, of %d bytes each", MOST_WATCHES,
                        MOST_KEY_BYTES);
    kvg_keyed *key = malloc(sizeof *key + request->text.size);
    if (key == NULL)
        return kvg_fail_memory(err);
    kvg_keyed_set(key, request->text, (kvg_bytes){0});
    if (kvg_tree_insert(&line->watches, key, err))
        return true;
    free(key);
    return false;
}

/* ---- Replies ---- */

static kvg_op_kind kind_of(uint32_t type)
{
    return type == KVG_TNT_SELECT                              ? KVG_OP_GET
           : type == KVG_TNT_INSERT || type == KVG_TNT_REPLACE ? KVG_OP_PUT
           : type == KVG_TNT_DELETE                            ? KVG_OP_DELETE
           : type == KVG_TNT_COMMIT                            ? KVG_OP_COMMIT
                                                               : KVG_OP_EDIT;
}

/* What follows may park, and the list may move meanwhile. */
static pending take_out(kvg_tnt_line *line, pending *request)
{
    const pending taken = *request;
    *request = *first_pending(line);
    line->first_pending++;
    if (--line->pending_count == 0)
        line->first_pending = line->pending.size = 0;
    return taken;
}

static void conclude(kvg_tnt_line *line, pending *request, kvg_code outcome)
{
    const kvg_collection_info *space =
        request->translates && request->space_id != 0
            ? kvg_catalog_find_number(line->session, request->space_id)
            : NULL;
    if (request->type < KVG_TNT_PING)
        kvg_upstream_count(line->session, space != NULL ? space->name : KVG_TNT_SYSTEM,
                           kind_of(request->type), outcome, request->started_us);
    kvg_tnt_conclude_sample(line->session, request->sample, outcome);
    kvg_upstream_leave(&request->visit);
}

static kvg_tnt_reply_to reply_to(const kvg_tnt_line *line, const pending *request)
{
    return (kvg_tnt_reply_to){request->sync, request->translates
                                                 ? kvg_tnt_schema_version(line->session)
                                                 : (uint32_t)line->schema_version};
}

static kvg_code outcome_of(const kvg_tnt_packet *reply)
{
    switch (reply->type) {
    case 0:
        return KVG_OK;
    case KVG_TNT_ERROR_FLAG | KVG_TNT_ER_ACCESS_DENIED:
        return KVG_DENIED;
    case KVG_TNT_ERROR_FLAG | KVG_TNT_ER_NO_SUCH_PROC:
        return KVG_ABSENT;
    case KVG_TNT_ERROR_FLAG | KVG_TNT_ER_READONLY:
        return KVG_READ_ONLY;
    default:
        return KVG_PROTOCOL;
    }
}

static void relay(kvg_tnt_line *line, kvg_bytes frame)
{
    kvg_tnt_packet reply;
    kvg_error malformed;
    line->heard_us = 0;
    if (!kvg_tnt_read_packet(frame, &reply, &malformed)) {
        kvg_link_close(line->link);
        return;
    }
    if (line->has_pinged && reply.sync == PING_SYNC) {
        line->has_pinged = false;
        return;
    }
    pending *request = first_pending(line);
    uint32_t left = reply.type != KVG_TNT_EVENT ? line->pending_count : 0;
    for (; left > 0 && request->sync != reply.sync; left--)
        request++;
    if (reply.schema_version != 0)
        line->schema_version = reply.schema_version;
    const bool ends = left > 0 && reply.type != KVG_TNT_CHUNK;
    pending answered = ends ? take_out(line, request) : left > 0 ? *request : (pending){0};
    if (answered.translates) {
        const kvg_tnt_reply_to to = reply_to(line, &answered);
        kvg_tnt_put_reply(kvg_conn_output(line->client->conn), to, reply.type, reply.body);
    } else {
        kvg_buffer_put(kvg_conn_output(line->client->conn), frame);
    }
    if (ends)
        conclude(line, &answered, outcome_of(&reply));
}

/* With no reader. */
static void clear_away(kvg_tnt_line *line, const char *why)
{
    while (line->pending_count > 0) {
        pending lost = take_out(line, first_pending(line));
        const bool only_reads = lost.type == KVG_TNT_SELECT || lost.type >= KVG_TNT_PING;
        const kvg_tnt_reply_to to = reply_to(line, &lost);
        kvg_error err;
        kvg_fail(&err, only_reads ? KVG_UNAVAILABLE : KVG_OUTCOME_UNKNOWN,
                 "the Tarantool server has not answered: %s", why);
        kvg_tnt_put_error(kvg_conn_output(line->client->conn), to, &err);
        conclude(line, &lost, err.code);
    }
    /* The rest of a transaction must not run outside it, nor a watcher wait in vain. */
    if (line->streams.count > 0 || (line->watches.count > 0 && !line->is_released)) {
        line->client->is_cut_off = true;
        if (kvg_conn_is_open(line->client->conn))
            kvg_conn_finish(line->client->conn);
    }
    kvg_tree_clear(&line->streams, free_stream);
    line->transactions = 0;
    kvg_upstream_leave(&line->transactions_visit);
    kvg_link_free(line->link);
    line->link = NULL;
    line->has_pinged = false;
}

static void read_replies(void *argument)
{
    kvg_tnt_line *line = argument;
    kvg_conn *conn = line->client->conn;
    kvg_conn_retain(conn);
    line->readers = 1;
    line->heard_us = 0;
    kvg_timer_start(&line->tick, TICK_US);
    kvg_error why;
    bool ok = true;
    while (ok && (line->pending_count > 0 || line->watches.count > 0 || line->transactions > 0 ||
                  line->has_pinged)) {
        kvg_bytes frame;
        ok = kvg_link_receive(line->link, kvg_tnt_frame_size, KVG_LINK_NO_DEADLINE, &frame, &why);
        kvg_session_enter(line->session);
        for (bool more = ok; more; more = kvg_link_poll(line->link, kvg_tnt_frame_size, &frame))
            relay(line, frame);
        if (!ok)
            clear_away(line, why.message);
        kvg_session_leave(line->session);
        kvg_conn_flush(conn);
        kvg_tnt_wake_client(line->client);
        if (ok && kvg_conn_backlogged(conn)) {
            line->is_draining = true;
            kvg_conn_drain(conn);
            line->is_draining = false;
        }
    }
    kvg_timer_stop(&line->tick);
    line->readers = 0;
    kvg_tnt_wake_client(line->client);
    kvg_conn_release(conn);
}

/* ---- The connection ---- */

kvg_tnt_line *kvg_tnt_line_new(kvg_tnt_client *client, kvg_store *store, kvg_error *err)
{
    kvg_tnt_line *line = malloc(sizeof *line);
    if (line == NULL) {
        kvg_fail_memory(err);
        return NULL;
    }
    *line = (kvg_tnt_line){client, store, .tick.fire = tick};
    if (kvg_session_fork(client->context.session, &line->hold, &line->session, err))
        return line;
    free(line);
    return NULL;
}

void kvg_tnt_line_free(kvg_tnt_line *line)
{
    kvg_link_free(line->link);
    kvg_tree_clear(&line->streams, free_stream);
    kvg_tnt_line_forget_watches(line);
    kvg_upstream_leave(&line->transactions_visit);
    kvg_buffer_free(&line->pending);
    kvg_session_close(line->session);
    free(line);
}

void kvg_tnt_line_drop(kvg_tnt_line *line, bool released)
{
    if (line->link == NULL)
        return;
    line->is_released = released;
    kvg_link_close(line->link);
    if (line->readers > 0)
        return;
    kvg_session_enter(line->session);
    clear_away(line, "its connection has been closed");
    kvg_session_leave(line->session);
}

bool kvg_tnt_line_has_room(const kvg_tnt_line *line)
{
    return line->pending_count < KVG_TNT_MAX_IN_FLIGHT &&
           (!kvg_link_is_open(line->link) || kvg_link_output(line->link)->size < MOST_UNSENT_BYTES);
}

void kvg_tnt_line_await_room(kvg_tnt_line *line)
{
    kvg_tnt_await_at_most(line->client, &line->pending_count, KVG_TNT_MAX_IN_FLIGHT - 1);
    while (!kvg_tnt_line_has_room(line))
        kvg_fiber_sleep(UNSENT_POLL_US);
}

bool kvg_tnt_line_is_ready(const kvg_tnt_line *line, kvg_tnt_identity who)
{
    return kvg_link_is_open(line->link) && line->is_own_user == (who.user.size > 0) &&
           (line->pending_count > 0 || line->transactions > 0 ||
            kvg_link_opened_us(line->link) > line->store->calls->interruptions(line->store));
}

static bool ask(kvg_tnt_line *line, kvg_link *link, kvg_error *err)
{
    const kvg_tnt_handshake *handshake = (kvg_tnt_handshake *)kvg_link_notes(link)->data;
    kvg_bytes frame;
    kvg_tnt_packet reply;
    if (!kvg_link_receive(link, kvg_tnt_frame_size, handshake->timeout_us, &frame, err) ||
        !kvg_tnt_read_packet(frame, &reply, err))
        return kvg_fail(err, KVG_UNAVAILABLE, "the Tarantool server: %s", err->message);
    line->schema_version = reply.schema_version;
    return kvg_tnt_read_data(&reply, NULL, err);
}

static bool introduce(kvg_tnt_line *line, kvg_link *link, kvg_tnt_identity who, kvg_error *err)
{
    const kvg_tnt_handshake *handshake = (kvg_tnt_handshake *)kvg_link_notes(link)->data;
    line->client->context.box->upstream_version = handshake->version;
    if (handshake->version >= KVG_TNT_FIRST_WITH_STREAMS && line->client->takes_errors) {
        kvg_tnt_put_offer(kvg_link_output(link), 0, true);
        if (!ask(line, link, err))
            return false;
    }
    if (who.user.size == 0)
        return true;
    kvg_tnt_put_login(kvg_link_output(link), 0, who.user, who.secret, handshake->salt);
    return ask(line, link, err);
}

bool kvg_tnt_line_connect(kvg_tnt_line *line, kvg_tnt_identity who, kvg_error *err)
{
    kvg_tnt_await_at_most(line->client, &line->pending_count, 0);
    kvg_tnt_line_drop(line, false);
    kvg_tnt_await_at_most(line->client, &line->readers, 0);
    kvg_link *link = NULL;
    if (!line->store->upstream->dial(line->store, &link, err))
        err->code = KVG_UNAVAILABLE;
    if (link == NULL || !introduce(line, link, who, err) ||
        ((line->client->has_left || line->client->is_cut_off) &&
         !kvg_fail(err, KVG_UNAVAILABLE, "the session on the server has ended"))) {
        kvg_link_free(link);
        return false;
    }
    line->link = link;
    line->is_own_user = who.user.size > 0;
    line->is_released = false;
    return true;
}

/* ---- Requests ---- */

static pending *add_pending(kvg_tnt_line *line, kvg_error *err)
{
    if (line->first_pending >= KVG_TNT_MAX_IN_FLIGHT) {
        kvg_buffer_consume(&line->pending, line->first_pending * sizeof(pending));
        line->first_pending = 0;
    }
    pending *added = (pending *)kvg_buffer_extend(&line->pending, sizeof *added);
    line->pending_count += added != NULL;
    if (added == NULL)
        kvg_fail_memory(err);
    return added;
}

static void put_request(kvg_buffer *out, const kvg_tnt_request *request, kvg_bytes packet,
                        bool translates)
{
    if (translates) {
        kvg_tnt_put_as_decoded(out, request, packet);
        return;
    }
    kvg_buffer_put_byte(out, 0xce);
    kvg_buffer_put_be32(out, (uint32_t)packet.size);
    kvg_buffer_put(out, packet);
}

bool kvg_tnt_line_send(kvg_tnt_line *line, const kvg_tnt_request *request, kvg_bytes packet,
                       bool translates, kvg_visit *visit, kvg_error *err)
{
    const bool is_watch = request->type == KVG_TNT_WATCH || request->type == KVG_TNT_UNWATCH;
    if ((is_watch || request->stream_id != 0) &&
        handshake_of(line)->version < KVG_TNT_FIRST_WITH_STREAMS)
        return kvg_tnt_fail(err, UNSUPPORTED, "A Tarantool before 2.10", "streams and watchers");
    pending *added = NULL;
    if (is_watch ? !track_watch(line, request, err)
                 : (request->stream_id != 0 && !track_stream(line, request, err)) ||
                       (added = add_pending(line, err)) == NULL)
        return false;
    if (added != NULL) {
        const kvg_tnt_context *context = &line->client->context;
        *added = (pending){request->sync,
                           kvg_engine_now_us(context->box->engine),
                           request->type,
                           request->space_id,
                           kvg_tnt_is_call(request->type) ? kvg_tnt_slow_slot(request->text) : 0,
                           translates,
                           *visit,
                           NULL};
        *visit = (kvg_visit){0};
        added->sample = kvg_tnt_propose_sample(context, request);
    }
    put_request(kvg_link_output(line->link), request, packet, translates);
    return true;
}

void kvg_tnt_line_flush(kvg_tnt_line *line)
{
    kvg_error no_fiber;
    if (line->link == NULL)
        return;
    kvg_link_flush(line->link);
    if (line->readers > 0 && line->tick.due_us > kvg_monotonic_us() + TICK_US)
        kvg_timer_start(&line->tick, TICK_US);
    if (line->readers == 0 && !kvg_fiber_start(read_replies, line, &no_fiber))
        kvg_tnt_line_drop(line, false);
}
