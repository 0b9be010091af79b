#include "protocols/tarantool/lua/fiber.h"

#include <luajit-2.1/luajit.h>
#include <math.h>

#include "gateway/base/clock.h"
#include "gateway/base/log.h"
#include "protocols/tarantool/lua/value.h"

enum {
    INSTRUCTIONS_BETWEEN_CHECKS = 200,
    MAX_STACK_BYTES = KVG_FIBER_STACK_BYTES / 2,
    LONGEST_UNPOLLED_US = 1000,
};

static const char STOPPING[] = "the server is stopping";

/* ---- Caps ---- */

static void *allocate(void *opened, void *block, size_t old_size, size_t new_size)
{
    kvg_tnt_lua *lua = opened;
    kvg_tnt_fiber *fiber = lua->capped ? lua->running : NULL;
    if (fiber != NULL && new_size > old_size &&
        (fiber->grown_bytes + (new_size - old_size) > lua->settings->eval_memory_bytes ||
         lua->heap_bytes > KVG_TNT_MAX_HEAP_BYTES)) {
        fiber->killed = fiber->killed ?: "the Lua code went past its limit of memory (eval_memory)";
        return NULL;
    }
    void *moved = lua->allocate(lua->allocator, block, old_size, new_size);
    if (moved == NULL && new_size > 0)
        return NULL;
    lua->heap_bytes += new_size - old_size;
    if (fiber != NULL)
        fiber->grown_bytes = KVG_MAX(fiber->grown_bytes + new_size, old_size) - old_size;
    return moved;
}

void kvg_tnt_meter_heap(kvg_tnt_lua *lua)
{
    lua->heap_bytes = ((size_t)lua_gc(lua->L, LUA_GCCOUNT, 0) + 1) * 1024;
    lua->allocate = lua_getallocf(lua->L, &lua->allocator);
    lua_setallocf(lua->L, allocate, lua);
}

void kvg_tnt_unmeter_heap(kvg_tnt_lua *lua)
{
    lua_setallocf(lua->L, lua->allocate, lua->allocator);
}

static void check_time(kvg_tnt_fiber *fiber, uint64_t now_us)
{
    const uint64_t deadline_us = fiber->lua->deadline_us;
    if (fiber->killed != NULL)
        return;
    if (deadline_us != 0 && now_us >= deadline_us)
        fiber->killed = STOPPING;
    else if (fiber->sandboxed && fiber->spent_us + (now_us - fiber->turn_start_us) >
                                     fiber->lua->settings->eval_timeout_us)
        fiber->killed = "the Lua code went past its limit of time (eval_timeout)";
}

static void check_caps(lua_State *L, lua_Debug *unused);

/* From here on every instruction raises the error again, so a pcall gains nothing. */
static void raise_if_killed(lua_State *L, const kvg_tnt_fiber *fiber)
{
    if (fiber->killed == NULL)
        return;
    lua_sethook(L, check_caps, LUA_MASKCOUNT, 1);
    lua_pushstring(L, fiber->killed);
    lua_error(L);
}

void kvg_tnt_fiber_check_time(lua_State *L)
{
    kvg_tnt_fiber *fiber = kvg_tnt_lua_of(L)->running;
    check_time(fiber, kvg_monotonic_us());
    raise_if_killed(L, fiber);
}

static void check_caps(lua_State *L, lua_Debug *unused)
{
    const kvg_tnt_lua *lua = kvg_tnt_lua_of(L);
    kvg_tnt_fiber *fiber = lua->running;
    if (fiber->stack_start - (const char *)__builtin_frame_address(0) > MAX_STACK_BYTES)
        fiber->killed = "the Lua code nests its calls too deeply";
    kvg_tnt_fiber_check_time(L);

    /* Garbage must not count, and the collector's own pace depends on the whole heap. */
    const size_t cap = lua->settings->eval_memory_bytes;
    if (fiber->grown_bytes > KVG_MAX(cap / 2, fiber->collected_at_bytes + cap / 8)) {
        lua_gc(L, LUA_GCCOLLECT, 0);
        fiber->collected_at_bytes = fiber->grown_bytes;
    }
}

/* The hook, and the methods that strings have, are the whole state's. */
static void apply_caps(const kvg_tnt_fiber *fiber)
{
    kvg_tnt_lua *lua = fiber->lua;
    lua_State *L = lua->L;
    const int count = fiber->killed != NULL ? 1
                      : fiber->sandboxed    ? INSTRUCTIONS_BETWEEN_CHECKS
                                            : 0;
    if (lua_gethookcount(L) != count)
        lua_sethook(L, check_caps, count > 0 ? LUA_MASKCOUNT : 0, count);
    if (lua->capped == fiber->sandboxed)
        return;
    lua->capped = false;
    lua_pushliteral(L, "");
    lua_getmetatable(L, -1);
    kvg_tnt_push_export(L, fiber->sandboxed ? KVG_TNT_EXPORT_BOUNDED_STRING_METHODS
                                            : KVG_TNT_EXPORT_STRING_METHODS);
    lua_setfield(L, -2, "__index");
    lua_pop(L, 2);
    lua->capped = fiber->sandboxed;
}

void kvg_tnt_fiber_sandbox(kvg_tnt_fiber *fiber, bool sandboxed)
{
    fiber->sandboxed = sandboxed;
    apply_caps(fiber);
}

kvg_tnt_fiber *kvg_tnt_fiber_enter(lua_State *L)
{
    kvg_tnt_fiber *fiber = kvg_tnt_lua_of(L)->running;
    if (fiber == NULL) { /* A finalizer, while the state is closed. */
        luaL_error(L, STOPPING);
        __builtin_unreachable();
    }
    raise_if_killed(L, fiber);
    if (fiber->callback_depth == 0)
        kvg_arena_reset(fiber->context.arena);
    return fiber;
}

/* ---- Turns ---- */

/* For a fiber that has just been given the turn. */
static void take_turn(kvg_tnt_fiber *fiber)
{
    kvg_session_enter(fiber->context.session);
    fiber->turn_start_us = kvg_monotonic_us();
    fiber->lua->epoch++;
    check_time(fiber, fiber->turn_start_us);
    apply_caps(fiber);
}

static void pass_turn(kvg_tnt_fiber *fiber)
{
    kvg_tnt_lua *lua = fiber->lua;
    kvg_session_unlock_all(fiber->context.session);
    kvg_session_leave(fiber->context.session);
    lua->running = TAILQ_FIRST(&lua->ready);
    if (lua->running != NULL) {
        TAILQ_REMOVE(&lua->ready, lua->running, ready_link);
        kvg_fiber_wake(lua->running->self);
    }
}

void kvg_tnt_fiber_resume(kvg_tnt_fiber *fiber)
{
    kvg_tnt_lua *lua = fiber->lua;
    if (lua->running == NULL) {
        lua->running = fiber;
    } else {
        TAILQ_INSERT_TAIL(&lua->ready, fiber, ready_link);
        kvg_fiber_park();
    }
    take_turn(fiber);
}

void kvg_tnt_fiber_suspend(kvg_tnt_fiber *fiber)
{
    if (fiber->session_id != 0)
        fiber->spent_us += kvg_monotonic_us() - fiber->turn_start_us;
    if (fiber->first_yield != NULL)
        fiber->first_yield(fiber);
    fiber->first_yield = NULL;
    pass_turn(fiber);
}

static void yield_to_loop(kvg_tnt_fiber *fiber)
{
    kvg_tnt_fiber_suspend(fiber);
    kvg_fiber_yield();
    kvg_tnt_fiber_resume(fiber);
}

void kvg_tnt_fiber_committed(kvg_tnt_fiber *fiber)
{
    fiber->lua->epoch++;
    if (!TAILQ_EMPTY(&fiber->lua->ready) ||
        kvg_monotonic_us() - fiber->turn_start_us > LONGEST_UNPOLLED_US)
        yield_to_loop(fiber);
    else
        kvg_session_unlock_all(fiber->context.session);
}

static void end_wait(kvg_tnt_fiber *fiber)
{
    if (!fiber->waiting)
        return;
    fiber->waiting = false;
    kvg_timer_stop(&fiber->timer);
    kvg_fiber_wake(fiber->self);
}

static void time_out(kvg_timer *timer)
{
    end_wait(KVG_CONTAINER(timer, kvg_tnt_fiber, timer));
}

void kvg_tnt_kill_fibers(kvg_tnt_lua *lua)
{
    lua->deadline_us = 1;
    kvg_tnt_fiber *fiber;
    LIST_FOREACH (fiber, &lua->fibers, link) {
        fiber->killed = STOPPING;
        end_wait(fiber);
    }
    /* Compiled code would not see the hook. */
    luaJIT_setmode(lua->L, 0, LUAJIT_MODE_ENGINE | LUAJIT_MODE_FLUSH);
    luaJIT_setmode(lua->L, 0, LUAJIT_MODE_ENGINE | LUAJIT_MODE_OFF);
}

/* ---- Life ---- */

static int make_thread(lua_State *L)
{
    kvg_tnt_fiber *fiber = lua_touserdata(L, 1);
    lua_State *thread = lua_newthread(L);
    fiber->thread_ref = luaL_ref(L, LUA_REGISTRYINDEX);
    fiber->L = thread;
    return 0;
}

static bool has_room(const kvg_tnt_lua *lua, kvg_error *err)
{
    return lua->fiber_count < KVG_TNT_MAX_FIBERS ||
           kvg_fail(err, KVG_UNAVAILABLE, "at most %d Lua requests and fibers may run at once",
                    KVG_TNT_MAX_FIBERS);
}

bool kvg_tnt_fiber_begin(kvg_tnt_fiber *fiber, kvg_tnt_lua *lua, kvg_session *session,
                         kvg_error *err)
{
    if (!has_room(lua, err)) {
        kvg_session_close(session);
        return false;
    }
    fiber->lua = lua;
    fiber->context = (kvg_tnt_context){lua->box, session, &lua->hold, kvg_fiber_arena(), true};
    fiber->self = kvg_fiber_self();
    fiber->timer.fire = time_out;
    fiber->stack_start = __builtin_frame_address(0);
    LIST_INSERT_HEAD(&lua->fibers, fiber, link);
    lua->fiber_count++;
    kvg_tnt_fiber_resume(fiber);
    if (lua_cpcall(lua->L, make_thread, fiber) == 0)
        return true;
    lua_pop(lua->L, 1);
    kvg_tnt_fiber_end(fiber);
    return kvg_fail_memory(err);
}

void kvg_tnt_fiber_end(kvg_tnt_fiber *fiber)
{
    kvg_tnt_lua *lua = fiber->lua;
    lua_State *L = lua->L;
    if (fiber->sandboxed)
        kvg_tnt_fiber_sandbox(fiber, false);
    if (fiber->handle_ref != 0) {
        lua_rawgeti(L, LUA_REGISTRYINDEX, fiber->handle_ref);
        lua_pushboolean(L, false);
        lua_rawseti(L, -2, 1);
        lua_pop(L, 1);
        luaL_unref(L, LUA_REGISTRYINDEX, fiber->handle_ref);
    }
    if (fiber->thread_ref != 0)
        luaL_unref(L, LUA_REGISTRYINDEX, fiber->thread_ref);
    if (fiber->killed != NULL && fiber->killed != STOPPING)
        lua_gc(L, LUA_GCCOLLECT, 0);
    pass_turn(fiber);
    kvg_session_close(fiber->context.session);
    LIST_REMOVE(fiber, link);
    if (--lua->fiber_count == 0 && lua->closer != NULL)
        kvg_fiber_wake(lua->closer);
}

/* ---- For the scripts ----
 *
 * They know a fiber by its handle, {fiber or false once it has ended, id = N}, where they also keep
 * what they like. A handle never reaches an application. */

static int new_handle(lua_State *L, kvg_tnt_lua *lua)
{
    lua_createtable(L, 1, 2);
    lua_pushnumber(L, (lua_Number)++lua->last_fiber_id);
    lua_setfield(L, -2, "id");
    lua_pushvalue(L, -1);
    return luaL_ref(L, LUA_REGISTRYINDEX);
}

static void bind_handle(lua_State *L, kvg_tnt_fiber *fiber, int ref)
{
    fiber->handle_ref = ref;
    lua_pushlightuserdata(L, fiber);
    lua_rawseti(L, -2, 1);
}

static kvg_tnt_fiber *fiber_of_handle(lua_State *L)
{
    luaL_checktype(L, 1, LUA_TTABLE);
    lua_rawgeti(L, 1, 1);
    return lua_touserdata(L, -1);
}

static int self(lua_State *L)
{
    kvg_tnt_fiber *fiber = kvg_tnt_fiber_enter(L);
    if (fiber->handle_ref == 0)
        bind_handle(L, fiber, new_handle(L, fiber->lua));
    else
        lua_rawgeti(L, LUA_REGISTRYINDEX, fiber->handle_ref);
    return 1;
}

typedef struct {
    kvg_tnt_lua *lua;
    kvg_session *session;
    bool sandboxed;
    kvg_tnt_fiber *child;
} birth;

static void run_spawned(void *argument)
{
    birth *b = argument; /* Gone once this parks. */
    const bool sandboxed = b->sandboxed;
    kvg_tnt_fiber fiber = {0};
    kvg_error err;
    b->child = &fiber;
    if (!kvg_tnt_fiber_begin(&fiber, b->lua, b->session, &err)) {
        kvg_log(KVG_LOG_ERROR, "tarantool: a fiber could not start: %s", err.message);
        return;
    }
    lua_rawgeti(fiber.L, LUA_REGISTRYINDEX, fiber.handle_ref);
    lua_getfield(fiber.L, -1, "body");
    kvg_tnt_fiber_sandbox(&fiber, sandboxed);
    if (lua_pcall(fiber.L, 0, 0, 0) != 0 && fiber.killed != STOPPING)
        kvg_log(KVG_LOG_ERROR, "tarantool: a fiber was ended: %s",
                fiber.killed ?: lua_tostring(fiber.L, -1) ?: "an error");
    kvg_tnt_fiber_end(&fiber);
}

/* spawn(body, sandboxed) -> the handle of a fiber that is ready to run */
static int spawn(lua_State *L)
{
    kvg_tnt_fiber *parent = kvg_tnt_fiber_enter(L);
    birth b = {.lua = parent->lua, .sandboxed = parent->sandboxed || lua_toboolean(L, 2)};
    const int ref = new_handle(L, b.lua);
    lua_pushvalue(L, 1);
    lua_setfield(L, -2, "body");
    kvg_error err;
    if (!has_room(b.lua, &err) ||
        !kvg_session_fork(parent->context.session, &b.lua->hold, &b.session, &err) ||
        !kvg_fiber_start(run_spawned, &b, &err)) {
        kvg_session_close(b.session);
        luaL_unref(L, LUA_REGISTRYINDEX, ref);
        return kvg_tnt_raise(L, &err);
    }
    bind_handle(L, b.child, ref);
    return 1;
}

/* run_first(handle): gives a fiber that was just spawned the turn, and has it back next. */
static int run_first(lua_State *L)
{
    kvg_tnt_fiber *parent = kvg_tnt_fiber_enter(L), *child = fiber_of_handle(L);
    kvg_tnt_lua *lua = parent->lua;
    TAILQ_REMOVE(&lua->ready, child, ready_link);
    TAILQ_INSERT_HEAD(&lua->ready, parent, ready_link);
    TAILQ_INSERT_HEAD(&lua->ready, child, ready_link);
    kvg_tnt_fiber_suspend(parent);
    kvg_fiber_park();
    take_turn(parent);
    return 0;
}

static int test_cancel(lua_State *L)
{
    if (!kvg_tnt_fiber_enter(L)->cancelled)
        return 0;
    kvg_error err;
    kvg_fail_protocol(&err, KVG_TNT_ER_PROC_LUA, "fiber is cancelled");
    return kvg_tnt_raise(L, &err);
}

/* wait(seconds or nil) -> whether it was woken. Raises an error once the fiber is cancelled. */
static int wait(lua_State *L)
{
    enum { LONGEST_S = 100 * 365 * 24 * 60 * 60LL / 2 };
    const lua_Number seconds = luaL_optnumber(L, 1, LONGEST_S);
    test_cancel(L);
    kvg_tnt_fiber *fiber = kvg_tnt_lua_of(L)->running;
    fiber->woken = false;
    if (seconds > 0) {
        fiber->waiting = true;
        kvg_timer_start(&fiber->timer, (uint64_t)ceil(fmin(seconds, LONGEST_S) * KVG_SECOND_US));
        kvg_tnt_fiber_suspend(fiber);
        kvg_fiber_park();
        kvg_tnt_fiber_resume(fiber);
    } else {
        yield_to_loop(fiber);
    }
    test_cancel(L);
    lua_pushboolean(L, fiber->woken);
    return 1;
}

/* wake(handle, cancel) */
static int wake(lua_State *L)
{
    const bool cancel = lua_toboolean(L, 2);
    kvg_tnt_fiber *fiber = fiber_of_handle(L);
    if (fiber != NULL) {
        fiber->woken = true;
        fiber->cancelled |= cancel;
        end_wait(fiber);
    }
    return 0;
}

static int sandbox(lua_State *L)
{
    kvg_tnt_fiber_sandbox(kvg_tnt_fiber_enter(L), true);
    return 0;
}

static int epoch(lua_State *L)
{
    lua_pushnumber(L, kvg_tnt_lua_of(L)->epoch);
    return 1;
}

const luaL_Reg kvg_tnt_fiber_functions[] = {
    {"self", self},   {"spawn", spawn},     {"run_first", run_first},
    {"wait", wait},   {"wake", wake},       {"test_cancel", test_cancel},
    {"epoch", epoch}, {"sandbox", sandbox}, {NULL, NULL},
};
