#include "protocols/tarantool/lua/lua.h"

#include <stdlib.h>

#include "gateway/base/clock.h"
#include "protocols/tarantool/lua/core.h"

bool kvg_tnt_lua_check_syntax(const char *path, kvg_error *err)
{
    lua_State *L = luaL_newstate();
    if (L == NULL)
        return kvg_fail_memory(err);
    const bool compiles =
        luaL_loadfile(L, path) == 0 || kvg_fail(err, KVG_INVALID, "%s", lua_tostring(L, -1));
    lua_close(L);
    return compiles;
}

static int run_scripts(lua_State *L)
{
    kvg_tnt_load_scripts(L);
    const char *init = kvg_tnt_lua_of(L)->settings->init.text;
    if (init[0] != '\0') {
        kvg_tnt_push_export(L, KVG_TNT_EXPORT_RUN_INIT);
        lua_pushstring(L, init);
        lua_call(L, 1, 0);
    }
    return 0;
}

static bool boot(kvg_tnt_lua *lua, kvg_error *err)
{
    lua->L = luaL_newstate();
    if (lua->L == NULL)
        return kvg_fail_memory(err);
    kvg_tnt_meter_heap(lua);
    kvg_session *session;
    kvg_tnt_fiber fiber = {0};
    if (!kvg_session_open(lua->box->engine, &kvg_tnt_model, KVG_ORIGIN_TRUSTED, &lua->hold,
                          &session, err) ||
        !kvg_tnt_fiber_begin(&fiber, lua, session, err))
        return false;
    const bool ran = kvg_tnt_box_open(&fiber.context, err) &&
                     (lua_cpcall(fiber.L, run_scripts, NULL) == 0 ||
                      kvg_fail(err, KVG_INVALID, "the init script failed: %s",
                               lua_tostring(fiber.L, -1) ?: "unknown error"));
    kvg_tnt_fiber_end(&fiber);
    return ran && kvg_fiber_await_durable(lua->hold, err);
}

typedef struct {
    kvg_tnt_lua *lua;
    kvg_error *err;
    bool booted;
} opening;

static void open_on_loop(void *argument)
{
    opening *o = argument;
    o->booted = boot(o->lua, o->err);
}

bool kvg_tnt_lua_open(kvg_tnt_box *box, kvg_loop *loop, const kvg_tnt_lua_settings *settings,
                      const char *address, kvg_tnt_lua **out, kvg_error *err)
{
    kvg_tnt_lua *lua = *out = malloc(sizeof *lua);
    if (lua == NULL)
        return kvg_fail_memory(err);
    *lua = (kvg_tnt_lua){
        .box = box, .loop = loop, .settings = settings, .address = address, .last_fiber_id = 100};
    TAILQ_INIT(&lua->ready);
    opening o = {lua, err, false};
    return kvg_fiber_call(lua->loop, open_on_loop, &o, err) && o.booted;
}

static void reach_deadline(kvg_timer *timer)
{
    kvg_tnt_kill_fibers(KVG_CONTAINER(timer, kvg_tnt_lua, deadline));
}

static void start_grace(kvg_task *task)
{
    kvg_tnt_lua *lua = KVG_CONTAINER(task, kvg_tnt_lua, interruption);
    lua->deadline.fire = reach_deadline;
    const uint64_t now_us = kvg_monotonic_us(), deadline_us = lua->deadline_us;
    kvg_timer_start(&lua->deadline, KVG_MAX(deadline_us, now_us) - now_us);
}

void kvg_tnt_lua_interrupt(kvg_tnt_lua *lua, uint64_t grace_us)
{
    /* A busy loop is caught by the time, and a sleeping fiber by the timer. */
    lua->deadline_us = kvg_monotonic_us() + grace_us;
    lua->interruption.run = start_grace;
    kvg_loop_post(lua->loop, &lua->interruption);
}

static void close_on_loop(void *argument)
{
    kvg_tnt_lua *lua = argument;
    kvg_timer_stop(&lua->deadline);
    if (lua->L == NULL)
        return;
    kvg_tnt_kill_fibers(lua);
    if (lua->fiber_count > 0) {
        lua->closer = kvg_fiber_self();
        kvg_fiber_park();
    }
    lua_sethook(lua->L, NULL, 0, 0);
    kvg_tnt_unmeter_heap(lua);
    lua_close(lua->L);
}

void kvg_tnt_lua_close(kvg_tnt_lua *lua)
{
    if (lua == NULL)
        return;
    lua->deadline_us = 1; /* A client's busy fiber would keep the loop from getting to the call. */
    kvg_error err;
    if (!kvg_fiber_call(lua->loop, close_on_loop, lua, &err))
        abort(); /* Its fibers would go on using an engine that is about to close. */
    free(lua);
}

typedef struct {
    kvg_task task;
    kvg_tnt_lua *lua;
    uint64_t session;
} farewell;

/* It needs no turn: it runs no Lua and allocates nothing. */
static void forget_session(kvg_task *task)
{
    farewell *f = KVG_CONTAINER(task, farewell, task);
    lua_State *L = f->lua->L;
    kvg_tnt_push_export(L, KVG_TNT_EXPORT_SESSIONS);
    lua_pushnumber(L, (lua_Number)f->session);
    lua_pushvalue(L, -1);
    lua_rawget(L, -3);
    if (!lua_isnil(L, -1)) {
        lua_pop(L, 1);
        lua_pushnil(L);
        lua_rawset(L, -3);
    }
    lua_settop(L, 0);
    free(f);
}

void kvg_tnt_lua_end_session(kvg_tnt_lua *lua, uint64_t session)
{
    farewell *f = malloc(sizeof *f);
    if (f == NULL)
        return; /* Its storage stays until the gateway stops. */
    *f = (farewell){{.run = forget_session}, lua, session};
    kvg_loop_post(lua->loop, &f->task);
}
