/* tuple.h: Lua's tuple objects: a copy of the MessagePack, decoded a field at a time. */
#pragma once

#include "protocols/tarantool/lua/fiber.h"

/* `names` is the absolute stack index of a table from field names to numbers, whose [0] is the
 * space's id. */
void kvg_tnt_push_tuple(lua_State *L, kvg_bytes bytes, int names);
/* *out lasts as long as the object. */
bool kvg_tnt_test_tuple(lua_State *L, int at, kvg_bytes *out);

/* Sets __index and __len in the metatable on top of the stack. The table below it is where the
 * scripts put the methods. */
void kvg_tnt_set_tuple_metamethods(lua_State *L);

extern const luaL_Reg kvg_tnt_tuple_functions[];
