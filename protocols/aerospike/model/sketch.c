#include "protocols/aerospike/model/sketch.h"

#include <math.h>

#include "gateway/base/distinct.h"
#include "protocols/aerospike/model/bit_field.h"
#include "protocols/aerospike/model/value.h"

enum { HEAD_BYTES = 11, RANK_BITS = 6, RANKS = 1 << RANK_BITS };

/* ---- MurmurHash3, in its form for 64-bit machines, with the seed 0 ---- */

static uint64_t rotate(uint64_t word, unsigned by)
{
    return word << by | word >> (64 - by);
}

static uint64_t avalanche(uint64_t word)
{
    word = (word ^ word >> 33) * UINT64_C(0xff51afd7ed558ccd);
    word = (word ^ word >> 33) * UINT64_C(0xc4ceb9fe1a85ec53);
    return word ^ word >> 33;
}

static void hash_member(kvg_bytes member, uint64_t halves[2])
{
    const uint64_t c1 = UINT64_C(0x87c37b91114253d5), c2 = UINT64_C(0x4cf5ad432745937f);
    uint64_t a = 0, b = 0;
    for (kvg_bytes rest = member; rest.size > 0;) {
        uint8_t block[16] = {0};
        const size_t size = KVG_MIN(rest.size, sizeof block);
        kvg_bytes_copy(block, kvg_bytes_of(rest.data, size));
        rest = kvg_bytes_after(rest, size);
        a ^= rotate(kvg_load_le64(block) * c1, 31) * c2;
        if (size == sizeof block)
            a = (rotate(a, 27) + b) * 5 + 0x52dce729;
        b ^= rotate(kvg_load_le64(block + 8) * c2, 33) * c1;
        if (size == sizeof block)
            b = (rotate(b, 31) + a) * 5 + 0x38495ab5;
    }
    a ^= member.size;
    b ^= member.size;
    halves[0] = avalanche(a + b);
    halves[1] = avalanche(a + 2 * b);
    halves[0] += halves[1];
    halves[1] += halves[0];
}

/* ---- Registers ---- */

static size_t register_count(kvg_as_sketch_shape shape)
{
    return (size_t)1 << shape.index_bits;
}

static size_t size_of(kvg_as_sketch_shape shape)
{
    return HEAD_BYTES + register_count(shape) * (RANK_BITS + shape.minhash_bits) / 8;
}

static uint64_t register_at(const kvg_as_sketch *sketch, size_t index)
{
    const unsigned width = RANK_BITS + sketch->shape.minhash_bits;
    return kvg_as_bits_get(sketch->registers, index * width, width);
}

static bool raise_register(const kvg_as_sketch *sketch, size_t index, uint64_t value, bool writes)
{
    const unsigned width = RANK_BITS + sketch->shape.minhash_bits;
    index &= register_count(sketch->shape) - 1;
    const bool rises = value > register_at(sketch, index);
    if (rises && writes)
        kvg_as_bits_put(sketch->registers, index * width, width, value);
    return rises;
}

bool kvg_as_sketch_shape_is_valid(kvg_as_sketch_shape shape)
{
    return shape.index_bits >= 4 && shape.index_bits <= 16 &&
           (shape.minhash_bits == 0 || (shape.minhash_bits >= 4 && shape.minhash_bits <= 51)) &&
           shape.index_bits + shape.minhash_bits <= 64;
}

kvg_as_sketch_shape kvg_as_sketch_shared_shape(kvg_as_sketch_shape a, kvg_as_sketch_shape b)
{
    return kvg_as_sketch_shapes_equal(a, b)
               ? a
               : (kvg_as_sketch_shape){KVG_MIN(a.index_bits, b.index_bits), 0};
}

bool kvg_as_sketch_open(kvg_bytes bytes, kvg_as_sketch *out)
{
    if (bytes.size < HEAD_BYTES)
        return false;
    *out = (kvg_as_sketch){{bytes.data[1], bytes.data[2]}, (uint8_t *)bytes.data + HEAD_BYTES};
    return kvg_as_sketch_shape_is_valid(out->shape) && bytes.size == size_of(out->shape);
}

bool kvg_as_sketch_make(kvg_as_sketch_shape shape, kvg_arena *arena, kvg_as_sketch *out,
                        kvg_bytes *value, kvg_error *err)
{
    kvg_buffer made = kvg_buffer_in(arena);
    kvg_as_put_string_head(&made, KVG_AS_HLL, size_of(shape));
    uint8_t *bytes = kvg_buffer_extend(&made, size_of(shape));
    if (bytes == NULL)
        return kvg_fail_memory(err);
    memset(bytes, 0, size_of(shape));
    bytes[1] = (uint8_t)shape.index_bits;
    bytes[2] = (uint8_t)shape.minhash_bits;
    *out = (kvg_as_sketch){shape, bytes + HEAD_BYTES};
    return kvg_buffer_finish(&made, value, err);
}

bool kvg_as_sketch_offer(const kvg_as_sketch *sketch, kvg_bytes member, bool adds)
{
    uint64_t halves[2];
    hash_member(member, halves);
    const unsigned minhash_bits = sketch->shape.minhash_bits;
    const uint64_t rank = 1 + (uint64_t)__builtin_ctzll(halves[1] | UINT64_C(1) << (RANKS - 2));
    const uint64_t minhash = minhash_bits > 0 ? halves[0] >> (64 - minhash_bits) : 0;
    return raise_register(sketch, halves[0], rank << minhash_bits | minhash, adds);
}

void kvg_as_sketch_merge(const kvg_as_sketch *to, const kvg_as_sketch *from)
{
    const unsigned dropped_bits = from->shape.minhash_bits - to->shape.minhash_bits;
    for (size_t i = 0; i < register_count(from->shape); i++)
        raise_register(to, i, register_at(from, i) >> dropped_bits, true);
}

/* ---- Estimates ---- */

double kvg_as_sketch_count(const kvg_as_sketch *sketch)
{
    const size_t total = register_count(sketch->shape);
    uint32_t with_rank[RANKS] = {0};
    for (size_t i = 0; i < total; i++)
        with_rank[register_at(sketch, i) >> sketch->shape.minhash_bits]++;
    return kvg_distinct_estimate(with_rank, RANKS);
}

/* A register is the same in all when the union's winning member is in all, or by chance. Those that
 * agree in rank alone tell how often chance does it. */
double kvg_as_sketch_similarity(const kvg_as_sketch *sketches, size_t count)
{
    const unsigned minhash_bits = sketches[0].shape.minhash_bits;
    double used = 0, same = 0, near = 0;
    for (size_t i = 0; i < register_count(sketches[0].shape); i++) {
        const uint64_t first = register_at(&sketches[0], i);
        uint64_t differences = 0;
        for (size_t j = 1; j < count; j++)
            differences |= first ^ register_at(&sketches[j], i);
        used += first != 0 || differences != 0;
        same += first != 0 && differences == 0;
        near += differences != 0 && differences >> minhash_bits == 0;
    }
    const double by_chance = count == 2 ? near / (double)kvg_as_low_bits(minhash_bits) : 0;
    return used > 0 ? fmax(same - by_chance, 0) / used : NAN;
}
