/* native_state.h: a data type's state as a real Riak stores it, which a plain get returns.
 *
 *   value   = 69 | 2 | size (4 bytes) | module's name | tag | version | Erlang term
 *           | 69 | 1 | two halves                          a counter from before data types
 *
 *   counter = [{Actor, Up, Down} ...]      gset = [Member ...]
 *   set     = {Clock, Member -> Dots, _}   hll  = {hyper, Precision, {_, registers}}
 *   map     = {Clock, {Name, Module} -> {Dot -> field, tombstone}, _}
 *   field   = set | map | {Clock, [{Actor, {Counter, Up, Down}} ...]}      a counter
 *           | {Clock, Dots, _}    a flag | {Value, Time}                   a register
 *
 * An arrow is a `dict` or a list of pairs. The last part of a set or map holds removals that wait
 * for writes which it has not seen. A read of every replica has seen them all. */
#pragma once

#include "protocols/riak/model/edit.h"

/* For one that a client stores, which may be made to take long to merge. */
enum { KVG_RIAK_MAX_GIVEN_STATE_BYTES = 256 * 1024 };

/* Gives a content that holds such a state the same state in our own form, dots and all. Leaves any
 * other alone. It may unpack to `most_bytes`. Fails with KVG_INVALID or KVG_TOO_LARGE. */
bool kvg_riak_content_adopt(kvg_riak_content *content, size_t most_bytes, kvg_arena *arena,
                            kvg_error *err);

/* The same for each sibling of what an upstream has sent. */
bool kvg_riak_object_adopt(kvg_riak_object *object, kvg_arena *arena, kvg_error *err);

/* A HyperLogLog as such a value. */
bool kvg_riak_hll_to_native(const kvg_riak_node *hll, kvg_arena *arena, kvg_bytes *out,
                            kvg_error *err);
