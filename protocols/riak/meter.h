/* meter.h: a count of events, and the spread of their sizes over the last minute, for /stats.
 *
 * Each worker records into meters of its own, without locks. Any thread may sum them up, and sees
 * figures that are a moment old. */
#pragma once

#include <stdatomic.h>

#include "gateway/base/bytes.h"

typedef enum {
    KVG_RIAK_GET_US,
    KVG_RIAK_GET_SIBLINGS,
    KVG_RIAK_GET_BYTES,
    KVG_RIAK_PUT_US,
    KVG_RIAK_INDEX_QUERIES,
    KVG_RIAK_LISTINGS,
    KVG_RIAK_PB_CONNECTS,
    KVG_RIAK_METER_COUNT,
} kvg_riak_meter_id;

enum { KVG_RIAK_METER_SLICES = 6, KVG_RIAK_METER_BINS = 128 };

/* Zeroed is empty. */
typedef struct {
    struct {
        _Atomic uint64_t total;
        struct {
            _Atomic uint64_t period; /* Which ten seconds it holds. */
            _Atomic uint32_t bins[KVG_RIAK_METER_BINS];
        } slices[KVG_RIAK_METER_SLICES];
    } meters[KVG_RIAK_METER_COUNT];
} kvg_riak_meters;

/* `now_us` is kvg_monotonic_us. */
void kvg_riak_meter_record(kvg_riak_meters *own, kvg_riak_meter_id id, uint64_t size,
                           uint64_t now_us);

/* Sizes are exact up to 8, and rounded down by less than a fifth above that. */
typedef struct {
    uint64_t total;
    uint64_t recent; /* This and the rest are of the last minute. */
    uint64_t mean, median, p95, p99, most;
} kvg_riak_reading;

kvg_riak_reading kvg_riak_meter_read(const kvg_riak_meters *workers, size_t worker_count,
                                     kvg_riak_meter_id id, uint64_t now_us);
