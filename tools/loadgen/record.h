/* record.h: the benchmark's values, which do not compress and can be checked without a copy.
 *
 *   | stamp: 8 bytes, new in each write | 92 bytes that follow from the key and the stamp | */
#pragma once

#include "gateway/base/bytes.h"

enum { LOAD_VALUE_BYTES = 100 };

/* SplitMix64: the next of a sequence that *state stands for. */
static inline uint64_t load_random(uint64_t *state)
{
    uint64_t bits = *state += UINT64_C(0x9e3779b97f4a7c15);
    bits = (bits ^ (bits >> 30)) * UINT64_C(0xbf58476d1ce4e5b9);
    bits = (bits ^ (bits >> 27)) * UINT64_C(0x94d049bb133111eb);
    return bits ^ (bits >> 31);
}

typedef struct {
    uint64_t words[(LOAD_VALUE_BYTES + 7) / 8];
} load_value;

/* Fills *storage and lends the value from it. */
static inline kvg_bytes load_value_make(uint64_t key, uint64_t stamp, load_value *storage)
{
    uint64_t state = load_random(&key) ^ stamp;
    storage->words[0] = htole64(stamp);
    for (size_t i = 1; i < KVG_COUNT(storage->words); i++)
        storage->words[i] = load_random(&state);
    return kvg_bytes_of(storage->words, LOAD_VALUE_BYTES);
}

/* Whether some write to `key` could have stored `value`. */
static inline bool load_value_fits(uint64_t key, kvg_bytes value)
{
    load_value expected;
    return value.size == LOAD_VALUE_BYTES &&
           kvg_bytes_equal(value, load_value_make(key, kvg_load_le64(value.data), &expected));
}
