#include "protocols/tarantool/lua/tuple.h"

#include "protocols/tarantool/lua/value.h"
#include "protocols/tarantool/model/update.h"

typedef struct {
    uint32_t size_bytes, field_count;
    /* Where the last read was, so that reading the fields in order takes one pass. */
    uint32_t cursor_field, cursor_offset;
    uint8_t bytes[];
} tuple;

static void rewind_cursor(tuple *t)
{
    kvg_bytes in = kvg_bytes_of(t->bytes, t->size_bytes);
    t->field_count = 0;
    kvg_mp_read_array(&in, &t->field_count);
    t->cursor_field = 0;
    t->cursor_offset = (uint32_t)(in.data - t->bytes);
}

void kvg_tnt_push_tuple(lua_State *L, kvg_bytes bytes, int names)
{
    tuple *t = lua_newuserdata(L, sizeof *t + bytes.size);
    t->size_bytes = (uint32_t)bytes.size;
    kvg_bytes_copy(t->bytes, bytes);
    rewind_cursor(t);
    lua_rawgeti(L, LUA_REGISTRYINDEX, kvg_tnt_lua_of(L)->tuple_metatable);
    lua_setmetatable(L, -2);
    lua_pushvalue(L, names);
    lua_setfenv(L, -2);
}

bool kvg_tnt_test_tuple(lua_State *L, int at, kvg_bytes *out)
{
    const tuple *t = kvg_tnt_test_object(L, at, kvg_tnt_lua_of(L)->tuple_metatable);
    if (t != NULL)
        *out = kvg_bytes_of(t->bytes, t->size_bytes);
    return t != NULL;
}

static int push_field(lua_State *L, tuple *t, lua_Number number)
{
    if (!(number >= 1 && number <= t->field_count))
        return 0;
    const uint32_t field = (uint32_t)number - 1;
    if (field < t->cursor_field)
        rewind_cursor(t);
    kvg_bytes in = kvg_bytes_after(kvg_bytes_of(t->bytes, t->size_bytes), t->cursor_offset);
    kvg_mp_skip(&in, field - t->cursor_field);
    t->cursor_field = field;
    t->cursor_offset = (uint32_t)(in.data - t->bytes);
    kvg_tnt_push_value(L, &in);
    return 1;
}

/* For a name that is neither a field's nor a method's. `names` is a stack index. */
static int push_at_path(lua_State *L, const tuple *t, int names)
{
    kvg_tnt_path path = {.text = kvg_tnt_check_bytes(L, 2)};
    kvg_bytes value = kvg_bytes_of(t->bytes, t->size_bytes);
    for (bool first = true; first || path.at < path.text.size; first = false) {
        kvg_tnt_step step;
        if (!kvg_tnt_path_next(&path, &step))
            return 0;
        if (first && step.kind == KVG_TNT_STEP_KEY) {
            kvg_tnt_push_bytes(L, step.key);
            lua_rawget(L, names);
            step = (kvg_tnt_step){KVG_TNT_STEP_INDEX, .index = (uint32_t)lua_tointeger(L, -1) - 1};
        }
        if (!kvg_tnt_step_into(&value, &step, &(const uint8_t *){NULL}))
            return 0;
    }
    kvg_tnt_push_value(L, &value);
    return 1;
}

/* The metatable is hidden, so these two are only ever called on a tuple. */
static int index_tuple(lua_State *L)
{
    tuple *t = lua_touserdata(L, 1);
    if (lua_type(L, 2) == LUA_TNUMBER)
        return push_field(L, t, lua_tonumber(L, 2));
    lua_getfenv(L, 1);
    lua_pushvalue(L, 2);
    lua_rawget(L, -2);
    if (!lua_isnil(L, -1))
        return push_field(L, t, lua_tonumber(L, -1));
    lua_pushvalue(L, 2);
    lua_rawget(L, lua_upvalueindex(1));
    return lua_isnil(L, -1) && lua_type(L, 2) == LUA_TSTRING ? push_at_path(L, t, 3) : 1;
}

static int count_fields(lua_State *L)
{
    const tuple *t = lua_touserdata(L, 1);
    lua_pushnumber(L, t->field_count);
    return 1;
}

void kvg_tnt_set_tuple_metamethods(lua_State *L)
{
    lua_pushvalue(L, -2);
    lua_pushcclosure(L, index_tuple, 1);
    lua_setfield(L, -2, "__index");
    lua_pushcfunction(L, count_fields);
    lua_setfield(L, -2, "__len");
}

/* new_tuple(array, names) */
static int new_tuple(lua_State *L)
{
    kvg_tnt_fiber_enter(L);
    luaL_checktype(L, 2, LUA_TTABLE);
    const kvg_bytes bytes = kvg_tnt_encode(L, 1);
    kvg_error err;
    if (!kvg_tnt_is_array(bytes)) {
        kvg_tnt_fail(&err, TUPLE_NOT_ARRAY);
        return kvg_tnt_raise(L, &err);
    }
    kvg_tnt_push_tuple(L, bytes, 2);
    return 1;
}

/* tuple_names(value) -> its table of names, if it is a tuple */
static int tuple_names(lua_State *L)
{
    kvg_bytes bytes;
    if (!kvg_tnt_test_tuple(L, 1, &bytes))
        return 0;
    lua_getfenv(L, 1);
    return 1;
}

/* update_tuple(tuple, operations, lenient) -> a new tuple */
static int update_tuple(lua_State *L)
{
    const kvg_tnt_context *context = &kvg_tnt_fiber_enter(L)->context;
    kvg_bytes bytes;
    if (!kvg_tnt_test_tuple(L, 1, &bytes))
        return luaL_typerror(L, 1, "tuple");
    kvg_tnt_update update = {.operations = kvg_tnt_encode(L, 2),
                             .index_base = 1,
                             .max_tuple_bytes = KVG_TNT_MAX_TUPLE_BYTES,
                             .lenient = lua_toboolean(L, 3)};
    lua_getfenv(L, 1);
    const int names = lua_gettop(L);
    lua_rawgeti(L, names, 0);
    const kvg_collection_info *info =
        lua_isnil(L, -1) || context->session == NULL
            ? NULL
            : kvg_catalog_find_number(context->session, (uint32_t)lua_tonumber(L, -1));
    update.space = info != NULL ? kvg_tnt_space_of(info->schema) : NULL;
    kvg_error err;
    if (!kvg_tnt_apply(&update, bytes, context->arena, &bytes, &err))
        return kvg_tnt_raise(L, &err);
    kvg_tnt_push_tuple(L, bytes, names);
    return 1;
}

const luaL_Reg kvg_tnt_tuple_functions[] = {
    {"new_tuple", new_tuple},
    {"tuple_names", tuple_names},
    {"update_tuple", update_tuple},
    {NULL, NULL},
};
