/* integer.h: integers beyond 64 bits, as Riak's counters and index terms are. They are kept as
 * decimal text in one form: an optional minus sign, and digits with no leading zero. */
#pragma once

#include "gateway/base/buffer.h"

enum { KVG_RIAK_MAX_DIGITS = 10000 };

/* Reads an optional sign and digits. Fails with KVG_INVALID or KVG_TOO_LARGE. */
bool kvg_riak_integer_read(kvg_bytes text, kvg_arena *arena, kvg_bytes *out, kvg_error *err);
bool kvg_riak_integer_negate(kvg_bytes value, kvg_arena *arena, kvg_bytes *out, kvg_error *err);
/* Fails with KVG_TOO_LARGE past KVG_RIAK_MAX_DIGITS. */
bool kvg_riak_integer_add(kvg_bytes a, kvg_bytes b, kvg_arena *arena, kvg_bytes *out,
                          kvg_error *err);

/* Negative, zero or positive, as `a` is below, at or above `b`. */
int kvg_riak_integer_compare(kvg_bytes a, kvg_bytes b);

bool kvg_riak_integer_of(int64_t number, kvg_arena *arena, kvg_bytes *out, kvg_error *err);
/* False if it does not fit. */
bool kvg_riak_integer_narrow(kvg_bytes value, int64_t *out);

/* In the manner of gateway/ir/key.h: the count of digits, signed, and then the digits, inverted for
 * a negative number. Reading appends the integer to `out`, and is false if `in` holds none. */
void kvg_riak_integer_put_key(kvg_buffer *out, kvg_bytes value);
bool kvg_riak_integer_read_key(kvg_bytes *in, kvg_buffer *out);
