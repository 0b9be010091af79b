/* stream.h: a connection's streams. Each runs its requests one after another, on a fiber and with a
 * session of its own, and lasts while it has requests or an open transaction. */
#pragma once

#include "protocols/tarantool/client.h"

enum { KVG_TNT_MAX_STREAMS = 16384 }; /* Of one connection. */

/* Copies the packet into its stream's queue, and counts it among the client's requests in flight.
 */
bool kvg_tnt_stream_submit(kvg_tnt_client *client, uint64_t stream_id, kvg_bytes packet,
                           kvg_error *err);
/* For a client that has gone: rolls back what its streams have left open, now or when they finish.
 */
void kvg_tnt_streams_abandon(kvg_tnt_client *client);
