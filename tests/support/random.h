/* random.h: a seeded generator, so that a failing test can be replayed. */
#pragma once

#include <stddef.h>
#include <stdint.h>

typedef struct {
    uint64_t state;
} test_random;

/* Seeded by KVGATE_TEST_SEED if that is set, and otherwise by `seed`. Prints the seed. */
test_random test_random_seeded(uint64_t seed);
uint64_t test_random_next(test_random *random);
/* From 0 up to but excluding `bound`. */
uint64_t test_random_below(test_random *random, uint64_t bound);
void test_random_fill(test_random *random, void *bytes, size_t size);
