#include "protocols/tarantool/connection.h"

#include <openssl/rand.h>
#include <stdlib.h>
#include <unistd.h>

#include "gateway/base/log.h"
#include "gateway/engine/upstream.h"
#include "protocols/tarantool/proxy/proxy.h"
#include "protocols/tarantool/stream.h"

typedef kvg_tnt_client connection;

static void refuse(connection *c, uint64_t sync, const kvg_error *why)
{
    kvg_tnt_refuse_request(c, c->context.session, sync, why);
}

/* Answers any packet, by itself. */
static void serve_one(connection *c, kvg_bytes packet)
{
    kvg_error err;
    kvg_tnt_request request;
    if (!kvg_tnt_decode(packet, &request, &err)) {
        refuse(c, request.sync, &err);
        return;
    }
    if (kvg_tnt_is_statement(request.type))
        kvg_tnt_await_at_most(c, &c->unstarted, 0);
    if (request.stream_id == 0) {
        kvg_tnt_answer_request(c, &c->context, &request);
        return;
    }
    kvg_tnt_await_at_most(c, &c->in_flight, KVG_TNT_MAX_IN_FLIGHT - 1);
    if (!kvg_tnt_stream_submit(c, request.stream_id, packet, &err))
        refuse(c, request.sync, &err);
}

/* Statements that are one operation each, all on one space. So if the space is redefined under
 * them, all that have to follow one that fails fail too, and can be run again in their order. */
typedef struct {
    kvg_tnt_target target;
    uint32_t schema_version;
    size_t count;
    kvg_tnt_request requests[KVG_BATCH_OPS];
    kvg_op ops[KVG_BATCH_OPS];
    const uint8_t *ends[KVG_BATCH_OPS]; /* Of their packets. */
} batch;

/* Stops before the first packet that does not belong. What is wrong with it, if anything, is for
 * serve_one to find. */
static void gather(connection *c, kvg_bytes input, batch *b)
{
    kvg_error ignored;
    kvg_bytes packet;
    b->schema_version = kvg_tnt_schema_version(c->context.session);
    for (b->count = 0; b->count < KVG_BATCH_OPS; b->ends[b->count++] = input.data) {
        kvg_tnt_request *request = &b->requests[b->count];
        if (kvg_tnt_frame(&input, &packet) != KVG_TNT_WHOLE ||
            !kvg_tnt_decode(packet, request, &ignored) || !kvg_tnt_is_statement(request->type) ||
            request->stream_id != 0 ||
            !kvg_tnt_check_schema_version(request, b->schema_version, &ignored))
            return;
        const bool on_target =
            b->count == 0 ? kvg_tnt_find_target(&c->context, request, &b->target, &ignored)
            : request->space_name.data == NULL
                ? request->space_id == b->target.space->id
                : kvg_bytes_equal(request->space_name, kvg_text(b->target.space->name));
        if (!on_target || !kvg_tnt_is_single(c->context.box, &b->target, request) ||
            !kvg_tnt_prepare(&c->context, &b->target, request, &b->ops[b->count], &ignored))
            return;
    }
}

/* Returns the bytes that it answered, which may be none. */
static size_t serve_batch(connection *c, kvg_bytes input)
{
    batch b;
    gather(c, input, &b);
    if (b.count == 0)
        return 0;
    const size_t ran = kvg_run_batch(c->context.session, b.ops, b.count, c->context.arena);
    size_t done = 0;
    for (; done < ran; done++) {
        const kvg_op *op = &b.ops[done];
        if (op->result.error != NULL && op->result.error->code == KVG_SCHEMA_CHANGED) {
            const uint8_t *start = done == 0 ? input.data : b.ends[done - 1];
            kvg_bytes rest = kvg_bytes_of(start, (size_t)(b.ends[done] - start)), packet;
            kvg_tnt_frame(&rest, &packet);
            serve_one(c, packet);
            continue;
        }
        const kvg_tnt_reply_to to = {b.requests[done].sync, b.schema_version};
        kvg_error err;
        kvg_tnt_answer answer;
        if (kvg_tnt_conclude(&c->context, &b.target, &b.requests[done], op, &answer, &err))
            kvg_tnt_put_answer(kvg_conn_output(c->conn), to, &answer);
        else
            kvg_tnt_put_error(kvg_conn_output(c->conn), to, &err);
    }
    return (size_t)(b.ends[done - 1] - input.data);
}

/* There is no telling where the next packet starts. */
static void hang_up(connection *c, const char *reason)
{
    kvg_error err;
    kvg_tnt_fail(&err, INVALID_MSGPACK, reason);
    refuse(c, 0, &err);
    kvg_conn_finish(c->conn);
}

static size_t serve_some(connection *c, kvg_bytes input)
{
    kvg_bytes rest = input, packet;
    const kvg_tnt_framing framing = kvg_tnt_frame(&rest, &packet);
    if (framing == KVG_TNT_MALFORMED) {
        hang_up(c, "packet length");
        return input.size;
    }
    if (packet.size > KVG_TNT_MAX_STRANGER_PACKET_BYTES &&
        kvg_tnt_is_stranger(c->context.session)) {
        hang_up(c, "packet is too long for a client that has not logged in");
        return input.size;
    }
    if (framing == KVG_TNT_PARTIAL)
        return 0;
    size_t taken = kvg_upstream_is_routed(c->context.session) ? kvg_tnt_proxy_serve(c, input) : 0;
    if (taken > 0)
        return taken;
    if (c->unstarted > 0 || (taken = serve_batch(c, input)) == 0) {
        serve_one(c, packet);
        taken = input.size - rest.size;
    }
    if (c->proxy != NULL)
        kvg_tnt_proxy_served(c);
    return taken;
}

static size_t serve(void *state, kvg_bytes input, kvg_arena *arena)
{
    connection *c = state;
    c->context.arena = arena;
    if (c->former != NULL)
        kvg_tnt_review_switch(c);
    kvg_session_enter(c->context.session);
    kvg_tnt_await_at_most(c, &c->ungreeted, 0);
    const size_t taken = c->has_left || c->is_cut_off ? input.size : serve_some(c, input);
    kvg_session_leave(c->context.session);
    return taken;
}

static void refuse_too_large(void *state, kvg_bytes input, const kvg_error *why)
{
    connection *c = state;
    kvg_session_enter(c->context.session);
    refuse(c, 0, why);
    kvg_session_leave(c->context.session);
}

/* Calls may still be running, and box.session.on_disconnect is how they learn to stop. */
static void leave(void *state)
{
    connection *c = state;
    if (c->has_left)
        return;
    c->has_left = true;
    kvg_tnt_proxy_hang_up(c);
    kvg_tnt_roster_leave(&c->context.box->roster, &c->member);
    if (c->context.box->has_disconnect_triggers) {
        kvg_session_enter(c->context.session);
        kvg_tnt_notify_lua(c, &(kvg_tnt_request){.type = KVG_TNT_DISCONNECTED});
        kvg_session_leave(c->context.session);
    }
}

static void closed(void *state)
{
    connection *c = state;
    leave(c);
    kvg_tnt_watcher_close(c->watcher);
    c->watcher = NULL;
    kvg_tnt_streams_abandon(c);
}

static void release(void *state)
{
    connection *c = state;
    if (c->has_used_lua)
        kvg_tnt_lua_end_session(c->lua, c->member.id);
    kvg_tnt_proxy_free(c);
    kvg_tree_clear(&c->streams, NULL);
    kvg_session_close(c->former);
    kvg_session_close(c->context.session);
    free(c);
}

static void greet(void *state)
{
    connection *c = state;
    kvg_conn_retain(c->conn);
    kvg_buffer refusal = {0};
    c->application = c->context.box->application;
    const bool welcome =
        !c->context.box->has_connect_triggers ||
        kvg_tnt_await_lua(c, &c->context, &(kvg_tnt_request){.type = KVG_TNT_CONNECTED}, &refusal);
    if (welcome) {
        kvg_tnt_put_greeting(kvg_conn_output(c->conn), c->context.box->uuid,
                             kvg_tnt_proxy_version(c), c->salt);
    } else {
        kvg_buffer_put(kvg_conn_output(c->conn), kvg_buffer_bytes(&refusal));
        leave(c);
        kvg_conn_finish(c->conn);
    }
    kvg_buffer_free(&refusal);
    c->ungreeted = 0;
    kvg_tnt_wake_client(c);
    kvg_conn_flush(c->conn);
    kvg_conn_release(c->conn);
}

static bool admit(connection *c, kvg_origin origin, kvg_session *identity, kvg_error *err)
{
    kvg_tnt_context *context = &c->context;
    kvg_client *client = kvg_conn_client(c->conn);
    context->hold = kvg_conn_hold(c->conn);
    c->member.peer = client->address;
    if (!kvg_session_open(context->box->engine, &kvg_tnt_model, origin, context->hold,
                          &context->session, err))
        return false;
    kvg_session_attach(context->session, client);
    if (identity != NULL)
        kvg_session_exchange_identity(context->session, identity);
    if (!kvg_tnt_roster_join(&context->box->roster, &c->member, err))
        return false;
    c->has_left = false;
    return kvg_fiber_start(greet, c, err);
}

void kvg_tnt_connection_open(int fd, kvg_origin origin, kvg_session *identity, kvg_tnt_box *box,
                             kvg_tnt_lua *lua)
{
    static const kvg_conn_handler HANDLER = {.serve = serve,
                                             .too_large = refuse_too_large,
                                             .hung_up = leave,
                                             .closed = closed,
                                             .release = release};
    kvg_error err;
    connection *c = malloc(sizeof *c);
    if (c != NULL)
        *c = (connection){
            .context.box = box, .lua = lua, .ungreeted = 1, .has_left = true, .member.fd = fd};
    if (c == NULL || RAND_bytes(c->salt, sizeof c->salt) != 1) {
        kvg_fail_memory(&err);
        close(fd);
        free(c);
    } else if (!kvg_conn_open(fd, &HANDLER, c, &c->conn, &err)) {
        free(c);
    } else if (admit(c, origin, identity, &err)) {
        return;
    } else {
        kvg_conn_abort(c->conn);
    }
    kvg_log(KVG_LOG_WARNING, "tarantool: a client was turned away: %s", err.message);
}
