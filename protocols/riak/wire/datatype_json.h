/* datatype_json.h: the JSON of data types: the changes that clients send, and the values they get.
 */
#pragma once

#include "protocols/riak/model/crdt.h"

/* Reads a request's body. *context is the base64 text that it has, or empty. Both outputs live in
 * `arena`. Fails with KVG_INVALID, in Riak's words, or KVG_TOO_LARGE. */
bool kvg_riak_change_from_json(kvg_bytes body, kvg_riak_kind kind, kvg_arena *arena,
                               kvg_riak_change *out, kvg_bytes *context, kvg_error *err);

bool kvg_riak_value_to_json(const kvg_riak_node *node, kvg_arena *arena, kvg_buffer *out,
                            kvg_error *err);
