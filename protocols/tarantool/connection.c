#include "protocols/tarantool/connection.h"

#include <inttypes.h>
#include <openssl/rand.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "gateway/base/log.h"
#include "gateway/net/conn.h"
#include "gateway/net/fiber.h"
#include "protocols/tarantool/box/login.h"
#include "protocols/tarantool/box/statement.h"

typedef struct {
    kvg_conn *conn;
    kvg_tnt_context context;
    kvg_tnt_lua *lua;
    uint64_t lua_session; /* 0 until its first call. */
    uint32_t calls_in_flight;
    uint32_t calls_unstarted; /* Of those, the ones that have not yielded. */
    kvg_fiber *waiting;       /* serve(), while it waits for either to fall. */
    uint8_t salt[KVG_TNT_SALT_BYTES];
} connection;

static void wake_server(connection *c)
{
    if (c->waiting != NULL)
        kvg_fiber_wake(c->waiting);
    c->waiting = NULL;
}

/* What the session was lent is gone afterwards, since the wait may be long. */
static void await_at_most(connection *c, const uint32_t *calls, uint32_t most)
{
    while (*calls > most) {
        kvg_conn_flush(c->conn);
        c->waiting = kvg_fiber_self();
        kvg_session_leave(c->context.session);
        kvg_fiber_park();
        kvg_session_enter(c->context.session);
    }
}

static void call_started(void *owner)
{
    connection *c = owner;
    if (--c->calls_unstarted == 0)
        wake_server(c);
}

static void call_ended(void *owner, const kvg_buffer *reply, kvg_hold hold)
{
    connection *c = owner;
    if (reply->failed)
        kvg_conn_abort(c->conn);
    kvg_hold_merge(kvg_conn_hold(c->conn), hold);
    kvg_buffer_put(kvg_conn_output(c->conn), kvg_buffer_bytes(reply));
    kvg_conn_flush(c->conn);
    if (c->calls_in_flight-- == KVG_TNT_MAX_CALLS_IN_FLIGHT)
        wake_server(c);
    kvg_conn_release(c->conn);
}

static bool start_call(connection *c, const kvg_tnt_request *request, kvg_error *err)
{
    static const kvg_tnt_caller CALLER = {call_started, call_ended};
    await_at_most(c, &c->calls_in_flight, KVG_TNT_MAX_CALLS_IN_FLIGHT - 1);
    if (!kvg_tnt_lua_call(c->lua, &c->context, &c->lua_session, request, &CALLER, c, err))
        return false;
    c->calls_in_flight++;
    c->calls_unstarted++;
    kvg_conn_retain(c->conn);
    return true;
}

static inline void put_answer(kvg_buffer *out, kvg_tnt_reply_to to, const kvg_tnt_answer *answer)
{
    size_t size = 0;
    for (size_t i = 0; i < answer->count; i++)
        size += kvg_tnt_answer_tuple(answer, i).size;
    uint8_t *at = kvg_tnt_put_data(out, to, answer->count, size, answer->position);
    for (size_t i = 0; at != NULL && i < answer->count; i++)
        at = kvg_bytes_copy(at, kvg_tnt_answer_tuple(answer, i));
}

static bool check_schema_version(const kvg_tnt_request *request, uint32_t current, kvg_error *err)
{
    if (request->schema_version == 0 || request->schema_version == current)
        return true;
    char ours[24], theirs[24];
    snprintf(ours, sizeof ours, "%" PRIu32, current);
    snprintf(theirs, sizeof theirs, "%" PRIu64, request->schema_version);
    return kvg_tnt_fail(err, WRONG_SCHEMA_VERSION, ours, theirs);
}

static bool perform(connection *c, const kvg_tnt_request *request, kvg_tnt_reply_to to,
                    kvg_error *err)
{
    kvg_tnt_answer answer = {0};
    switch (request->type) {
    case KVG_TNT_CALL:
    case KVG_TNT_CALL_16:
    case KVG_TNT_EVAL:
        return start_call(c, request, err);
    case KVG_TNT_ID:
        kvg_tnt_put_id(kvg_conn_output(c->conn), to);
        return true;
    case KVG_TNT_AUTH:
        if (!kvg_tnt_login(c->context.session, request, c->salt, err))
            return false;
        __attribute__((fallthrough));
    case KVG_TNT_PING:
        kvg_tnt_put_ok(kvg_conn_output(c->conn), to);
        return true;
    case KVG_TNT_NOP:
        break;
    default:
        if (!kvg_tnt_execute(&c->context, request, KVG_TNT_READ_ROWS, &answer, err))
            return false;
    }
    put_answer(kvg_conn_output(c->conn), to, &answer);
    return true;
}

/* Answers any packet, by itself. */
static void serve_one(connection *c, kvg_bytes packet)
{
    kvg_error err;
    kvg_tnt_request request;
    const bool decoded = kvg_tnt_decode(packet, &request, &err);
    if (decoded && kvg_tnt_is_statement(request.type))
        await_at_most(c, &c->calls_unstarted, 0);
    const kvg_tnt_reply_to to = {request.sync, kvg_tnt_schema_version(c->context.session)};
    if (!decoded || !check_schema_version(&request, to.schema_version, &err) ||
        !perform(c, &request, to, &err))
        kvg_tnt_put_error(kvg_conn_output(c->conn), to, &err);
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
            !check_schema_version(request, b->schema_version, &ignored))
            return;
        const bool on_target =
            b->count == 0 ? kvg_tnt_find_target(&c->context, request, &b->target, &ignored)
            : request->space_name.data == NULL
                ? request->space_id == b->target.space->id
                : kvg_bytes_equal(request->space_name, kvg_text(b->target.space->name));
        if (!on_target || !kvg_tnt_is_single(&b->target, request) ||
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
            put_answer(kvg_conn_output(c->conn), to, &answer);
        else
            kvg_tnt_put_error(kvg_conn_output(c->conn), to, &err);
    }
    return (size_t)(b.ends[done - 1] - input.data);
}

static bool is_stranger(kvg_session *session)
{
    return kvg_bytes_equal(kvg_session_user(session), KVG_ANONYMOUS) &&
           !kvg_session_is_open_access(session) && kvg_user_find(session, KVG_ANONYMOUS) == NULL;
}

/* There is no telling where the next packet starts. */
static void hang_up(connection *c, const char *reason)
{
    kvg_error err;
    kvg_tnt_fail(&err, INVALID_MSGPACK, reason);
    const kvg_tnt_reply_to to = {0, kvg_tnt_schema_version(c->context.session)};
    kvg_tnt_put_error(kvg_conn_output(c->conn), to, &err);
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
    if (packet.size > KVG_TNT_MAX_STRANGER_PACKET_BYTES && is_stranger(c->context.session)) {
        hang_up(c, "packet is too long for a client that has not logged in");
        return input.size;
    }
    if (framing == KVG_TNT_PARTIAL)
        return 0;
    const size_t taken = c->calls_unstarted == 0 ? serve_batch(c, input) : 0;
    if (taken > 0)
        return taken;
    serve_one(c, packet);
    return input.size - rest.size;
}

static size_t serve(void *state, kvg_bytes input, kvg_arena *arena)
{
    connection *c = state;
    c->context.arena = arena;
    kvg_session_enter(c->context.session);
    const size_t taken = serve_some(c, input);
    kvg_session_leave(c->context.session);
    return taken;
}

static void release(void *state)
{
    connection *c = state;
    if (c->lua_session != 0)
        kvg_tnt_lua_end_session(c->lua, c->lua_session);
    kvg_session_close(c->context.session);
    free(c);
}

void kvg_tnt_connection_open(int fd, kvg_origin origin, kvg_tnt_box *box, kvg_tnt_lua *lua)
{
    static const kvg_conn_handler HANDLER = {.serve = serve, .release = release};
    kvg_error err;
    connection *c = calloc(1, sizeof *c);
    if (c == NULL || RAND_bytes(c->salt, sizeof c->salt) != 1) {
        kvg_fail_memory(&err);
        close(fd);
        free(c);
    } else if (!kvg_conn_open(fd, &HANDLER, c, &c->conn, &err)) {
        free(c);
    } else {
        c->lua = lua;
        c->context = (kvg_tnt_context){.box = box, .hold = kvg_conn_hold(c->conn)};
        if (kvg_session_open(box->engine, &kvg_tnt_model, origin, c->context.hold,
                             &c->context.session, &err)) {
            kvg_tnt_put_greeting(kvg_conn_output(c->conn), box->uuid, c->salt);
            kvg_conn_flush(c->conn);
            return;
        }
        kvg_conn_abort(c->conn);
    }
    kvg_log(KVG_LOG_WARNING, "tarantool: a client was turned away: %s", err.message);
}
