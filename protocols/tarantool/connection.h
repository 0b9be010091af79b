/* connection.h: a client's connection from its greeting to its end: framing, batches of statements,
 * and dealing the other requests out to client.h and stream.h. */
#pragma once

#include "gateway/engine/protocol.h"
#include "protocols/tarantool/lua/lua.h"

/* Takes `fd`, on a worker's loop. `box` and `lua` outlive the connection. If `identity` is given,
 * which stays the caller's, the client starts as its user. */
void kvg_tnt_connection_open(int fd, kvg_origin origin, kvg_session *identity, kvg_tnt_box *box,
                             kvg_tnt_lua *lua);
