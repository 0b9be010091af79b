#include "protocols/riak/meter.h"

#include "gateway/base/clock.h"

#define SLICE_US (10 * KVG_SECOND_US)
#define LOAD(variable) atomic_load_explicit(&(variable), memory_order_relaxed)
#define STORE(variable, value) atomic_store_explicit(&(variable), value, memory_order_relaxed)

/* A bin is a size's three leading bits and their place: four bins to each doubling. */
static size_t bin_of(uint64_t size)
{
    const unsigned shift = size < 8 ? 0 : 61 - (unsigned)__builtin_clzll(size);
    return KVG_MIN(4 * shift + (size >> shift), (uint64_t)KVG_RIAK_METER_BINS - 1);
}

static uint64_t least_in(size_t bin)
{
    return bin < 8 ? bin : (4 + bin % 4) << (bin / 4 - 1);
}

void kvg_riak_meter_record(kvg_riak_meters *own, kvg_riak_meter_id id, uint64_t size,
                           uint64_t now_us)
{
    const uint64_t period = now_us / SLICE_US;
    __auto_type slice = &own->meters[id].slices[period % KVG_RIAK_METER_SLICES];
    if (LOAD(slice->period) != period) {
        for (size_t bin = 0; bin < KVG_RIAK_METER_BINS; bin++)
            STORE(slice->bins[bin], 0);
        STORE(slice->period, period);
    }
    const size_t bin = bin_of(size);
    STORE(slice->bins[bin], LOAD(slice->bins[bin]) + 1);
    STORE(own->meters[id].total, LOAD(own->meters[id].total) + 1);
}

static uint64_t percentile(const uint64_t *bins, uint64_t count, unsigned percent)
{
    size_t bin = 0;
    for (uint64_t seen = bins[0]; seen * 100 < count * percent; seen += bins[bin])
        bin++;
    return least_in(bin);
}

kvg_riak_reading kvg_riak_meter_read(const kvg_riak_meters *workers, size_t worker_count,
                                     kvg_riak_meter_id id, uint64_t now_us)
{
    kvg_riak_reading reading = {0};
    uint64_t bins[KVG_RIAK_METER_BINS] = {0};
    for (size_t worker = 0; worker < worker_count; worker++) {
        __auto_type meter = &workers[worker].meters[id];
        reading.total += LOAD(meter->total);
        for (size_t i = 0; i < KVG_RIAK_METER_SLICES; i++)
            if (LOAD(meter->slices[i].period) + KVG_RIAK_METER_SLICES > now_us / SLICE_US)
                for (size_t bin = 0; bin < KVG_RIAK_METER_BINS; bin++)
                    bins[bin] += LOAD(meter->slices[i].bins[bin]);
    }
    uint64_t sum = 0;
    for (size_t bin = 0; bin < KVG_RIAK_METER_BINS; bin++) {
        reading.recent += bins[bin];
        sum += bins[bin] * least_in(bin);
    }
    reading.mean = reading.recent > 0 ? sum / reading.recent : 0;
    reading.median = percentile(bins, reading.recent, 50);
    reading.p95 = percentile(bins, reading.recent, 95);
    reading.p99 = percentile(bins, reading.recent, 99);
    reading.most = percentile(bins, reading.recent, 100);
    return reading;
}
