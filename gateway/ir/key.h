/* key.h: encodings whose byte order is their values' order. None is a prefix of another of its
 * kind, so parts can be joined into a key, and a key of fewer parts is a prefix of the full ones.
 * These bytes are stored, so they never change. */
#pragma once

#include "gateway/base/buffer.h"
#include "gateway/ir/record.h"

enum { KVG_KEY_INTEGER_BYTES = 9 };

/* Integers from -2^63 to 2^64-1 share one order, in 1 to 9 bytes. The first is from 0x08 to 0xf7,
 * which leaves room on both sides for a model's own markers. */
size_t kvg_key_encode_uint(uint8_t out[KVG_KEY_INTEGER_BYTES], uint64_t value);
void kvg_key_put_uint(kvg_buffer *out, uint64_t value);
void kvg_key_put_int(kvg_buffer *out, int64_t value);
/* False, leaving `in` alone, unless it starts with such an integer from 0 up. */
bool kvg_key_read_uint(kvg_bytes *in, uint64_t *out);
/* Likewise for one below 0. */
bool kvg_key_read_negative(kvg_bytes *in, int64_t *out);

/* Any bytes: 00 becomes 00 ff, and 00 00 ends them. */
void kvg_key_put_bytes(kvg_buffer *out, kvg_bytes bytes);
/* Appends to `out` what kvg_key_put_bytes was given. False if `in` does not start with that. */
bool kvg_key_read_bytes(kvg_bytes *in, kvg_buffer *out);

/* Reverses the order of all that was appended since out->size was `start`. */
void kvg_key_descend(kvg_buffer *out, size_t start);

/* The least key above `key`. */
bool kvg_key_successor(kvg_bytes key, kvg_arena *arena, kvg_bytes *out, kvg_error *err);
/* The positions that start with `prefix`, which the range borrows. */
bool kvg_range_of_prefix(kvg_bytes prefix, kvg_arena *arena, kvg_range *out, kvg_error *err);
/* Where `range` lies among keys that have `prefix` before each of its positions. */
bool kvg_range_under(kvg_bytes prefix, const kvg_range *range, kvg_arena *arena, kvg_range *out,
                     kvg_error *err);
/* Narrows `range` to what a scan has yet to visit after `position`, which it copies. */
bool kvg_range_resume(kvg_range *range, bool reverse, kvg_bytes position, kvg_arena *arena,
                      kvg_error *err);
