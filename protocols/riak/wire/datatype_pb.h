/* datatype_pb.h: data types in Protocol Buffers: the changes that clients send, and the values they
 * get. */
#pragma once

#include "protocols/riak/model/crdt.h"

/* The number by which a fetch's reply names a data type. */
unsigned kvg_riak_kind_to_pb(kvg_riak_kind kind);

/* Reads a DtOp, which says its own kind, and into which *out points. Fails with KVG_INVALID or
 * KVG_TOO_LARGE. */
bool kvg_riak_change_from_pb(kvg_bytes encoded, kvg_arena *arena, kvg_riak_change *out,
                             kvg_error *err);

/* Fails with KVG_TOO_LARGE beyond 64 bits, as does the next, which appends a DtOp as this field. */
bool kvg_riak_step_to_pb(kvg_bytes digits, int64_t *out, kvg_error *err);
bool kvg_riak_change_to_pb(const kvg_riak_change *change, unsigned field, kvg_buffer *out,
                           kvg_error *err);

/* Reads what kvg_riak_value_to_pb writes, into a node that is only fit to be shown. A HyperLogLog's
 * estimate becomes a counter. Fails with KVG_INVALID or KVG_TOO_LARGE. */
bool kvg_riak_value_from_pb(kvg_bytes encoded, kvg_riak_kind kind, unsigned offset,
                            kvg_arena *arena, kvg_riak_node *out, kvg_error *err);
/* The data type that a fetch's reply names. */
kvg_riak_kind kvg_riak_kind_from_pb(uint64_t number);

/* Appends the value as the fields of a DtValue, each numbered `offset` higher. Fails with
 * KVG_TOO_LARGE for a counter beyond 64 bits. */
bool kvg_riak_value_to_pb(const kvg_riak_node *node, unsigned offset, kvg_arena *arena,
                          kvg_buffer *out, kvg_error *err);
