/* connection.h: one client of the Tarantool listener, on its worker's loop.
 *
 * Requests start in the order that they came. Statements are answered at once, in batches. A call
 * goes to Lua's thread and is answered when it ends; the statements behind it wait only until it
 * first yields, as they would in Tarantool. */
#pragma once

#include "gateway/engine/protocol.h"
#include "protocols/tarantool/lua/lua.h"

/* A connection that has this many unanswered is not read until one ends. */
enum { KVG_TNT_MAX_CALLS_IN_FLIGHT = 768 };

/* Takes `fd`. `box` and `lua` outlive the connection. */
void kvg_tnt_connection_open(int fd, kvg_origin origin, kvg_tnt_box *box, kvg_tnt_lua *lua);
