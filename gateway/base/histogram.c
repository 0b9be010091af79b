#include "gateway/base/histogram.h"

#include <math.h>

void kvg_spread_read(kvg_spread *into, const kvg_histogram *more)
{
    into->sum_us += (double)more->sum_us;
    for (size_t i = 0; i < KVG_HISTOGRAM_BUCKETS; i++) {
        const double count = (double)atomic_load_explicit(&more->counts[i], memory_order_relaxed);
        into->counts[i] += count;
        into->count += count;
    }
}

void kvg_spread_add(kvg_spread *into, const kvg_spread *more, double weight)
{
    into->count += weight * more->count;
    into->sum_us += weight * more->sum_us;
    for (size_t i = 0; i < KVG_HISTOGRAM_BUCKETS; i++)
        into->counts[i] += weight * more->counts[i];
}

static double start_us(size_t bucket)
{
    return (double)(bucket < 4 ? bucket : (4 + bucket % 4) << (bucket / 4 - 1));
}

double kvg_spread_quantile_us(const kvg_spread *spread, double share)
{
    double left = share * spread->count, found = NAN;
    for (size_t i = 0; i < KVG_HISTOGRAM_BUCKETS && left > 0; left -= spread->counts[i++]) {
        if (spread->counts[i] > 0)
            found = start_us(i) +
                    (start_us(i + 1) - start_us(i)) * KVG_MIN(left / spread->counts[i], 1.0);
    }
    return found;
}
