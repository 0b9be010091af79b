/* hll.h: HyperLogLog sketches, which estimate how many distinct members were added.
 *
 *   hash    = the first 8 bytes of the member's SHA-1, so it lands where it does in Riak:
 *             | register: `precision` bits | the register keeps the place of the first 1 here |
 *   stored  = precision, then a byte for each register
 *           | precision, then (register in 2 bytes, its value) for those in use, if that is shorter
 *
 * A power of two is no multiple of three, so the size tells the forms apart. */
#pragma once

#include "gateway/base/buffer.h"

enum { KVG_RIAK_LEAST_PRECISION = 4, KVG_RIAK_USUAL_PRECISION = 14, KVG_RIAK_MOST_PRECISION = 16 };

typedef struct {
    unsigned precision;
    uint8_t *registers;
} kvg_riak_sketch;

/* Whether these bytes are a stored sketch. The calls below trust that they are. */
bool kvg_riak_sketch_is_valid(kvg_bytes stored);

static inline unsigned kvg_riak_sketch_precision(kvg_bytes stored)
{
    return stored.data[0];
}

bool kvg_riak_sketch_open(unsigned precision, kvg_arena *arena, kvg_riak_sketch *out,
                          kvg_error *err);
void kvg_riak_sketch_add(kvg_riak_sketch *sketch, kvg_bytes member);
/* The highest that a register can hold. */
unsigned kvg_riak_sketch_highest(unsigned precision);
/* Adds the members of a stored sketch, whose precision is no lower. */
void kvg_riak_sketch_absorb(kvg_riak_sketch *sketch, kvg_bytes stored);
bool kvg_riak_sketch_store(const kvg_riak_sketch *sketch, kvg_arena *arena, kvg_bytes *out,
                           kvg_error *err);
/* Its standard error is 1.04 over the square root of the count of registers. */
uint64_t kvg_riak_sketch_estimate(const kvg_riak_sketch *sketch);
