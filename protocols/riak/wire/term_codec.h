/* term_codec.h: terms as JSON, and in Erlang's external format. */
#pragma once

#include "protocols/riak/model/term.h"

/* *out lives in `arena`. Both fail with KVG_INVALID, or KVG_TOO_LARGE past
 * KVG_RIAK_MAX_TERM_DEPTH; the second also with KVG_UNSUPPORTED, for a fun and the like. */
bool kvg_riak_term_from_json(kvg_bytes text, kvg_arena *arena, kvg_riak_term *out, kvg_error *err);
bool kvg_riak_term_from_erlang(kvg_bytes encoded, kvg_arena *arena, kvg_riak_term *out,
                               kvg_error *err);

/* For what Riak itself has encoded, which nests deeper and may be compressed, to at most
 * `most_bytes`. The tail of an improper list reads as its last item. */
bool kvg_riak_term_from_native(kvg_bytes encoded, size_t most_bytes, kvg_arena *arena,
                               kvg_riak_term *out, kvg_error *err);
/* Undoes deflate, with zlib's header or without. Fails with KVG_INVALID. */
bool kvg_riak_inflate(kvg_bytes packed, bool has_header, size_t most_bytes, kvg_arena *arena,
                      kvg_bytes *out, kvg_error *err);

/* As in Riak, a list of nothing but pairs is an object. A tuple that names an object is a list. */
void kvg_riak_term_to_json(kvg_buffer *out, kvg_riak_term term);
void kvg_riak_term_to_erlang(kvg_buffer *out, kvg_riak_term term);
