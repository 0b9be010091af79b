/* core.h: the C functions that the scripts are given, as the table `core`.
 *
 * No application sees that table. The functions trust the scripts for the types of arguments, and
 * leave rights to the engine unless they say otherwise. */
#pragma once

#include "protocols/tarantool/lua/value.h"

extern const luaL_Reg kvg_tnt_data_functions[];   /* Statements and transactions. */
extern const luaL_Reg kvg_tnt_schema_functions[]; /* Spaces, and the protocol's own records. */
extern const luaL_Reg kvg_tnt_user_functions[];   /* Users and rights. */
extern const luaL_Reg kvg_tnt_system_functions[]; /* Clocks, the log, hashes. */

/* The name, which no space can have, on which KVG_RIGHT_ADMIN is the right to send code. */
#define KVG_TNT_CODE KVG_TNT_PREFIX "\x01"

static inline uint32_t kvg_tnt_check_u32(lua_State *L, int at)
{
    const lua_Number number = luaL_checknumber(L, at);
    return number >= 0 && number < UINT32_MAX ? (uint32_t)number : UINT32_MAX;
}

/* Raises an error inside a transaction, which could not undo `what`. */
void kvg_tnt_require_no_transaction(lua_State *L, const kvg_tnt_fiber *fiber, const char *what);

/* Calls the function below `count` arguments as the user, or as a trusted session for "admin", and
 * leaves its results. It checks no right. */
void kvg_tnt_call_as(lua_State *L, kvg_bytes user, int count);

/* Opens the core and runs the scripts, which fills lua->exports. */
void kvg_tnt_load_scripts(lua_State *L);
