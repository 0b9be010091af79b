/* A request's trip:  worker: kvg_tnt_lua_call -> Lua's loop: run -> worker: deliver */
#include <stdlib.h>

#include "protocols/tarantool/lua/core.h"

enum { MAX_ERROR_FRAMES = 32, MAX_ARGUMENTS = 7900 };

typedef struct {
    kvg_task trip, notice;
    kvg_tnt_lua *lua;
    kvg_loop *home;
    const kvg_tnt_caller *caller;
    void *owner;
    kvg_session *session;
    kvg_tnt_fiber fiber;
    bool noticed; /* The caller has been told that it started. */

    uint32_t type;
    kvg_tnt_reply_to to;
    kvg_bytes text, arguments; /* In `copies`, like the fiber's login. */
    kvg_buffer reply;
    kvg_hold hold;
    uint8_t copies[];
} call;

/* ---- Results ---- */

static bool next_is_array(kvg_bytes in)
{
    uint32_t count;
    return kvg_mp_read_array(&in, &count) && kvg_tnt_is_array(in);
}

/* CALL_16 answers with tuples: a lone list of them as it is, and any other value wrapped in one. */
static void reshape_as_tuples(kvg_bytes *values, uint32_t *count, kvg_buffer *out)
{
    if (*count == 1 && next_is_array(*values))
        kvg_mp_read_array(values, count);
    kvg_bytes value;
    while (kvg_mp_read_raw(values, &value)) {
        if (!kvg_tnt_is_array(value))
            kvg_mp_put_array(out, 1);
        kvg_buffer_put(out, value);
    }
    *values = kvg_buffer_bytes(out);
}

static void put_results(lua_State *L, call *c, int first)
{
    const kvg_tnt_context *context = &kvg_tnt_fiber_enter(L)->context;
    luaL_checkstack(L, LUA_MINSTACK, NULL);
    uint32_t count = (uint32_t)(lua_gettop(L) - first + 1);
    kvg_buffer encoded = kvg_buffer_in(context->arena), reshaped = encoded;
    for (uint32_t i = 0; i < count; i++)
        kvg_tnt_put_value(L, first + (int)i, &encoded);
    kvg_bytes values = kvg_buffer_bytes(&encoded);
    if (c->type == KVG_TNT_CALL_16)
        reshape_as_tuples(&values, &count, &reshaped);

    c->to.schema_version = kvg_tnt_schema_version(context->session);
    uint8_t *room = kvg_tnt_put_data(&c->reply, c->to, count, values.size, (kvg_bytes){0});
    if (room != NULL)
        kvg_bytes_copy(room, values);
    c->reply.failed |= reshaped.failed;
}

/* The script gives four values for each frame. */
static int put_lua_error(lua_State *L)
{
    call *c = lua_touserdata(L, 1);
    kvg_tnt_push_export(L, KVG_TNT_EXPORT_DESCRIBE_ERROR);
    kvg_tnt_push_export(L, KVG_TNT_EXPORT_RAISED);
    lua_pushnumber(L, MAX_ERROR_FRAMES);
    lua_call(L, 2, LUA_MULTRET);
    kvg_tnt_error_frame frames[MAX_ERROR_FRAMES];
    size_t count = 0;
    for (int at = 2; at + 3 <= lua_gettop(L) && count < MAX_ERROR_FRAMES; at += 4)
        frames[count++] =
            (kvg_tnt_error_frame){kvg_tnt_check_u32(L, at), kvg_tnt_check_bytes(L, at + 1),
                                  kvg_tnt_check_bytes(L, at + 2), kvg_tnt_check_bytes(L, at + 3)};
    kvg_tnt_put_error_stack(&c->reply, c->to, frames, count);
    return 0;
}

/* ---- On Lua's loop ---- */

static int push_arguments(lua_State *L, kvg_bytes in)
{
    uint32_t count = 0;
    kvg_mp_read_array(&in, &count);
    if (count > MAX_ARGUMENTS)
        luaL_error(L, "a call may have at most %d arguments", MAX_ARGUMENTS);
    luaL_checkstack(L, (int)count + LUA_MINSTACK, NULL);
    for (uint32_t i = 0; i < count; i++)
        kvg_tnt_push_value(L, &in);
    return (int)count;
}

static int invoke(lua_State *L)
{
    /* What the script makes of the request's text. */
    enum { TRUSTED = 2, USER, FUNCTION, OBJECT };
    call *c = lua_touserdata(L, 1);
    const uint64_t caught_up = kvg_catalog_catch_up(kvg_tnt_fiber_enter(L)->context.session);
    if (caught_up != c->lua->caught_up) {
        kvg_tnt_push_export(L, KVG_TNT_EXPORT_REFRESH_SPACES);
        lua_call(L, 0, 0);
        c->lua->caught_up = caught_up;
    }
    const bool eval = c->type == KVG_TNT_EVAL;
    if (eval)
        kvg_tnt_fiber_sandbox(&c->fiber, true);
    kvg_tnt_push_export(L, eval ? KVG_TNT_EXPORT_COMPILE : KVG_TNT_EXPORT_FIND_PROCEDURE);
    kvg_tnt_push_bytes(L, c->text);
    lua_call(L, 1, OBJECT - 1);
    kvg_tnt_fiber_sandbox(&c->fiber, !lua_toboolean(L, TRUSTED));

    const bool method = !lua_isnil(L, OBJECT);
    lua_settop(L, FUNCTION + method);
    const int count = method + push_arguments(L, c->arguments);
    if (lua_isnil(L, USER))
        lua_call(L, count, LUA_MULTRET);
    else
        kvg_tnt_call_as(L, kvg_tnt_check_bytes(L, USER), count);

    if (kvg_txn_is_open(c->fiber.context.session)) {
        kvg_error err;
        kvg_tnt_fail(&err, FUNCTION_TX_ACTIVE);
        return kvg_tnt_raise(L, &err);
    }
    put_results(L, c, FUNCTION);
    return 0;
}

static void answer(call *c)
{
    kvg_tnt_fiber *fiber = &c->fiber;
    lua_State *L = fiber->L;
    if (lua_cpcall(L, invoke, c) == 0)
        return;
    c->to.schema_version = kvg_tnt_schema_version(fiber->context.session);
    kvg_txn_rollback(fiber->context.session);
    /* Still under the caps, since an error's __tostring is the client's code too. */
    lua_rawseti(L, LUA_REGISTRYINDEX, c->lua->exports[KVG_TNT_EXPORT_RAISED]);
    if (fiber->killed == NULL && lua_cpcall(L, put_lua_error, c) == 0)
        return;
    kvg_error err;
    kvg_tnt_fail(&err, PROC_LUA, fiber->killed ?: "the Lua error could not be described");
    kvg_tnt_put_error(&c->reply, c->to, &err);
}

static void tell_started(kvg_task *task)
{
    const call *c = KVG_CONTAINER(task, call, notice);
    c->caller->started(c->owner);
}

static void notice_yield(kvg_tnt_fiber *fiber)
{
    call *c = KVG_CONTAINER(fiber, call, fiber);
    c->noticed = true;
    c->notice.run = tell_started;
    kvg_loop_post_batched(c->home, &c->notice);
}

static void deliver(kvg_task *task)
{
    call *c = KVG_CONTAINER(task, call, trip);
    if (!c->noticed)
        c->caller->started(c->owner);
    c->caller->ended(c->owner, &c->reply, c->hold);
    kvg_buffer_free(&c->reply);
    free(c);
}

static void go_home(call *c)
{
    c->hold = c->lua->hold;
    c->trip.run = deliver;
    kvg_loop_post_batched(c->home, &c->trip);
}

static void run(void *argument)
{
    call *c = argument;
    kvg_error err;
    if (kvg_tnt_fiber_begin(&c->fiber, c->lua, c->session, &err)) {
        answer(c);
        kvg_tnt_fiber_end(&c->fiber);
    } else {
        kvg_tnt_put_error(&c->reply, c->to, &err);
    }
    go_home(c);
}

static void arrive(kvg_task *task)
{
    call *c = KVG_CONTAINER(task, call, trip);
    kvg_error err;
    if (kvg_fiber_start(run, c, &err))
        return;
    kvg_session_close(c->session);
    kvg_tnt_put_error(&c->reply, c->to, &err);
    go_home(c);
}

/* ---- On a worker ---- */

static bool authorize(const kvg_tnt_context *context, const kvg_tnt_request *request,
                      kvg_error *err)
{
    kvg_session *session = context->session;
    if (request->type == KVG_TNT_EVAL)
        return (kvg_session_rights(session, KVG_LITERAL(KVG_TNT_CODE)) & KVG_RIGHT_ADMIN) != 0 ||
               kvg_tnt_deny(session, "Execute", "universe", "", err);
    kvg_bytes name;
    return kvg_tnt_full_name(request->text, context->arena, &name, err) &&
           ((kvg_session_rights(session, name) & KVG_RIGHT_EXECUTE) != 0 ||
            kvg_tnt_deny(session, "Execute", "function", kvg_tnt_label_of(request->text).text,
                         err));
}

/* The first account closes an open listener. The request that makes it keeps the rights that it
 * started with, or it could never give that account a grant. */
static bool open_session(kvg_tnt_lua *lua, kvg_session *client, kvg_session **out, kvg_error *err)
{
    const bool open_to_all = kvg_bytes_equal(kvg_session_user(client), KVG_ANONYMOUS) &&
                             kvg_session_is_open_access(client) &&
                             kvg_session_rights_everywhere(client) == KVG_LEVEL_ADMIN;
    return open_to_all ? kvg_session_open(lua->box->engine, &kvg_tnt_model, KVG_ORIGIN_TRUSTED,
                                          &lua->hold, out, err)
                       : kvg_session_fork(client, &lua->hold, out, err);
}

static kvg_bytes keep(uint8_t **at, kvg_bytes bytes)
{
    const kvg_bytes copy = kvg_bytes_of(*at, bytes.size);
    *at = kvg_bytes_copy(*at, bytes);
    return copy;
}

bool kvg_tnt_lua_call(kvg_tnt_lua *lua, const kvg_tnt_context *context, uint64_t *session,
                      const kvg_tnt_request *request, const kvg_tnt_caller *caller, void *owner,
                      kvg_error *err)
{
    if (!authorize(context, request, err))
        return false;
    const kvg_bytes login = kvg_tnt_user_name(context->session);
    call *c = malloc(sizeof *c + request->text.size + request->tuple.size + login.size);
    if (c == NULL)
        return kvg_fail_memory(err);
    if (*session == 0)
        *session = ++lua->last_session_id;
    *c = (call){
        .trip.run = arrive,
        .lua = lua,
        .home = kvg_loop_current(),
        .caller = caller,
        .owner = owner,
        .fiber = {.session_id = *session, .first_yield = notice_yield},
        .type = request->type,
        .to = {request->sync, kvg_tnt_schema_version(context->session)},
    };
    uint8_t *at = c->copies;
    c->text = keep(&at, request->text);
    c->arguments = keep(&at, request->tuple);
    c->fiber.login = keep(&at, login);
    if (!open_session(lua, context->session, &c->session, err)) {
        free(c);
        return false;
    }
    kvg_loop_post_batched(lua->loop, &c->trip);
    return true;
}
