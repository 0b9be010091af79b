/* sketch.h: a HyperLogLog, in the bytes that clients see and pass between servers.
 *
 *   | 0 | index bits | minhash bits | cached count: 8 | 2^index_bits registers |
 *
 * A register is a 6-bit rank and then the minhash bits, packed as in bit_field.h. A member is
 * hashed as MessagePack, with the 128-bit MurmurHash3. The low bits of the hash's first half choose
 * the register, its high bits are the minhash, and the rank is one more than the second half's
 * trailing zeros. The cached count is never read, and is written as 0. */
#pragma once

#include "gateway/base/buffer.h"

typedef struct {
    unsigned index_bits, minhash_bits;
} kvg_as_sketch_shape;

typedef struct {
    kvg_as_sketch_shape shape;
    uint8_t *registers; /* Written to only if kvg_as_sketch_make made them. */
} kvg_as_sketch;

bool kvg_as_sketch_shape_is_valid(kvg_as_sketch_shape shape);

static inline bool kvg_as_sketch_shapes_equal(kvg_as_sketch_shape a, kvg_as_sketch_shape b)
{
    return a.index_bits == b.index_bits && a.minhash_bits == b.minhash_bits;
}

/* The finest shape that both can be brought to. */
kvg_as_sketch_shape kvg_as_sketch_shared_shape(kvg_as_sketch_shape a, kvg_as_sketch_shape b);

/* Borrows `bytes`. False if they are no sketch. */
bool kvg_as_sketch_open(kvg_bytes bytes, kvg_as_sketch *out);

/* Makes an empty one, as the value *value. */
bool kvg_as_sketch_make(kvg_as_sketch_shape shape, kvg_arena *arena, kvg_as_sketch *out,
                        kvg_bytes *value, kvg_error *err);

/* Whether the member would change the sketch, which it does if `adds`. */
bool kvg_as_sketch_offer(const kvg_as_sketch *sketch, kvg_bytes member, bool adds);

/* Adds all that `from` holds. The shape of `to` is the one that they share. */
void kvg_as_sketch_merge(const kvg_as_sketch *to, const kvg_as_sketch *from);

double kvg_as_sketch_count(const kvg_as_sketch *sketch);

/* The size of their intersection over that of their union; NaN if all are empty. They have one
 * shape, with minhash bits. */
double kvg_as_sketch_similarity(const kvg_as_sketch *sketches, size_t count);
