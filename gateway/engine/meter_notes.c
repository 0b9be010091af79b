/* Keeps single operations: the slow, the traced and the unsupported. */
#include <stdio.h>
#include <stdlib.h>

#include "gateway/engine/meter_internal.h"
#include "gateway/routing/pattern.h"

struct kvg_trace {
    kvg_meter *meter;
    kvg_bytes pattern;
    uint64_t written, read, dropped;
    kvg_noted_op ring[KVG_TRACED_OPS];
};

static const char *client_of(const kvg_session *session)
{
    return session->client != NULL ? session->client->address.text : "";
}

static void note(const kvg_metered_batch *batch, const kvg_op *op, kvg_noted_op *out)
{
    const kvg_result *result = &op->result;
    const bool ok = result->error == NULL;
    memset(out, 0, offsetof(kvg_noted_op, collection));
    out->at_us = batch->ended_us;
    out->duration_us = batch->duration_us;
    out->batch_size = batch->count;
    out->kind = op->kind;
    out->guard = op->guard.kind;
    out->outcome = ok ? KVG_OK : result->error->code;
    out->found = result->found;
    out->written = result->written;
    snprintf(out->user, sizeof out->user, "%.*s", KVG_PRINT(kvg_session_user(batch->session)));
    snprintf(out->client, sizeof out->client, "%s", client_of(batch->session));

    kvg_bytes key = op->key, value = ok ? result->record.value : (kvg_bytes){0};
    if (op->kind == KVG_OP_SCAN) {
        key = op->scan.range.begin;
        out->index = op->scan.index;
        out->count = ok ? result->count : 0;
    } else if (op->kind == KVG_OP_CLEAR) {
        key = op->clear.begin;
    } else if (op->kind == KVG_OP_COMMIT) {
        out->count = op->commit.op_count;
    } else if (op->kind == KVG_OP_PUT) {
        value = op->put.value;
    } else if (op->kind == KVG_OP_EDIT && op->edit->name != NULL) {
        snprintf(out->edit, sizeof out->edit, "%s", op->edit->name);
    }
    kvg_excerpt_take(&out->collection, kvg_metered_collection(op)->layout->info.name);
    kvg_excerpt_take(&out->key, key);
    out->value_size = value.data != NULL ? value.size : 0;
    if (value.size <= sizeof out->value)
        kvg_bytes_copy(out->value, value);
}

/* ---- Slow operations ---- */

void kvg_meter_note_slow(kvg_meter *meter, const kvg_metered_batch *batch)
{
    static const int SUSPICION[KVG_OP_KINDS] = {
        [KVG_OP_PUT] = 1,    [KVG_OP_DELETE] = 1, [KVG_OP_EDIT] = 2,
        [KVG_OP_COMMIT] = 3, [KVG_OP_SCAN] = 4,   [KVG_OP_CLEAR] = 5};
    const kvg_op *suspect = NULL;
    for (const kvg_op *op = batch->ops; op < batch->ops + batch->count; op++) {
        if (kvg_metered_collection(op) != NULL &&
            (suspect == NULL || SUSPICION[op->kind] > SUSPICION[suspect->kind]))
            suspect = op;
    }
    if (suspect == NULL)
        return;
    pthread_mutex_lock(&meter->lock);
    note(batch, suspect, &meter->slow[meter->slow_count++ % KVG_SLOW_OPS]);
    pthread_mutex_unlock(&meter->lock);
}

size_t kvg_meter_read_slow(kvg_engine *engine, kvg_noted_op out[KVG_SLOW_OPS])
{
    kvg_meter *meter = engine->meter;
    pthread_mutex_lock(&meter->lock);
    const size_t count = KVG_MIN(meter->slow_count, (uint64_t)KVG_SLOW_OPS);
    for (size_t i = 0; i < count; i++)
        out[i] = meter->slow[(meter->slow_count - 1 - i) % KVG_SLOW_OPS];
    pthread_mutex_unlock(&meter->lock);
    return count;
}

/* ---- Traces ---- */

/* Returns its note, or NULL if it was left out. */
static kvg_noted_op *trace_op(kvg_trace *trace, const kvg_metered_batch *batch, const kvg_op *op)
{
    const kvg_collection *collection = kvg_metered_collection(op);
    if (collection == NULL || !kvg_pattern_matches(trace->pattern, collection->layout->info.name))
        return NULL;
    if (trace->written - trace->read == KVG_TRACED_OPS) {
        trace->dropped++;
        return NULL;
    }
    kvg_noted_op *noted = &trace->ring[trace->written++ % KVG_TRACED_OPS];
    note(batch, op, noted);
    return noted;
}

static void trace_batch(kvg_trace *trace, const kvg_metered_batch *batch)
{
    for (const kvg_op *op = batch->ops; op < batch->ops + batch->count; op++) {
        trace_op(trace, batch, op);
        for (size_t i = 0; op->kind == KVG_OP_COMMIT && i < op->commit.op_count; i++) {
            kvg_op part = op->commit.ops[i];
            part.result = (kvg_result){.error = op->result.error, .written = !op->result.error};
            kvg_noted_op *noted = trace_op(trace, batch, &part);
            if (noted != NULL)
                noted->in_commit = true;
        }
    }
}

void kvg_meter_note_traced(kvg_meter *meter, const kvg_metered_batch *batch)
{
    pthread_mutex_lock(&meter->lock);
    for (size_t i = 0; i < meter->trace_count; i++)
        trace_batch(meter->traces[i], batch);
    pthread_mutex_unlock(&meter->lock);
}

bool kvg_trace_open(kvg_engine *engine, kvg_bytes pattern, kvg_trace **out, kvg_error *err)
{
    kvg_trace *trace = calloc(1, sizeof *trace);
    if (trace == NULL)
        return kvg_fail_memory(err);
    kvg_meter *meter = trace->meter = engine->meter;
    trace->pattern = pattern;
    pthread_mutex_lock(&meter->lock);
    const bool has_room = meter->trace_count < KVG_MAX_TRACES;
    if (has_room)
        *out = meter->traces[meter->trace_count++] = trace;
    pthread_mutex_unlock(&meter->lock);
    if (!has_room)
        free(trace);
    return has_room || kvg_fail(err, KVG_UNAVAILABLE, "%d traces are running", KVG_MAX_TRACES);
}

bool kvg_trace_next(kvg_trace *trace, kvg_noted_op *out)
{
    pthread_mutex_lock(&trace->meter->lock);
    const bool any = trace->read < trace->written;
    if (any)
        *out = trace->ring[trace->read++ % KVG_TRACED_OPS];
    pthread_mutex_unlock(&trace->meter->lock);
    return any;
}

uint64_t kvg_trace_take_dropped(kvg_trace *trace)
{
    pthread_mutex_lock(&trace->meter->lock);
    const uint64_t dropped = trace->dropped;
    trace->dropped = 0;
    pthread_mutex_unlock(&trace->meter->lock);
    return dropped;
}

void kvg_trace_close(kvg_trace *trace)
{
    kvg_meter *meter = trace->meter;
    size_t at = 0;
    pthread_mutex_lock(&meter->lock);
    while (meter->traces[at] != trace)
        at++;
    meter->traces[at] = meter->traces[--meter->trace_count];
    pthread_mutex_unlock(&meter->lock);
    free(trace);
}

/* ---- Unsupported requests ---- */

void kvg_meter_unsupported(kvg_session *session, const char *message)
{
    kvg_engine *engine = session->engine;
    kvg_meter *meter = engine->meter;
    kvg_unsupported latest = {.protocol = session->model->model->name,
                              .count = 1,
                              .last_at_us = kvg_engine_now_us(engine)};
    snprintf(latest.client, sizeof latest.client, "%s", client_of(session));
    snprintf(latest.message, sizeof latest.message, "%s", message);
    meter->unsupported_counts[session->model - engine->models]++;

    kvg_unsupported *list = meter->unsupported;
    size_t replaced = KVG_UNSUPPORTED_KINDS - 1;
    pthread_mutex_lock(&meter->lock);
    for (size_t i = 0; i < KVG_UNSUPPORTED_KINDS; i++) {
        if (list[i].protocol == latest.protocol && strcmp(list[i].message, latest.message) == 0)
            latest.count += list[replaced = i].count;
    }
    memmove(list + 1, list, replaced * sizeof *list);
    list[0] = latest;
    pthread_mutex_unlock(&meter->lock);
}

size_t kvg_meter_read_unsupported(kvg_engine *engine, kvg_unsupported out[KVG_UNSUPPORTED_KINDS])
{
    kvg_meter *meter = engine->meter;
    size_t count = 0;
    pthread_mutex_lock(&meter->lock);
    for (; count < KVG_UNSUPPORTED_KINDS && meter->unsupported[count].count > 0; count++)
        out[count] = meter->unsupported[count];
    pthread_mutex_unlock(&meter->lock);
    return count;
}

uint64_t kvg_meter_count_unsupported(kvg_engine *engine, const kvg_model *model)
{
    size_t at = 0;
    while (engine->models[at].model != model)
        at++;
    return engine->meter->unsupported_counts[at];
}
