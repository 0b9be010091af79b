#include "protocols/tarantool/lua/value.h"

#include <math.h>

#include "protocols/tarantool/lua/tuple.h"

#define LEAST_CDATA INT64_C(100000000000000)

int kvg_tnt_raise(lua_State *L, const kvg_error *err)
{
    kvg_tnt_push_export(L, KVG_TNT_EXPORT_new_error);
    lua_pushnumber(L, kvg_tnt_error_code(err));
    lua_pushstring(L, err->message);
    lua_call(L, 2, 1);
    return lua_error(L);
}

void *kvg_tnt_test_object(lua_State *L, int at, int metatable)
{
    if (lua_type(L, at) != LUA_TUSERDATA || !lua_getmetatable(L, at))
        return NULL;
    lua_rawgeti(L, LUA_REGISTRYINDEX, metatable);
    const bool same = lua_rawequal(L, -1, -2);
    lua_pop(L, 2);
    return same ? lua_touserdata(L, at) : NULL;
}

static kvg_bytes object_bytes(lua_State *L, int at)
{
    return kvg_bytes_of(lua_touserdata(L, at), lua_objlen(L, at));
}

/* lua_call, while the caller is using the fiber's arena. */
static void call_back(lua_State *L, kvg_tnt_fiber *fiber, int arguments, int results)
{
    fiber->callback_depth++;
    const int status = lua_pcall(L, arguments, results, 0);
    fiber->callback_depth--;
    if (status != 0)
        lua_error(L);
}

/* ---- Decoding ---- */

void kvg_tnt_push_integer(lua_State *L, uint64_t bits, bool negative)
{
    if (negative ? (int64_t)bits > -LEAST_CDATA : bits < LEAST_CDATA) {
        lua_pushnumber(L, (lua_Number)(int64_t)bits);
        return;
    }
    kvg_tnt_push_export(L, KVG_TNT_EXPORT_new_integer);
    lua_pushnumber(L, (lua_Number)(bits >> 32));
    lua_pushnumber(L, (uint32_t)bits);
    lua_pushboolean(L, negative);
    lua_call(L, 3, 1);
}

static void push_raw(lua_State *L, kvg_bytes packed)
{
    kvg_bytes_copy(lua_newuserdata(L, packed.size), packed);
    lua_rawgeti(L, LUA_REGISTRYINDEX, kvg_tnt_lua_of(L)->extension_metatable);
    lua_setmetatable(L, -2);
}

static void push_extension(lua_State *L, const kvg_mp_item *item, kvg_bytes packed)
{
    if (item->type == KVG_MP_BIN ||
        ((kvg_tnt_kind_of(item) & (KVG_TNT_DECIMAL | KVG_TNT_DATETIME | KVG_TNT_INTERVAL)) == 0 &&
         item->ext_type != KVG_TNT_EXT_ERROR)) {
        push_raw(L, packed);
        return;
    }
    kvg_tnt_fiber *fiber = kvg_tnt_lua_of(L)->running;
    luaL_checkstack(L, LUA_MINSTACK, NULL);
    kvg_tnt_push_export(L, KVG_TNT_EXPORT_new_extension);
    lua_pushnumber(L, item->ext_type);
    kvg_tnt_push_bytes(L, packed);
    /* An error holds values, which may be errors. */
    if (fiber == NULL || fiber->callback_depth >= KVG_TNT_MAX_LUA_DEPTH)
        luaL_error(L, "MsgPack is nested too deeply");
    else
        call_back(L, fiber, 2, 1);
}

static void push_value(lua_State *L, kvg_bytes *in, unsigned depth);

static void push_map(lua_State *L, kvg_bytes *in, uint32_t count, unsigned depth)
{
    lua_createtable(L, 0, (int)KVG_MIN(count, UINT16_MAX));
    bool like_array = true;
    for (uint32_t i = 0; i < count; i++) {
        push_value(L, in, depth + 1);
        like_array &= lua_type(L, -1) == LUA_TNUMBER;
        push_value(L, in, depth + 1);
        lua_rawset(L, -3);
    }
    /* Its own metatable, as a shared one could be changed under other code. */
    if (like_array) {
        lua_createtable(L, 0, 1);
        lua_pushliteral(L, "map");
        lua_setfield(L, -2, "__serialize");
        lua_setmetatable(L, -2);
    }
}

static void push_value(lua_State *L, kvg_bytes *in, unsigned depth)
{
    const uint8_t *start = in->data;
    kvg_mp_item item;
    if (!kvg_mp_next(in, &item)) {
        luaL_error(L, "msgpack.decode: invalid MsgPack");
        return;
    }
    switch (item.type) {
    case KVG_MP_NIL:
        kvg_tnt_push_export(L, KVG_TNT_EXPORT_null);
        return;
    case KVG_MP_BOOL:
        lua_pushboolean(L, item.boolean);
        return;
    case KVG_MP_UINT:
    case KVG_MP_INT:
        kvg_tnt_push_integer(L, item.uint, item.type == KVG_MP_INT);
        return;
    case KVG_MP_FLOAT:
    case KVG_MP_DOUBLE:
        lua_pushnumber(L, item.real);
        return;
    case KVG_MP_STR:
        kvg_tnt_push_bytes(L, item.bytes);
        return;
    case KVG_MP_BIN:
    case KVG_MP_EXT:
        push_extension(L, &item, kvg_bytes_of(start, (size_t)(in->data - start)));
        return;
    default:
        break;
    }
    if (depth >= KVG_MP_MAX_DEPTH)
        luaL_error(L, "MsgPack is nested more than %d deep", KVG_MP_MAX_DEPTH);
    luaL_checkstack(L, LUA_MINSTACK, NULL);
    if (item.type == KVG_MP_MAP) {
        push_map(L, in, item.count, depth);
        return;
    }
    lua_createtable(L, (int)KVG_MIN(item.count, UINT16_MAX), 0);
    for (uint32_t i = 1; i <= item.count; i++) {
        push_value(L, in, depth + 1);
        lua_rawseti(L, -2, (int)i);
    }
}

void kvg_tnt_push_value(lua_State *L, kvg_bytes *in)
{
    push_value(L, in, 0);
}

/* ---- Encoding ---- */

typedef struct {
    lua_State *L;
    kvg_tnt_fiber *fiber;
    kvg_buffer *out;
    size_t end; /* A table can hold another many times over, so the output needs its own bound. */
    unsigned tables;
} encoder;

static void put_value(encoder *e, int at, unsigned depth);

static void put_number(kvg_buffer *out, lua_Number number)
{
    if (number != trunc(number) || number < -0x1p63 || number >= 0x1p64)
        kvg_mp_put_double(out, number);
    else if (number < 0)
        kvg_mp_put_int(out, (int64_t)number);
    else
        kvg_mp_put_uint(out, (uint64_t)number);
}

/* For all that takes Lua to explain: cdata, errors, proxies and __serialize functions. The script
 * answers with a value to encode instead, or with the two halves of an integer and its sign. */
static void put_serialized(encoder *e, int at, unsigned depth)
{
    lua_State *L = e->L;
    kvg_tnt_push_export(L, KVG_TNT_EXPORT_serialize);
    lua_pushvalue(L, at);
    lua_pushboolean(L, e->fiber->errors_as_text);
    call_back(L, e->fiber, 2, 3);
    if (lua_isnil(L, -1)) {
        put_value(e, lua_gettop(L) - 2, depth + 1);
    } else {
        const uint64_t bits = (uint64_t)lua_tonumber(L, -3) << 32 | (uint64_t)lua_tonumber(L, -2);
        if (lua_toboolean(L, -1))
            kvg_mp_put_int(e->out, (int64_t)bits);
        else
            kvg_mp_put_uint(e->out, bits);
    }
    lua_pop(L, 3);
}

typedef struct {
    size_t count, last_index;
    bool only_indexes;
} table_shape;

static table_shape measure_table(lua_State *L, int at)
{
    table_shape shape = {.only_indexes = true};
    for (lua_pushnil(L); lua_next(L, at) != 0; lua_pop(L, 1)) {
        const lua_Number key = lua_type(L, -2) == LUA_TNUMBER ? lua_tonumber(L, -2) : 0;
        if (key >= 1 && key <= INT32_MAX && key == trunc(key))
            shape.last_index = KVG_MAX(shape.last_index, (size_t)key);
        else
            shape.only_indexes = false;
        shape.count++;
    }
    return shape;
}

static void put_table(encoder *e, int at, unsigned depth)
{
    enum { SPARSE_RATIO = 2, NEVER_SPARSE = 10, TABLES_BETWEEN_CHECKS = 64 };
    lua_State *L = e->L;
    if (++e->tables % TABLES_BETWEEN_CHECKS == 0)
        kvg_tnt_fiber_check_time(L);
    char hint = '\0'; /* map, mapping; seq, sequence, array */
    if (luaL_getmetafield(L, at, "__serialize")) {
        const bool named = lua_type(L, -1) == LUA_TSTRING;
        hint = (char)(named ? lua_tostring(L, -1)[0] : '\0');
        lua_pop(L, 1);
        if (!named) {
            put_serialized(e, at, depth);
            return;
        }
    }
    const table_shape shape = measure_table(L, at);
    const bool dense = shape.last_index <= KVG_MAX(SPARSE_RATIO * shape.count, NEVER_SPARSE);
    if (hint != '\0' ? hint != 'm' : shape.only_indexes && dense) {
        kvg_mp_put_array(e->out, shape.last_index);
        for (size_t i = 1; i <= shape.last_index; i++) {
            lua_rawgeti(L, at, (int)i);
            put_value(e, lua_gettop(L), depth + 1);
            lua_pop(L, 1);
        }
        return;
    }
    kvg_mp_put_map(e->out, shape.count);
    size_t written = 0;
    for (lua_pushnil(L); lua_next(L, at) != 0; lua_pop(L, 1), written++) {
        put_value(e, lua_gettop(L) - 1, depth + 1);
        put_value(e, lua_gettop(L), depth + 1);
    }
    if (written != shape.count)
        luaL_error(L, "a table changed while it was being encoded");
}

static void put_value(encoder *e, int at, unsigned depth)
{
    lua_State *L = e->L;
    if (e->out->size > e->end || e->out->failed)
        luaL_error(L, "the value is too large to encode");
    const int type = lua_type(L, at);
    switch (type) {
    case LUA_TNONE:
    case LUA_TNIL:
        kvg_mp_put_nil(e->out);
        return;
    case LUA_TBOOLEAN:
        kvg_mp_put_bool(e->out, lua_toboolean(L, at));
        return;
    case LUA_TNUMBER:
        put_number(e->out, lua_tonumber(L, at));
        return;
    case LUA_TSTRING:
        kvg_mp_put_str(e->out, kvg_tnt_check_bytes(L, at));
        return;
    default:
        break;
    }
    if (depth >= KVG_TNT_MAX_LUA_DEPTH) {
        lua_pushfstring(L, "Too high nest level - %d", KVG_TNT_MAX_LUA_DEPTH + 1);
        lua_error(L);
    }
    luaL_checkstack(L, LUA_MINSTACK, NULL);
    kvg_bytes tuple;
    if (type == LUA_TTABLE)
        put_table(e, at, depth);
    else if (kvg_tnt_test_tuple(L, at, &tuple))
        kvg_buffer_put(e->out, tuple);
    else if (kvg_tnt_test_object(L, at, e->fiber->lua->extension_metatable) != NULL)
        kvg_buffer_put(e->out, object_bytes(L, at));
    else
        put_serialized(e, at, depth);
}

void kvg_tnt_put_value(lua_State *L, int at, kvg_buffer *out)
{
    kvg_tnt_fiber *fiber = kvg_tnt_lua_of(L)->running;
    const size_t cap = fiber->sandboxed ? fiber->lua->settings->eval_memory_bytes : SIZE_MAX;
    encoder e = {L, fiber, out, KVG_MIN(cap, KVG_TNT_MAX_REPLY_BYTES), 0};
    put_value(&e, at, 0);
    if (out->size > e.end || out->failed)
        luaL_error(L, "the value is too large to encode");
}

kvg_bytes kvg_tnt_encode(lua_State *L, int at)
{
    kvg_buffer out = kvg_buffer_in(kvg_tnt_lua_of(L)->running->context.arena);
    kvg_tnt_put_value(L, at, &out);
    return kvg_buffer_bytes(&out);
}

/* ---- For the scripts ---- */

static int encode(lua_State *L)
{
    kvg_tnt_fiber_enter(L);
    kvg_tnt_push_bytes(L, kvg_tnt_encode(L, 1));
    return 1;
}

/* decode(string, position) -> value, the position after it */
static int decode(lua_State *L)
{
    const kvg_bytes whole = kvg_tnt_check_bytes(L, 1);
    const lua_Number position = luaL_optnumber(L, 2, 1);
    if (!(position >= 1 && position <= (lua_Number)whole.size))
        return luaL_error(L, "msgpack.decode: offset is out of bounds");
    kvg_bytes in = kvg_bytes_after(whole, (size_t)position - 1);
    kvg_tnt_push_value(L, &in);
    lua_pushnumber(L, (lua_Number)(whole.size - in.size + 1));
    return 2;
}

/* raw(string) -> an object that encodes as the first value in it */
static int raw(lua_State *L)
{
    kvg_bytes in = kvg_tnt_check_bytes(L, 1), value;
    if (!kvg_mp_read_raw(&in, &value))
        return luaL_error(L, "invalid MsgPack");
    push_raw(L, value);
    return 1;
}

/* show(value) -> text, as in tostring(tuple) */
static int show(lua_State *L)
{
    const kvg_tnt_fiber *fiber = kvg_tnt_fiber_enter(L);
    kvg_buffer text = kvg_buffer_in(fiber->context.arena);
    kvg_tnt_print(&text, kvg_tnt_encode(L, 1), '\'', KVG_TNT_MAX_TUPLE_BYTES);
    kvg_tnt_push_bytes(L, kvg_buffer_bytes(&text));
    return 1;
}

/* payload(object) -> its bytes, and its extension type unless it is a binary */
static int payload(lua_State *L)
{
    if (kvg_tnt_test_object(L, 1, kvg_tnt_lua_of(L)->extension_metatable) == NULL)
        return 0;
    kvg_bytes in = object_bytes(L, 1);
    kvg_mp_item item = {0};
    kvg_mp_next(&in, &item);
    kvg_tnt_push_bytes(L, item.bytes);
    if (item.type == KVG_MP_BIN)
        return 1;
    lua_pushnumber(L, item.ext_type);
    return 2;
}

const luaL_Reg kvg_tnt_value_functions[] = {
    {"encode", encode}, {"decode", decode},   {"raw", raw},
    {"show", show},     {"payload", payload}, {NULL, NULL},
};
