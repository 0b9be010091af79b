#include "protocols/tarantool/lua/core.h"
#include "protocols/tarantool/lua/tuple.h"

static int in_transaction(lua_State *L)
{
    const kvg_session *session = kvg_tnt_fiber_enter(L)->context.session;
    lua_pushboolean(L, session != NULL && kvg_txn_is_open(session));
    return 1;
}

/* begin(timeout or nil) */
static int begin(lua_State *L)
{
    kvg_error err;
    return kvg_tnt_begin(&kvg_tnt_box_enter(L)->context, luaL_optnumber(L, 1, 0), 0, &err)
               ? 0
               : kvg_tnt_raise(L, &err);
}

/* commit(keeps_turn) -> whether it wrote. If so it yields, or else leaves that to `committed`. */
static int commit(lua_State *L)
{
    kvg_tnt_fiber *fiber = kvg_tnt_box_enter(L);
    kvg_error err;
    const bool wrote = fiber->context.transaction->changes.size > 0;
    const bool done = kvg_tnt_commit(&fiber->context, &err);
    fiber->lua->epoch++;
    if (wrote && !lua_toboolean(L, 1))
        kvg_tnt_fiber_committed(fiber);
    lua_pushboolean(L, wrote);
    return done ? 1 : kvg_tnt_raise(L, &err);
}

static int committed(lua_State *L)
{
    kvg_tnt_fiber_committed(kvg_tnt_box_enter(L));
    return 0;
}

/* savepoint() -> two marks, for rollback */
static int savepoint(lua_State *L)
{
    const kvg_tnt_context *context = &kvg_tnt_box_enter(L)->context;
    lua_pushnumber(L, (lua_Number)kvg_txn_savepoint(context->session));
    lua_pushnumber(L, (lua_Number)context->transaction->changes.size);
    return 2;
}

/* rollback(the marks of a savepoint, or nothing) */
static int rollback(lua_State *L)
{
    const kvg_tnt_fiber *fiber = kvg_tnt_box_enter(L);
    const kvg_tnt_context *context = &fiber->context;
    if (lua_isnoneornil(L, 1)) {
        kvg_tnt_rollback(context);
    } else if (kvg_txn_is_open(context->session)) {
        kvg_buffer *changes = &context->transaction->changes;
        kvg_txn_rollback_to(context->session, (size_t)lua_tonumber(L, 1));
        changes->size = KVG_MIN(changes->size, (size_t)lua_tonumber(L, 2));
    }
    fiber->lua->epoch++;
    return 0;
}

/* hooks(key or nil) -> the open transaction's key, or 0; the one given, if it had none */
static int hooks(lua_State *L)
{
    kvg_tnt_transaction *transaction = kvg_tnt_fiber_enter(L)->context.transaction;
    if (transaction->hooks == 0)
        transaction->hooks = (uint64_t)lua_tonumber(L, 1);
    lua_pushnumber(L, (lua_Number)transaction->hooks);
    return 1;
}

/* changes(field names by space id, from a savepoint's second mark) -> {space id, old, new, ...},
 * with false for no tuple */
static int changes(lua_State *L)
{
    enum { NAMES_BY_ID = 1, FROM, LIST, NAMES };
    const kvg_buffer *log = &kvg_tnt_fiber_enter(L)->context.transaction->changes;
    kvg_bytes in =
        kvg_bytes_after(kvg_buffer_bytes(log), KVG_MIN((size_t)lua_tonumber(L, FROM), log->size));
    lua_settop(L, FROM);
    lua_newtable(L);
    int count = 0;
    for (uint64_t space_id; kvg_mp_read_uint(&in, &space_id); lua_pop(L, 1)) {
        lua_pushnumber(L, (lua_Number)space_id);
        lua_pushvalue(L, -1);
        lua_rawseti(L, LIST, ++count);
        lua_gettable(L, NAMES_BY_ID);
        for (int i = 0; i < 2; i++) {
            kvg_bytes tuple = {0};
            kvg_mp_read_raw(&in, &tuple);
            if (kvg_tnt_is_array(tuple))
                kvg_tnt_push_tuple(L, tuple, NAMES);
            else
                lua_pushboolean(L, false);
            lua_rawseti(L, LIST, ++count);
        }
    }
    return 1;
}

const luaL_Reg kvg_tnt_transaction_functions[] = {
    {"in_transaction", in_transaction},
    {"begin", begin},
    {"commit", commit},
    {"committed", committed},
    {"savepoint", savepoint},
    {"rollback", rollback},
    {"hooks", hooks},
    {"changes", changes},
    {NULL, NULL},
};
