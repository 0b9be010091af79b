#include "tests/support/random.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "gateway/base/bytes.h"

test_random test_random_seeded(uint64_t seed)
{
    const char *chosen = getenv("KVGATE_TEST_SEED");
    if (chosen != NULL)
        seed = strtoull(chosen, NULL, 10);
    printf("KVGATE_TEST_SEED=%" PRIu64 "\n", seed);
    return (test_random){seed};
}

uint64_t test_random_next(test_random *random)
{
    /* SplitMix64. */
    uint64_t mixed = random->state += UINT64_C(0x9e3779b97f4a7c15);
    mixed = (mixed ^ mixed >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    mixed = (mixed ^ mixed >> 27) * UINT64_C(0x94d049bb133111eb);
    return mixed ^ mixed >> 31;
}

uint64_t test_random_below(test_random *random, uint64_t bound)
{
    return test_random_next(random) % bound;
}

void test_random_fill(test_random *random, void *bytes, size_t size)
{
    for (size_t at = 0; at < size; at += sizeof(uint64_t)) {
        const uint64_t word = test_random_next(random);
        memcpy((uint8_t *)bytes + at, &word, KVG_MIN(sizeof word, size - at));
    }
}
