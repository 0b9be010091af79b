/* value.h: Lua values to and from MessagePack. These raise Lua errors, and need a running fiber.
 *
 *   nil                        box.NULL
 *   integers from 10^14 up     64-bit cdata
 *   decimals, datetimes, intervals and errors    objects that the scripts make
 *   binaries, uuids and other extensions         raw objects, which encode as they came
 *   whole floats               encode as integers */
#pragma once

#include "protocols/tarantool/lua/fiber.h"

enum { KVG_TNT_MAX_LUA_DEPTH = 128 };

/* Raises `err` as a box.error. */
int kvg_tnt_raise(lua_State *L, const kvg_error *err);

static inline kvg_bytes kvg_tnt_check_bytes(lua_State *L, int at)
{
    size_t size;
    const char *text = luaL_checklstring(L, at, &size);
    return kvg_bytes_of(text, size);
}

static inline void kvg_tnt_push_bytes(lua_State *L, kvg_bytes bytes)
{
    lua_pushlstring(L, bytes.size > 0 ? (const char *)bytes.data : "", bytes.size);
}

/* The userdata at `at`, if its metatable is the one with that reference; else NULL. */
void *kvg_tnt_test_object(lua_State *L, int at, int metatable);

void kvg_tnt_push_integer(lua_State *L, uint64_t bits, bool negative);
/* Pushes the next value of `in`. */
void kvg_tnt_push_value(lua_State *L, kvg_bytes *in);

/* Appends the value at `at`. Its __serialize may run, and so any Lua. */
void kvg_tnt_put_value(lua_State *L, int at, kvg_buffer *out);
/* The same, into the running fiber's arena. */
kvg_bytes kvg_tnt_encode(lua_State *L, int at);

extern const luaL_Reg kvg_tnt_value_functions[];
