/* lua.h: Tarantool's Lua: one LuaJIT state, on a loop of its own.
 *
 * The operator's script is trusted. Code that a client sends has its own globals and its own copy
 * of every library (script/box_realms.lua), is interpreted, and runs under the caps below. */
#pragma once

#include "gateway/base/setting.h"
#include "protocols/tarantool/box/box.h"

typedef struct kvg_tnt_lua kvg_tnt_lua;

typedef struct {
    kvg_path init; /* Empty for none. */
    /* How long a client's code may run: in all for a request, between yields for a fiber. */
    uint64_t eval_timeout_us;
    uint64_t eval_memory_bytes; /* How far either may grow Lua's heap. */
} kvg_tnt_lua_settings;

/* Compiles the file, and runs nothing. */
bool kvg_tnt_lua_check_syntax(const char *path, kvg_error *err);

/* These block. Opening opens the box and runs the init script to its end; *out must be closed even
 * if that fails. All the arguments are borrowed. `address` is what box.info.listen reports. */
bool kvg_tnt_lua_open(kvg_tnt_box *box, kvg_loop *loop, const kvg_tnt_lua_settings *settings,
                      const char *address, kvg_tnt_lua **out, kvg_error *err);
void kvg_tnt_lua_close(kvg_tnt_lua *lua); /* Ends every fiber. Accepts NULL. */
/* Ends every fiber that is still running `grace_us` from now. Call it once. */
void kvg_tnt_lua_interrupt(kvg_tnt_lua *lua, uint64_t grace_us);

/* Each is called once, in this order, on the loop that made the call and outside any fiber. */
typedef struct {
    void (*started)(void *owner); /* It has yielded or ended. */
    /* `reply` is a whole packet, which must wait for `hold`. */
    void (*ended)(void *owner, const kvg_buffer *reply, kvg_hold hold);
} kvg_tnt_caller;

/* Checks the user's right to a CALL, CALL_16 or EVAL, and sends a copy of it off. *session names
 * the connection's box.session, and is given a value if it is 0. */
bool kvg_tnt_lua_call(kvg_tnt_lua *lua, const kvg_tnt_context *context, uint64_t *session,
                      const kvg_tnt_request *request, const kvg_tnt_caller *caller, void *owner,
                      kvg_error *err);
void kvg_tnt_lua_end_session(kvg_tnt_lua *lua, uint64_t session);
