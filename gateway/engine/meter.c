/* Counts operations by flow. */
#include <stdlib.h>

#include "gateway/engine/meter_internal.h"

enum { LANES = 32, KEY_SAMPLE_INTERVAL_US = 500 };

typedef struct {
    kvg_histogram latency[KVG_OP_KINDS];
} lane;

struct kvg_flow {
    const kvg_model_state *model;
    const kvg_known_store *home;
    lane *_Atomic lanes[LANES]; /* A thread counts in its own, so they share no cache line. */
    _Atomic uint64_t errors[KVG_CODES];
    char route[];
};

static _Thread_local struct {
    size_t lane; /* From 1. */
    uint64_t unsampled, sampled_at_us;
    size_t passed_on_flow; /* Of the last request that went to an upstream. */
} local;

const char *kvg_op_kind_name(kvg_op_kind kind)
{
    static const char *const NAMES[KVG_OP_KINDS] = {
        [KVG_OP_GET] = "get",       [KVG_OP_SCAN] = "scan", [KVG_OP_PUT] = "put",
        [KVG_OP_DELETE] = "delete", [KVG_OP_EDIT] = "edit", [KVG_OP_CLEAR] = "clear",
        [KVG_OP_COMMIT] = "commit"};
    return NAMES[kind];
}

bool kvg_meter_open(kvg_engine *engine, kvg_error *err)
{
    kvg_meter *meter = engine->meter =
        calloc(1, sizeof *meter + engine->options.model_count * sizeof *meter->unsupported_counts);
    return meter != NULL || kvg_fail_memory(err);
}

void kvg_meter_close(kvg_meter *meter)
{
    for (size_t i = 0; meter != NULL && i < KVG_MAX_FLOWS && meter->flows[i] != NULL; i++) {
        for (size_t j = 0; j < LANES; j++)
            free(meter->flows[i]->lanes[j]);
        free(meter->flows[i]);
    }
    free(meter);
}

void kvg_meter_configure(kvg_engine *engine, uint64_t slow_us)
{
    engine->meter->slow_us = slow_us;
    engine->meter->generation++;
}

/* ---- Finding a collection's flow ---- */

static bool is_flow_of(const kvg_flow *flow, const kvg_layout *layout, const char *route)
{
    return flow->home == NULL || (flow->home == layout->home && flow->model == layout->model &&
                                  (route == NULL || strcmp(flow->route, route) == 0));
}

static kvg_flow *new_flow(const kvg_layout *layout, const char *route)
{
    kvg_flow *flow = calloc(1, sizeof *flow + strlen(route) + 1);
    if (flow == NULL)
        return NULL;
    flow->model = layout != NULL ? layout->model : NULL;
    flow->home = layout != NULL ? layout->home : NULL;
    memcpy(flow->route, route, strlen(route) + 1);
    return flow;
}

/* A collection keeps this plus its flow's position. It is never 0, which a new collection has. */
static uint32_t flow_stamp(const kvg_meter *meter)
{
    return (2 * meter->generation + 1) * KVG_MAX_FLOWS;
}

/* The flow there is NULL if memory has run out. */
static size_t position_of(kvg_meter *meter, const kvg_layout *layout, const char *match)
{
    size_t at = 0;
    pthread_mutex_lock(&meter->lock);
    while (meter->flows[at] != NULL && !is_flow_of(meter->flows[at], layout, match))
        at++;
    if (meter->flows[at] == NULL)
        meter->flows[at] =
            at + 1 < KVG_MAX_FLOWS ? new_flow(layout, match) : new_flow(NULL, "other");
    pthread_mutex_unlock(&meter->lock);
    return at;
}

__attribute__((noinline)) static kvg_flow *find_flow(kvg_engine *engine, kvg_collection *collection)
{
    kvg_meter *meter = engine->meter;
    const uint32_t stamp = flow_stamp(meter);
    const kvg_layout *layout = collection->layout;
    const kvg_routing *routing = engine->routing;
    const kvg_route *route = routing != NULL ? kvg_routing_find(routing, layout->info.name) : NULL;
    const char *match = route != NULL ? route->match : "";
    const size_t at = position_of(meter, layout, match);
    kvg_flow *flow = meter->flows[at];
    if (flow != NULL)
        collection->flow = stamp + (uint32_t)at;
    return flow;
}

static kvg_flow *flow_of(kvg_engine *engine, kvg_collection *collection)
{
    const uint32_t known = collection->flow, at = known % KVG_MAX_FLOWS;
    kvg_flow *flow = engine->meter->flows[at];
    return known - at == flow_stamp(engine->meter) && is_flow_of(flow, collection->layout, NULL)
               ? flow
               : find_flow(engine, collection);
}

static lane *own_lane(kvg_flow *flow)
{
    static _Atomic size_t threads;
    if (local.lane == 0)
        local.lane = 1 + threads++ % LANES;
    lane *own = flow->lanes[local.lane - 1];
    if (own != NULL)
        return own;
    lane *made = calloc(1, sizeof *made);
    if (atomic_compare_exchange_strong(&flow->lanes[local.lane - 1], &own, made))
        return made;
    free(made);
    return own;
}

/* ---- Counting ---- */

static kvg_code outcome_of(const kvg_op *op)
{
    return op->result.error != NULL ? op->result.error->code : KVG_OK;
}

/* Counts the first operation, with those after it that are alike, and returns how many. */
static size_t count_run(kvg_engine *engine, const kvg_op *ops, size_t most, uint64_t duration_us)
{
    size_t count = 1;
    while (count < most && ops[count].collection == ops->collection &&
           ops[count].kind == ops->kind && ops[count].result.error == ops->result.error &&
           ops->kind != KVG_OP_COMMIT)
        count++;
    kvg_collection *collection = kvg_metered_collection(ops);
    kvg_flow *flow = collection != NULL ? flow_of(engine, collection) : NULL;
    lane *own = flow != NULL ? own_lane(flow) : NULL;
    if (own == NULL)
        return count;
    kvg_histogram_add(&own->latency[ops->kind], duration_us, count);
    if (ops->result.error != NULL)
        flow->errors[outcome_of(ops)] += count;
    return count;
}

void kvg_meter_count(kvg_session *session, const kvg_op *ops, size_t count, uint64_t started_us)
{
    kvg_engine *engine = session->engine;
    kvg_meter *meter = engine->meter;
    if (session->client != NULL)
        atomic_fetch_add_explicit(&session->client->operations, count, memory_order_relaxed);
    if (meter->generation == 0 || session->model == NULL || count == 0)
        return;
    const uint64_t now_us = kvg_engine_now_us(engine);
    const kvg_metered_batch batch = {session, ops, count, now_us,
                                     now_us - KVG_MIN(started_us, now_us)};
    for (size_t done = 0; done < count;)
        done += count_run(engine, ops + done, count - done, batch.duration_us);

    local.unsampled += count;
    if (now_us - local.sampled_at_us >= KEY_SAMPLE_INTERVAL_US) {
        kvg_meter_sample_key(meter, &batch, local.unsampled);
        local.unsampled = 0;
        local.sampled_at_us = now_us;
    }
    if (batch.duration_us >= meter->slow_us)
        kvg_meter_note_slow(meter, &batch);
    if (meter->trace_count > 0)
        kvg_meter_note_traced(meter, &batch);
}

void kvg_meter_count_passed_on(kvg_session *session, kvg_known_store *upstream, kvg_bytes name,
                               kvg_op_kind kind, kvg_code outcome, uint64_t started_us)
{
    kvg_engine *engine = session->engine;
    const kvg_routing *routing = engine->routing;
    const kvg_route *route = kvg_route_governing(routing->routes, routing->route_count, name);
    if (session->client != NULL)
        atomic_fetch_add_explicit(&session->client->operations, 1, memory_order_relaxed);
    if (engine->meter->generation == 0 || route == NULL)
        return;
    const kvg_layout like = {.model = session->model, .home = upstream};
    kvg_flow *flow = engine->meter->flows[local.passed_on_flow];
    if (flow == NULL || !is_flow_of(flow, &like, route->match))
        flow = engine->meter
                   ->flows[local.passed_on_flow = position_of(engine->meter, &like, route->match)];
    lane *own = flow != NULL ? own_lane(flow) : NULL;
    if (own == NULL)
        return;
    const uint64_t now_us = kvg_engine_now_us(engine);
    kvg_histogram_add(&own->latency[kind], now_us - KVG_MIN(started_us, now_us), 1);
    if (outcome != KVG_OK)
        flow->errors[outcome]++;
}

/* ---- Reading ---- */

bool kvg_meter_read_flow(kvg_engine *engine, size_t position, kvg_flow_reading *out)
{
    const kvg_flow *flow = position < KVG_MAX_FLOWS ? engine->meter->flows[position] : NULL;
    if (flow == NULL)
        return false;
    *out = (kvg_flow_reading){
        .protocol = flow->home != NULL ? flow->model->model->name : flow->route,
        .route = flow->route,
        .store = flow->home != NULL ? flow->home->identity.name : flow->route,
    };
    for (size_t code = 0; code < KVG_CODES; code++)
        out->errors[code] = flow->errors[code];
    for (size_t i = 0; i < LANES; i++) {
        const lane *counted = flow->lanes[i];
        for (size_t kind = 0; counted != NULL && kind < KVG_OP_KINDS; kind++)
            kvg_spread_read(&out->latency[kind], &counted->latency[kind]);
    }
    return true;
}

uint64_t kvg_meter_failed_logins(kvg_engine *engine)
{
    return engine->failed_logins;
}
