/* forward.h: a replica passes writes on to its primary, as the client's own user.
 *
 * A client learns of a new primary only at its next tend, and does not retry writes. It also sends
 * info commands, those that change things too, to any node. What has been passed on is marked, and
 * is not passed on again.
 *
 * These park, and their replies live in `arena`. They fail with KVG_UNAVAILABLE if the primary did
 * not get the request, and with KVG_OUTCOME_UNKNOWN if it may have. */
#pragma once

#include "protocols/aerospike/client.h"

#define KVG_AS_FORWARDED_ARGUMENT "forwarded"

/* For a request about one record, which may be a batch's row. `filter`, unless it is empty, is
 * added to it. The reply is one message. */
bool kvg_as_forward_message(kvg_as_client *client, const kvg_as_message *request, kvg_bytes filter,
                            kvg_arena *arena, kvg_bytes *reply, kvg_error *err);

/* For an info command that has arguments. The reply is its answer alone. */
bool kvg_as_forward_info(kvg_as_client *client, kvg_bytes line, kvg_arena *arena, kvg_bytes *reply,
                         kvg_error *err);
