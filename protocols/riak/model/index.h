/* index.h: secondary index entries, and the terms that they are stored as.
 *
 * All of a bucket's indexes share one index of the engine. A term there is the index's name and
 * then the entry's value, each encoded to sort: names and `_bin` values as kvg_key_put_bytes does,
 * `_int` values as kvg_riak_integer_put_key does. */
#pragma once

#include "gateway/ir/model.h"

enum { KVG_RIAK_INDEX = KVG_FIRST_INDEX };

/* Gives every record the terms of all its siblings. */
extern const kvg_model kvg_riak_model;

typedef struct {
    kvg_bytes name; /* In lower case. */
    kvg_bytes value;
} kvg_riak_entry;

/* Names ignore the case of letters, so this puts one in lower case. */
bool kvg_riak_index_name(kvg_bytes given, kvg_arena *arena, kvg_bytes *out, kvg_error *err);
bool kvg_riak_index_is_integer(kvg_bytes name);

/* Checks that the name ends in `_bin` or `_int`, and puts an integer in its one form. Fails with
 * KVG_INVALID, in Riak's words, or KVG_TOO_LARGE. */
bool kvg_riak_entry_check(kvg_riak_entry *entry, kvg_arena *arena, kvg_error *err);

/* Checks and sorts `entries`, and makes a content's `indexes` of them, without repeats. */
bool kvg_riak_index_pack(kvg_riak_entry *entries, size_t count, kvg_arena *arena, kvg_bytes *out,
                         kvg_error *err);

/* The positions of the entries from `first` to `last`, both included. They must be checked, and of
 * one index. */
bool kvg_riak_index_range(kvg_riak_entry first, kvg_riak_entry last, kvg_arena *arena,
                          kvg_range *out, kvg_error *err);

/* The value of the entry at a position in the index `name`. */
bool kvg_riak_index_value(kvg_bytes name, kvg_bytes position, kvg_arena *arena, kvg_bytes *out,
                          kvg_error *err);
