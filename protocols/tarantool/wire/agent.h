/* agent.h: asking a real server by its store, and the agent that a migration keeps in its Lua.
 *
 * tarantool_agent.lua has the verbs. It is sent when the server is found to lack it. */
#pragma once

#include "gateway/ir/upstream.h"
#include "protocols/tarantool/wire/client.h"

/* Both park. A failure of the server's own is KVG_PROTOCOL. */

/* `request` changes nothing, or may be done twice. The reply lives in `arena`, and may be an error.
 */
bool kvg_tnt_ask(kvg_store *store, const kvg_buffer *request, kvg_arena *arena,
                 kvg_tnt_packet *reply, kvg_error *err);

/* `argument` is one value, or empty. *result is the one value that the verb returns. */
bool kvg_tnt_ask_agent(kvg_store *store, const char *verb, const kvg_buffer *argument,
                       kvg_arena *arena, kvg_bytes *result, kvg_error *err);
