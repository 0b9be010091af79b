/* lua_string.c: Lua's `string`, with patterns and `rep` that the time cap can stop. */
#include "protocols/aerospike/udf/pattern.h"
#include "protocols/aerospike/udf/sandbox.h"

#define NOWHERE SIZE_MAX

/* The offset that the optional position at `argument` names. It may lie past the end. */
static size_t start_offset(lua_State *L, int argument, size_t size)
{
    const lua_Integer position = luaL_optinteger(L, argument, 1);
    if (position > 0)
        return (size_t)position - 1;
    return position == 0 || position < -(lua_Integer)size ? 0 : size + (size_t)position;
}

static bool search(lua_State *L, kvg_as_matcher *m, bool plain)
{
    const kvg_bytes subject = kvg_as_lua_check_string(L, 1),
                    pattern = kvg_as_lua_check_string(L, 2);
    const size_t from = start_offset(L, 3, subject.size);
    kvg_as_matcher_init(m, L, subject, pattern, true);
    if (from > subject.size)
        return false;
    if (!plain)
        return kvg_as_matcher_search(m, from, NOWHERE);
    const uint8_t *found =
        memmem(subject.data + from, subject.size - from, pattern.data, pattern.size);
    if (found == NULL)
        return false;
    m->start = (size_t)(found - subject.data);
    m->end = m->start + pattern.size;
    m->capture_count = 0;
    return true;
}

static bool has_no_magic(kvg_bytes pattern)
{
    for (size_t i = 0; i < pattern.size; i++)
        if (pattern.data[i] != 0 && strchr("$%(*+-.?[^", pattern.data[i]) != NULL)
            return false;
    return true;
}

static int find(lua_State *L)
{
    kvg_as_matcher m;
    if (!search(L, &m, lua_toboolean(L, 4) || has_no_magic(kvg_as_lua_check_string(L, 2)))) {
        lua_pushnil(L);
        return 1;
    }
    lua_pushinteger(L, (lua_Integer)m.start + 1);
    lua_pushinteger(L, (lua_Integer)m.end);
    return 2 + (m.capture_count > 0 ? kvg_as_matcher_push_all(&m) : 0);
}

static int match(lua_State *L)
{
    kvg_as_matcher m;
    if (search(L, &m, false))
        return kvg_as_matcher_push_all(&m);
    lua_pushnil(L);
    return 1;
}

typedef struct {
    kvg_as_matcher matcher;
    size_t from, last_end;
} iteration;

/* Upvalues: the subject and the pattern, which the third, an iteration, borrows. */
static int next_match(lua_State *L)
{
    iteration *it = lua_touserdata(L, lua_upvalueindex(3));
    if (!kvg_as_matcher_search(&it->matcher, it->from, it->last_end))
        return 0;
    it->from = it->last_end = it->matcher.end;
    return kvg_as_matcher_push_all(&it->matcher);
}

static int gmatch(lua_State *L)
{
    const kvg_bytes subject = kvg_as_lua_check_string(L, 1),
                    pattern = kvg_as_lua_check_string(L, 2);
    const size_t from = start_offset(L, 3, subject.size);
    lua_settop(L, 2);
    iteration *it = lua_newuserdatauv(L, sizeof *it, 0);
    kvg_as_matcher_init(&it->matcher, L, subject, pattern, false);
    it->from = from;
    it->last_end = NOWHERE;
    lua_pushcclosure(L, next_match, 3);
    return 1;
}

static void add_subject(luaL_Buffer *out, const kvg_as_matcher *m, size_t start, size_t end)
{
    luaL_addlstring(out, (const char *)m->subject.data + start, end - start);
}

static void add_template(luaL_Buffer *out, const kvg_as_matcher *m, kvg_bytes template)
{
    kvg_as_vm_spend(m->vm, template.size);
    for (size_t i = 0; i < template.size; i++) {
        const bool escapes = template.data[i] == '%';
        const char byte = (char)template.data[i += escapes]; /* Lua ends a string with a NUL. */
        if (!escapes || byte == '%') {
            luaL_addchar(out, byte);
        } else if (byte == '0') {
            add_subject(out, m, m->start, m->end);
        } else if (byte >= '1' && byte <= '9') {
            kvg_as_matcher_push(m, byte - '1');
            luaL_addvalue(out);
        } else {
            kvg_as_lua_raise(m->lua, "invalid use of '%%' in replacement string");
        }
    }
}

/* Asks the table or function that is argument 3. */
static void add_computed(luaL_Buffer *out, const kvg_as_matcher *m)
{
    lua_State *L = m->lua;
    if (lua_istable(L, 3)) {
        kvg_as_matcher_push(m, 0);
        lua_gettable(L, 3);
    } else {
        lua_pushvalue(L, 3);
        lua_call(L, kvg_as_matcher_push_all(m), 1);
    }
    if (lua_isstring(L, -1)) {
        luaL_addvalue(out);
    } else if (lua_toboolean(L, -1)) {
        kvg_as_lua_raise(L, "invalid replacement value (a %s)", luaL_typename(L, -1));
    } else {
        lua_pop(L, 1);
        add_subject(out, m, m->start, m->end);
    }
}

static int gsub(lua_State *L)
{
    kvg_as_matcher m;
    kvg_as_matcher_init(&m, L, kvg_as_lua_check_string(L, 1), kvg_as_lua_check_string(L, 2), true);
    const bool computed = lua_istable(L, 3) || lua_isfunction(L, 3);
    const kvg_bytes template = computed ? (kvg_bytes){0} : kvg_as_lua_check_string(L, 3);
    const lua_Integer wanted = luaL_optinteger(L, 4, LUA_MAXINTEGER);
    const lua_Integer most = m.anchored ? KVG_MIN(wanted, 1) : wanted;

    luaL_Buffer out;
    luaL_buffinit(L, &out);
    lua_Integer count = 0;
    size_t copied = 0;
    for (; count < most && kvg_as_matcher_search(&m, copied, count > 0 ? copied : NOWHERE);
         count++) {
        add_subject(&out, &m, copied, m.start);
        if (computed)
            add_computed(&out, &m);
        else
            add_template(&out, &m, template);
        copied = m.end;
    }
    add_subject(&out, &m, copied, m.subject.size);
    luaL_pushresult(&out);
    lua_pushinteger(L, count);
    return 2;
}

/* The memory cap bounds every repetition but that of nothing. Upvalue 1: the real function. */
static int rep(lua_State *L)
{
    size_t separator_bytes;
    luaL_optlstring(L, 3, "", &separator_bytes);
    if (kvg_as_lua_check_string(L, 1).size + separator_bytes > 0)
        return lua_tocfunction(L, lua_upvalueindex(1))(L);
    luaL_checkinteger(L, 2);
    lua_pushliteral(L, "");
    return 1;
}

int kvg_as_lua_open_string(lua_State *L)
{
    static const luaL_Reg FUNCTIONS[] = {
        {"find", find}, {"match", match}, {"gmatch", gmatch}, {"gsub", gsub}, {0},
    };
    luaopen_string(L);
    luaL_setfuncs(L, FUNCTIONS, 0);
    lua_getfield(L, -1, "rep");
    lua_pushcclosure(L, rep, 1);
    lua_setfield(L, -2, "rep");
    lua_pushnil(L);
    lua_setfield(L, -2, "dump");
    return 1;
}
