/* meter.h: what the engine has done for its clients, counted once for all protocols.
 *
 * Every operation on a protocol's collection is counted, in its flow. Operations that run as one
 * batch are answered together, so each is given the time of the whole: a pipeline pays for one look
 * at the clock, and nothing is sampled but the hot keys. The time leaves out the wait for the disk,
 * which comes after (kvg_durable_waits). Any thread may make these calls. */
#pragma once

#include "gateway/base/histogram.h"
#include "gateway/engine/session.h"

enum { KVG_OP_KINDS = KVG_OP_COMMIT + 1, KVG_CODES = KVG_OUTCOME_UNKNOWN + 1 };

const char *kvg_op_kind_name(kvg_op_kind kind);

/* For a protocol, as it tells a client that a feature is not implemented. */
void kvg_meter_unsupported(kvg_session *session, const char *message);

/* After each kvg_engine_configure. Batches that take `slow_us` are kept as slow. Until the first
 * call, operations are not counted. */
void kvg_meter_configure(kvg_engine *engine, uint64_t slow_us);

/* ---- Flows: one protocol's operations, by one route, to one store ---- */

enum { KVG_MAX_FLOWS = 4096 }; /* Later ones count as the last, whose names are all "other". */

typedef struct {
    const char *protocol, *route, *store; /* They last until the engine closes. */
    kvg_spread latency[KVG_OP_KINDS];
    uint64_t errors[KVG_CODES];
} kvg_flow_reading;

/* Flows keep their positions, and new ones come last. False past the end. */
bool kvg_meter_read_flow(kvg_engine *engine, size_t position, kvg_flow_reading *out);
uint64_t kvg_meter_failed_logins(kvg_engine *engine);
uint64_t kvg_meter_count_unsupported(kvg_engine *engine, const kvg_model *model);

/* ---- Single operations ---- */

enum { KVG_NOTED_BYTES = 256, KVG_NOTED_VALUE_BYTES = 1024 };

typedef struct {
    size_t size; /* Of the whole, which may be more than was kept. */
    uint8_t data[KVG_NOTED_BYTES];
} kvg_excerpt;

static inline kvg_bytes kvg_excerpt_bytes(const kvg_excerpt *excerpt)
{
    return kvg_bytes_of(excerpt->data, KVG_MIN(excerpt->size, sizeof excerpt->data));
}

typedef struct {
    uint64_t at_us, duration_us;
    size_t batch_size;
    kvg_op_kind kind;
    kvg_guard_kind guard;
    kvg_code outcome;
    bool found, written;
    bool in_commit; /* It is one of the writes of the COMMIT that precedes it. */
    uint64_t count; /* A SCAN's rows, or a COMMIT's operations. */
    uint32_t index; /* A SCAN's. */
    char edit[32];  /* An EDIT's name. */
    char user[KVG_CLIENT_USER_BYTES], client[sizeof((kvg_address *)0)->text];
    kvg_excerpt collection, key; /* For a range, the key is where it begins. */
    size_t value_size;           /* The value is kept only if it all fits. */
    uint8_t value[KVG_NOTED_VALUE_BYTES];
} kvg_noted_op;

enum { KVG_SLOW_OPS = 64, KVG_TRACED_OPS = 4096, KVG_MAX_TRACES = 8 };

/* Newest first. Returns how many. Of a batch, it has the operation likeliest to be the cause. */
size_t kvg_meter_read_slow(kvg_engine *engine, kvg_noted_op out[KVG_SLOW_OPS]);

/* Keeps the operations on collections that match `pattern`, which it borrows, until they are read.
 * Past KVG_TRACED_OPS unread, more are dropped. Fails with KVG_UNAVAILABLE at KVG_MAX_TRACES. */
typedef struct kvg_trace kvg_trace;
bool kvg_trace_open(kvg_engine *engine, kvg_bytes pattern, kvg_trace **out, kvg_error *err);
bool kvg_trace_next(kvg_trace *trace, kvg_noted_op *out);
uint64_t kvg_trace_take_dropped(kvg_trace *trace); /* Since it was last asked. */
void kvg_trace_close(kvg_trace *trace);

enum { KVG_HOT_KEYS = 128, KVG_HOT_HALF_LIFE_S = 20 };

/* Estimates, in which an operation counts for less as it ages. */
typedef struct {
    double operations, writes;
    double share; /* Of all operations. */
    kvg_excerpt collection, key;
} kvg_hot_key;

/* Hottest first. Returns how many. */
size_t kvg_meter_read_hot(kvg_engine *engine, kvg_hot_key out[KVG_HOT_KEYS]);

enum { KVG_UNSUPPORTED_KINDS = 64 };

typedef struct {
    const char *protocol;
    uint64_t count, last_at_us;
    char client[sizeof((kvg_address *)0)->text]; /* The last. */
    char message[KVG_NOTED_BYTES];
} kvg_unsupported;

/* The latest messages, newest first. Returns how many. */
size_t kvg_meter_read_unsupported(kvg_engine *engine, kvg_unsupported out[KVG_UNSUPPORTED_KINDS]);
