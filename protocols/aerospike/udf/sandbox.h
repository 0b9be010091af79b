/* sandbox.h: the world that a UDF sees.
 *
 * Every call gets a new table of globals, and runs its module's compiled chunk in it afresh. A
 * library appears there on first use, as an empty table that reads through to the shared one. So a
 * call may change anything that it can reach, and the next call sees none of it, but for the state
 * of math.random.
 *
 * Nothing here reaches a file, a process, a socket, the debug library or a loader of code. All of
 * these raise Lua errors, so they are for the body of a kvg_as_vm_run. */
#pragma once

#include "protocols/aerospike/udf/library.h"
#include "protocols/aerospike/udf/vm.h"

/* Builds the shared libraries. Once for each state. */
int kvg_as_sandbox_build(lua_State *L);

/* Starts a call's world, and pushes its globals. `library` must outlive the run. */
void kvg_as_sandbox_enter(lua_State *L, const kvg_as_library *library);

/* Pushes the module's chunk, or raises its syntax error. */
void kvg_as_sandbox_compile(lua_State *L, const kvg_as_module *module);

/* Runs the module in the call's world, unless it has run there, and pushes what it returned. */
void kvg_as_sandbox_require(lua_State *L, const kvg_as_module *module);

/* ---- The libraries, each in a file of its own ---- */

/* These push a new library. Its function `__call`, if any, is what calling the library runs. */
int kvg_as_lua_open_list(lua_State *L);
int kvg_as_lua_open_map(lua_State *L);
int kvg_as_lua_open_bytes(lua_State *L);
int kvg_as_lua_open_geojson(lua_State *L);
int kvg_as_lua_open_record(lua_State *L);
int kvg_as_lua_open_aerospike(lua_State *L);

/* These push one of Lua's, in which the functions that could run without end account for their
 * time. */
int kvg_as_lua_open_string(lua_State *L);
int kvg_as_lua_open_table(lua_State *L);
