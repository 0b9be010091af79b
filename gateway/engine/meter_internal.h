/* meter_internal.h: the meter's state, and its hook in the engine. */
#pragma once

#include "gateway/engine/engine_internal.h"
#include "gateway/engine/meter.h"

typedef struct kvg_flow kvg_flow;

/* A Space-Saving table: a key that is not there takes the place of the coldest, and its count. */
typedef struct {
    pthread_mutex_t lock;
    uint64_t aged_at_us;
    double total;
    uint64_t hashes[KVG_HOT_KEYS];
    double ranks[KVG_HOT_KEYS]; /* Each key's own operations, and those that it inherited. */
    kvg_hot_key keys[KVG_HOT_KEYS];
} kvg_hot_keys;

struct kvg_meter {
    _Atomic uint32_t generation; /* Of the routes. A collection's flow is found again after it. */
    _Atomic uint64_t slow_us;
    _Atomic size_t trace_count;
    kvg_flow *_Atomic flows[KVG_MAX_FLOWS];

    pthread_mutex_t lock; /* For adding flows, and for all below but `hot`. */
    kvg_trace *traces[KVG_MAX_TRACES];
    uint64_t slow_count;
    kvg_noted_op slow[KVG_SLOW_OPS];
    kvg_unsupported unsupported[KVG_UNSUPPORTED_KINDS]; /* Newest first. */
    kvg_hot_keys hot;
    _Atomic uint64_t unsupported_counts[]; /* One for each of the engine's models. */
};

bool kvg_meter_open(kvg_engine *engine, kvg_error *err);
void kvg_meter_close(kvg_meter *meter); /* Accepts NULL. */

/* The operations have run, since `started_us` on the engine's clock. */
void kvg_meter_count(kvg_session *session, const kvg_op *ops, size_t count, uint64_t started_us);

/* Likewise for a request that an upstream has executed. */
void kvg_meter_count_passed_on(kvg_session *session, kvg_known_store *upstream, kvg_bytes name,
                               kvg_op_kind kind, kvg_code outcome, uint64_t started_us);

/* The protocol's collection that an operation is counted under, or NULL. */
static inline kvg_collection *kvg_metered_collection(const kvg_op *op)
{
    kvg_collection *collection = op->kind != KVG_OP_COMMIT ? op->collection
                                 : op->commit.op_count > 0 ? op->commit.ops[0].collection
                                                           : NULL;
    return collection != NULL && collection->layout->model != NULL ? collection : NULL;
}

static inline void kvg_excerpt_take(kvg_excerpt *excerpt, kvg_bytes bytes)
{
    excerpt->size = bytes.size;
    kvg_bytes_copy(excerpt->data,
                   kvg_bytes_of(bytes.data, KVG_MIN(bytes.size, sizeof excerpt->data)));
}

/* A batch that has just run. */
typedef struct {
    const kvg_session *session;
    const kvg_op *ops;
    size_t count;
    uint64_t ended_us, duration_us;
} kvg_metered_batch;

void kvg_meter_note_slow(kvg_meter *meter, const kvg_metered_batch *batch);
void kvg_meter_note_traced(kvg_meter *meter, const kvg_metered_batch *batch);
/* One of the batch's operations stands for the last `weight` of this thread. */
void kvg_meter_sample_key(kvg_meter *meter, const kvg_metered_batch *batch, uint64_t weight);
