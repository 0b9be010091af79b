/* histogram.h: durations, counted in buckets that are a quarter of a doubling wide.
 *
 *   microseconds:  0 | 1 | 2 | 3 | 4 | 5 | 6 | 7 | 8 9 | 10 11 | 12 13 | 14 15 | 16..19 | ... */
#pragma once

#include <stdatomic.h>

#include "gateway/base/bytes.h"

enum { KVG_HISTOGRAM_BUCKETS = 104 }; /* The last also has all past two minutes. */

/* Zeroed is empty. Any thread adds and reads. */
typedef struct {
    _Atomic uint64_t sum_us, counts[KVG_HISTOGRAM_BUCKETS];
} kvg_histogram;

static inline size_t kvg_histogram_bucket(uint64_t duration_us)
{
    const unsigned shift = 61 - (unsigned)__builtin_clzll(duration_us | 4);
    return KVG_MIN(4 * shift + (duration_us >> shift), (uint64_t)KVG_HISTOGRAM_BUCKETS - 1);
}

static inline void kvg_histogram_add(kvg_histogram *histogram, uint64_t duration_us, uint64_t count)
{
    atomic_fetch_add_explicit(&histogram->counts[kvg_histogram_bucket(duration_us)], count,
                              memory_order_relaxed);
    if (duration_us > 0)
        atomic_fetch_add_explicit(&histogram->sum_us, duration_us * count, memory_order_relaxed);
}

/* A histogram as it was read, to do sums with. Zeroed is empty. */
typedef struct {
    double count, sum_us, counts[KVG_HISTOGRAM_BUCKETS];
} kvg_spread;

void kvg_spread_read(kvg_spread *into, const kvg_histogram *more); /* Adds it. */
void kvg_spread_add(kvg_spread *into, const kvg_spread *more, double weight);
/* The duration that this share, from 0 to 1, is within. NAN if it is empty. */
double kvg_spread_quantile_us(const kvg_spread *spread, double share);
