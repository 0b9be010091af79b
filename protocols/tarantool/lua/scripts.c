/* The scripts under script/ are compiled into the program. box_realms.lua runs first, and loads the
 * others. */
#include <luajit-2.1/lualib.h>
#include <unistd.h>

#include "protocols/tarantool/lua/core.h"
#include "protocols/tarantool/lua/tuple.h"

static const uint8_t BOX_REALMS[] = {
#include <embedded/box_realms.lua.h>
};
static const uint8_t BOX_KERNEL[] = {
#include <embedded/box_kernel.lua.h>
};
static const uint8_t BOX_TUPLE[] = {
#include <embedded/box_tuple.lua.h>
};
static const uint8_t BOX_VIEW[] = {
#include <embedded/box_view.lua.h>
};
static const uint8_t BOX_SANDBOX[] = {
#include <embedded/box_sandbox.lua.h>
};
static const uint8_t BOX_MAIN[] = {
#include <embedded/box_main.lua.h>
};
static const uint8_t BOX_CONFIG[] = {
#include <embedded/box_config.lua.h>
};
static const uint8_t BOX_SPACE[] = {
#include <embedded/box_space.lua.h>
};
static const uint8_t BOX_SCHEMA[] = {
#include <embedded/box_schema.lua.h>
};
static const uint8_t BOX_INDEX[] = {
#include <embedded/box_index.lua.h>
};
static const uint8_t BOX_SEQUENCE[] = {
#include <embedded/box_sequence.lua.h>
};
static const uint8_t BOX_ACCESS[] = {
#include <embedded/box_access.lua.h>
};
static const uint8_t BOX_FUNCTION[] = {
#include <embedded/box_function.lua.h>
};
static const uint8_t MODULE_FIBER[] = {
#include <embedded/module_fiber.lua.h>
};
static const uint8_t MODULE_FUN[] = {
#include <embedded/module_fun.lua.h>
};
static const uint8_t MODULE_JSON[] = {
#include <embedded/module_json.lua.h>
};
static const uint8_t MODULE_BASICS[] = {
#include <embedded/module_basics.lua.h>
};
static const uint8_t MODULE_DIGEST[] = {
#include <embedded/module_digest.lua.h>
};
static const uint8_t MODULE_STRING[] = {
#include <embedded/module_string.lua.h>
};
static const uint8_t MODULE_PATTERN[] = {
#include <embedded/module_pattern.lua.h>
};

static const struct {
    const char *name;
    const uint8_t *text;
    size_t size;
} SCRIPTS[] = {
    {"box_kernel", BOX_KERNEL, sizeof BOX_KERNEL},
    {"box_tuple", BOX_TUPLE, sizeof BOX_TUPLE},
    {"box_view", BOX_VIEW, sizeof BOX_VIEW},
    {"box_sandbox", BOX_SANDBOX, sizeof BOX_SANDBOX},
    {"box_main", BOX_MAIN, sizeof BOX_MAIN},
    {"box_config", BOX_CONFIG, sizeof BOX_CONFIG},
    {"box_space", BOX_SPACE, sizeof BOX_SPACE},
    {"box_schema", BOX_SCHEMA, sizeof BOX_SCHEMA},
    {"box_index", BOX_INDEX, sizeof BOX_INDEX},
    {"box_sequence", BOX_SEQUENCE, sizeof BOX_SEQUENCE},
    {"box_access", BOX_ACCESS, sizeof BOX_ACCESS},
    {"box_function", BOX_FUNCTION, sizeof BOX_FUNCTION},
    {"module_fiber", MODULE_FIBER, sizeof MODULE_FIBER},
    {"module_fun", MODULE_FUN, sizeof MODULE_FUN},
    {"module_json", MODULE_JSON, sizeof MODULE_JSON},
    {"module_basics", MODULE_BASICS, sizeof MODULE_BASICS},
    {"module_digest", MODULE_DIGEST, sizeof MODULE_DIGEST},
    {"module_string", MODULE_STRING, sizeof MODULE_STRING},
    {"module_pattern", MODULE_PATTERN, sizeof MODULE_PATTERN},
};

static const struct {
    const char *name;
    const char *format;
    int code;
} ERRORS[] = {
#define ERROR_ENTRY(name, code, format) {#name, format, code},
    KVG_TNT_ERRORS(ERROR_ENTRY)};

static const char *const EXPORT_NAMES[KVG_TNT_EXPORTS] = {
    [KVG_TNT_EXPORT_NULL] = "null",
    [KVG_TNT_EXPORT_NEW_INTEGER] = "new_integer",
    [KVG_TNT_EXPORT_SERIALIZE] = "serialize",
    [KVG_TNT_EXPORT_NEW_ERROR] = "new_error",
    [KVG_TNT_EXPORT_DESCRIBE_ERROR] = "describe_error",
    [KVG_TNT_EXPORT_FIND_PROCEDURE] = "find_procedure",
    [KVG_TNT_EXPORT_COMPILE] = "compile",
    [KVG_TNT_EXPORT_RUN_INIT] = "run_init",
    [KVG_TNT_EXPORT_REFRESH_SPACES] = "refresh_spaces",
    [KVG_TNT_EXPORT_SESSIONS] = "sessions",
    [KVG_TNT_EXPORT_STRING_METHODS] = "string_methods",
    [KVG_TNT_EXPORT_BOUNDED_STRING_METHODS] = "bounded_string_methods",
    [KVG_TNT_EXPORT_RAISED] = "raised",
};

static void set_text(lua_State *L, const char *name, const char *text)
{
    lua_pushstring(L, text);
    lua_setfield(L, -2, name);
}

static void set_number(lua_State *L, const char *name, lua_Number number)
{
    lua_pushnumber(L, number);
    lua_setfield(L, -2, name);
}

static void add_tables(lua_State *L)
{
    lua_newtable(L);
    for (size_t i = 0; i < KVG_COUNT(SCRIPTS); i++) {
        kvg_tnt_push_bytes(L, kvg_bytes_of(SCRIPTS[i].text, SCRIPTS[i].size));
        lua_setfield(L, -2, SCRIPTS[i].name);
    }
    lua_setfield(L, -2, "scripts");

    lua_newtable(L);
    for (size_t i = 0; i < KVG_COUNT(ERRORS); i++) {
        lua_newtable(L);
        set_number(L, "code", ERRORS[i].code);
        set_text(L, "format", ERRORS[i].format);
        lua_setfield(L, -2, ERRORS[i].name);
    }
    lua_setfield(L, -2, "errors");
}

/* Pops the table on top into the one at `core`, and returns a reference to it. */
static int share_table(lua_State *L, int core, const char *name)
{
    lua_pushvalue(L, -1);
    lua_setfield(L, core, name);
    return luaL_ref(L, LUA_REGISTRYINDEX);
}

static void push_core(lua_State *L, kvg_tnt_lua *lua)
{
    const luaL_Reg *const groups[] = {
        kvg_tnt_fiber_functions,  kvg_tnt_value_functions, kvg_tnt_tuple_functions,
        kvg_tnt_data_functions,   kvg_tnt_user_functions,  kvg_tnt_schema_functions,
        kvg_tnt_system_functions,
    };
    lua_newtable(L);
    const int core = lua_gettop(L);
    for (size_t i = 0; i < KVG_COUNT(groups); i++)
        luaL_register(L, NULL, groups[i]);
    add_tables(L);
    set_text(L, "version", KVG_TNT_VERSION);
    set_text(L, "uuid", lua->box->uuid);
    set_text(L, "address", lua->address);
    set_text(L, "prefix", KVG_TNT_PREFIX);
    set_text(L, "code_name", KVG_TNT_CODE);
    set_number(L, "pid", getpid());
    set_number(L, "READ", KVG_RIGHT_READ);
    set_number(L, "WRITE", KVG_RIGHT_WRITE);
    set_number(L, "EXECUTE", KVG_RIGHT_EXECUTE);
    set_number(L, "ADMIN", KVG_RIGHT_ADMIN);
    set_number(L, "DEFINE", KVG_RIGHT_DEFINE);
    set_number(L, "FIRST_USER_SPACE", KVG_TNT_FIRST_USER_SPACE);

    lua_newtable(L);
    lua->extension_metatable = share_table(L, core, "extension_metatable");
    lua_newtable(L);
    lua_newtable(L);
    kvg_tnt_set_tuple_metamethods(L);
    lua->tuple_metatable = share_table(L, core, "tuple_metatable");
    lua_setfield(L, core, "tuple_methods");
}

/* export(table): the scripts may call it more than once, as their parts become ready. */
static int export(lua_State *L)
{
    int *exports = kvg_tnt_lua_of(L)->exports;
    for (size_t i = 0; i < KVG_TNT_EXPORTS; i++) {
        lua_getfield(L, 1, EXPORT_NAMES[i]);
        if (lua_isnil(L, -1))
            lua_pop(L, 1);
        else
            exports[i] = luaL_ref(L, LUA_REGISTRYINDEX);
    }
    return 0;
}

void kvg_tnt_load_scripts(lua_State *L)
{
    luaL_openlibs(L);
    if (luaL_loadbuffer(L, (const char *)BOX_REALMS, sizeof BOX_REALMS, "@builtin/box_realms.lua"))
        lua_error(L);
    push_core(L, kvg_tnt_lua_of(L));
    lua_pushcfunction(L, export);
    lua_setfield(L, -2, "export");
    lua_call(L, 1, 0);
}
