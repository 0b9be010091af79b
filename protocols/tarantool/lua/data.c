#include "protocols/tarantool/box/statement.h"
#include "protocols/tarantool/lua/core.h"
#include "protocols/tarantool/lua/tuple.h"

/* Every statement starts with (space id, index id, field names). */
enum { SPACE = 1, INDEX, NAMES, FIRST, SECOND };

static kvg_bytes check_array(lua_State *L, kvg_bytes value)
{
    if (!kvg_tnt_is_array(value)) {
        kvg_error err;
        kvg_tnt_fail(&err, TUPLE_NOT_ARRAY);
        kvg_tnt_raise(L, &err);
    }
    return value;
}

/* A scalar is a key of one part, and nil one of none. */
static kvg_bytes encode_key(lua_State *L, kvg_arena *arena)
{
    kvg_buffer key = kvg_buffer_in(arena);
    kvg_mp_put_array(&key, 1);
    kvg_tnt_put_value(L, FIRST, &key);
    const kvg_bytes value = kvg_bytes_after(kvg_buffer_bytes(&key), 1);
    if (kvg_bytes_equal(value, KVG_LITERAL("\xc0")))
        return KVG_LITERAL("\x90");
    return kvg_tnt_is_array(value) || lua_istable(L, FIRST) ? check_array(L, value)
                                                            : kvg_buffer_bytes(&key);
}

static kvg_tnt_request begin_request(lua_State *L, kvg_tnt_request_type type)
{
    luaL_checktype(L, NAMES, LUA_TTABLE);
    return (kvg_tnt_request){.type = type,
                             .space_id = kvg_tnt_check_u32(L, SPACE),
                             .index_id = kvg_tnt_check_u32(L, INDEX),
                             .index_base = 1,
                             .limit = 1};
}

static kvg_tnt_answer execute(lua_State *L, const kvg_tnt_fiber *fiber,
                              const kvg_tnt_request *request, kvg_tnt_read_mode mode)
{
    kvg_tnt_answer answer;
    kvg_error err;
    if (!kvg_tnt_execute(&fiber->context, request, mode, &answer, &err))
        kvg_tnt_raise(L, &err);
    return answer;
}

static int push_first(lua_State *L, const kvg_tnt_answer *answer)
{
    if (answer->count > 0)
        kvg_tnt_push_tuple(L, kvg_tnt_answer_tuple(answer, 0), NAMES);
    return answer->count > 0;
}

/* get(..., key) -> a tuple, or nothing */
static int get(lua_State *L)
{
    const kvg_tnt_fiber *fiber = kvg_tnt_fiber_enter(L);
    kvg_tnt_request request = begin_request(L, KVG_TNT_SELECT);
    request.key = encode_key(L, fiber->context.arena);
    const kvg_tnt_answer answer = execute(L, fiber, &request, KVG_TNT_READ_EXACT);
    return push_first(L, &answer);
}

/* (..., key, iterator, offset, limit, after, fetch_position) -> tuples, position; or a count */
static int read_rows(lua_State *L, kvg_tnt_read_mode mode)
{
    enum { ITERATOR = SECOND, OFFSET, LIMIT, AFTER, FETCH_POSITION };
    const kvg_tnt_fiber *fiber = kvg_tnt_fiber_enter(L);
    kvg_tnt_request request = begin_request(L, KVG_TNT_SELECT);
    request.key = encode_key(L, fiber->context.arena);
    request.iterator = kvg_tnt_check_u32(L, ITERATOR);
    request.offset = kvg_tnt_check_u32(L, OFFSET);
    request.limit = kvg_tnt_check_u32(L, LIMIT);
    request.fetch_position = lua_toboolean(L, FETCH_POSITION);
    if (lua_type(L, AFTER) == LUA_TSTRING)
        request.after_position = kvg_tnt_check_bytes(L, AFTER);
    else if (!lua_isnoneornil(L, AFTER))
        request.after_tuple = check_array(L, kvg_tnt_encode(L, AFTER));

    const kvg_tnt_answer answer = execute(L, fiber, &request, mode);
    if (mode == KVG_TNT_READ_COUNT) {
        lua_pushnumber(L, (lua_Number)answer.count);
        return 1;
    }
    lua_createtable(L, (int)answer.count, 0);
    for (size_t i = 0; i < answer.count; i++) {
        kvg_tnt_push_tuple(L, kvg_tnt_answer_tuple(&answer, i), NAMES);
        lua_rawseti(L, -2, (int)i + 1);
    }
    if (answer.position.size == 0)
        return 1;
    kvg_tnt_push_bytes(L, answer.position);
    return 2;
}

static int select_rows(lua_State *L)
{
    return read_rows(L, KVG_TNT_READ_ROWS);
}

static int walk(lua_State *L)
{
    return read_rows(L, KVG_TNT_READ_ON);
}

static int count(lua_State *L)
{
    return read_rows(L, KVG_TNT_READ_COUNT);
}

/* (..., tuple or key, operations) -> a tuple, or nothing */
static int write_row(lua_State *L, kvg_tnt_request_type type)
{
    kvg_tnt_fiber *fiber = kvg_tnt_fiber_enter(L);
    kvg_tnt_request request = begin_request(L, type);
    if (type == KVG_TNT_UPDATE || type == KVG_TNT_DELETE)
        request.key = encode_key(L, fiber->context.arena);
    else
        request.tuple = check_array(L, kvg_tnt_encode(L, FIRST));
    if (type == KVG_TNT_UPDATE || type == KVG_TNT_UPSERT)
        request.operations = check_array(L, kvg_tnt_encode(L, SECOND));

    const kvg_tnt_answer answer = execute(L, fiber, &request, KVG_TNT_READ_ROWS);
    const int results = push_first(L, &answer);
    /* A statement that found nothing to write is no yield, so the locks stay. */
    if (!kvg_txn_is_open(fiber->context.session) && (results > 0 || type == KVG_TNT_UPSERT))
        kvg_tnt_fiber_committed(fiber);
    fiber->lua->epoch++;
    return results;
}

static int insert(lua_State *L)
{
    return write_row(L, KVG_TNT_INSERT);
}

static int replace(lua_State *L)
{
    return write_row(L, KVG_TNT_REPLACE);
}

static int update(lua_State *L)
{
    return write_row(L, KVG_TNT_UPDATE);
}

static int upsert(lua_State *L)
{
    return write_row(L, KVG_TNT_UPSERT);
}

static int delete_row(lua_State *L)
{
    return write_row(L, KVG_TNT_DELETE);
}

/* measure(space id) -> records, bytes; nothing for a system space */
static int measure(lua_State *L)
{
    const kvg_tnt_context *context = &kvg_tnt_fiber_enter(L)->context;
    const kvg_tnt_request request = {.type = KVG_TNT_SELECT,
                                     .space_id = kvg_tnt_check_u32(L, SPACE)};
    kvg_tnt_target target;
    kvg_table_size size;
    kvg_error err;
    if (!kvg_tnt_find_target(context, &request, &target, &err))
        return kvg_tnt_raise(L, &err);
    if (target.info == NULL)
        return 0;
    kvg_collection *collection = target.info->collection;
    if (!kvg_session_require(context->session, target.info->name, KVG_RIGHT_READ, &err) ||
        !kvg_session_lock(context->session, collection, &err) ||
        !kvg_catalog_measure(context->session, collection, &size, &err))
        return kvg_tnt_raise(L, &err);
    lua_pushnumber(L, (lua_Number)size.records);
    lua_pushnumber(L, (lua_Number)size.bytes);
    return 2;
}

void kvg_tnt_require_no_transaction(lua_State *L, const kvg_tnt_fiber *fiber, const char *what)
{
    if (kvg_txn_is_open(fiber->context.session)) {
        kvg_error err;
        kvg_fail(&err, KVG_UNSUPPORTED, "kvgate does not support %s in a transaction", what);
        kvg_tnt_raise(L, &err);
    }
}

static int in_transaction(lua_State *L)
{
    lua_pushboolean(L, kvg_txn_is_open(kvg_tnt_fiber_enter(L)->context.session));
    return 1;
}

static int begin(lua_State *L)
{
    kvg_error err;
    return kvg_txn_begin(kvg_tnt_fiber_enter(L)->context.session, &err) ? 0
                                                                        : kvg_tnt_raise(L, &err);
}

static int commit(lua_State *L)
{
    kvg_tnt_fiber *fiber = kvg_tnt_fiber_enter(L);
    kvg_error err;
    const bool committed = kvg_txn_commit(fiber->context.session, fiber->context.arena, &err);
    kvg_tnt_fiber_committed(fiber);
    if (committed)
        return 0;
    if (kvg_tnt_error_code(&err) == KVG_TNT_ER_TRANSACTION_CONFLICT)
        kvg_tnt_fail(&err, TRANSACTION_CONFLICT);
    return kvg_tnt_raise(L, &err);
}

/* rollback(savepoint or nil) */
static int rollback(lua_State *L)
{
    const kvg_tnt_fiber *fiber = kvg_tnt_fiber_enter(L);
    if (lua_isnoneornil(L, 1))
        kvg_txn_rollback(fiber->context.session);
    else
        kvg_txn_rollback_to(fiber->context.session, (size_t)lua_tonumber(L, 1));
    fiber->lua->epoch++;
    return 0;
}

static int savepoint(lua_State *L)
{
    lua_pushnumber(L, (lua_Number)kvg_txn_savepoint(kvg_tnt_fiber_enter(L)->context.session));
    return 1;
}

const luaL_Reg kvg_tnt_data_functions[] = {
    {"get", get},         {"select", select_rows},  {"walk", walk},
    {"count", count},     {"insert", insert},       {"replace", replace},
    {"update", update},   {"upsert", upsert},       {"delete", delete_row},
    {"measure", measure}, {"begin", begin},         {"in_transaction", in_transaction},
    {"commit", commit},   {"savepoint", savepoint}, {"rollback", rollback},
    {NULL, NULL},
};
