/* console_internal.h: the state that the console's files share. */
#pragma once

#include "gateway/admin/api_internal.h"
#include "gateway/admin/console.h"
#include "gateway/engine/meter.h"
#include "gateway/engine/survey.h"

enum { KVG_HISTORY_POINTS = 3600, KVG_CHARTED_PROTOCOLS = 8 };

/* What an error says about the gateway. */
typedef enum {
    KVG_FAILURE,           /* It could not do what was asked: a store is down or full, say. */
    KVG_REFUSAL,           /* The request was not allowed, or not valid. */
    KVG_CONFLICT_OR_GUARD, /* An answer that applications expect, such as "the record exists". */
    KVG_ERROR_CLASSES
} kvg_error_class;

kvg_error_class kvg_error_class_of(kvg_code code);

/* Counts, or rates a second. Zeroed is none. */
typedef struct {
    kvg_spread latency;
    double writes, errors[KVG_ERROR_CLASSES];
} kvg_traffic;

void kvg_traffic_add(kvg_traffic *into, const kvg_traffic *more, double weight);

typedef struct {
    const char *protocol, *route, *store;
    kvg_traffic total;
    kvg_traffic rate; /* Over the last few seconds. */
    kvg_code last_failure;
    uint64_t last_failure_us; /* Monotonic. */
    uint64_t errors[KVG_CODES];
} kvg_flow_vitals;

/* The columns of the history. Latencies are in seconds, and NAN when nothing ran. */
enum {
    KVG_POINT_READS,
    KVG_POINT_WRITES,
    KVG_POINT_ERRORS,
    KVG_POINT_CONNECTIONS = KVG_POINT_ERRORS + KVG_ERROR_CLASSES,
    KVG_POINT_MEMORY,
    KVG_POINT_P50,
    KVG_POINT_P99,
    KVG_POINT_P999,
    KVG_POINT_DISK_P99,
    KVG_POINT_PROTOCOLS,
    KVG_POINT_COLUMNS = KVG_POINT_PROTOCOLS + KVG_CHARTED_PROTOCOLS,
};

typedef struct {
    uint64_t at_us; /* Monotonic. */
    float values[KVG_POINT_COLUMNS];
} kvg_point;

/* The data folder's are 0 if nothing is kept. */
typedef struct {
    uint64_t resident_bytes, memory_bytes, cpu_us;
    uint64_t data_bytes, disk_free_bytes, disk_bytes;
    double cores; /* In use over the last second. */
} kvg_machine_vitals;

struct kvg_console {
    kvg_console_env env;
    kvg_api_module module;
    uint64_t started_us, ticked_us; /* Monotonic. */
    kvg_spread disk_waits;          /* As of the last tick. */

    pthread_mutex_t lock; /* For all below. */
    kvg_flow_vitals *flows;
    size_t flow_count;
    kvg_machine_vitals machine;
    kvg_point points[KVG_HISTORY_POINTS]; /* A ring. */
    uint64_t point_count;
    json_t *running;         /* The configuration, with its secrets hidden. */
    bool reload_refused;     /* The last one. */
    uint64_t reloaded_at_us; /* Since 1970. */
};

static inline json_t *kvg_json_seconds(uint64_t duration_us)
{
    return json_real((double)duration_us / KVG_SECOND_US);
}

/* To the millisecond. */
static inline json_t *kvg_json_time(uint64_t at_us)
{
    return kvg_json_seconds(at_us - at_us % 1000);
}

/* Rounded to what a measurement is worth. Null for NAN. */
json_t *kvg_json_figure(double value);

/* ---- The endpoints. `call->context` is the console. ---- */

bool kvg_console_status(kvg_api_call *call, kvg_error *err);
bool kvg_console_history(kvg_api_call *call, kvg_error *err);
bool kvg_console_metrics(kvg_api_call *call, kvg_error *err);

bool kvg_console_clients(kvg_api_call *call, kvg_error *err);
bool kvg_console_hot_keys(kvg_api_call *call, kvg_error *err);
bool kvg_console_slow(kvg_api_call *call, kvg_error *err);
bool kvg_console_unsupported(kvg_api_call *call, kvg_error *err);
bool kvg_console_trace(kvg_api_call *call, kvg_error *err);

bool kvg_console_collections(kvg_api_call *call, kvg_error *err);
bool kvg_console_records(kvg_api_call *call, kvg_error *err);
bool kvg_console_record(kvg_api_call *call, kvg_error *err);

bool kvg_console_versions(kvg_api_call *call, kvg_error *err);
bool kvg_console_version(kvg_api_call *call, kvg_error *err);
bool kvg_console_diff(kvg_api_call *call, kvg_error *err);
bool kvg_console_revert_record(kvg_api_call *call, kvg_error *err);
bool kvg_console_changes(kvg_api_call *call, kvg_error *err);
bool kvg_console_erase_history(kvg_api_call *call, kvg_error *err);
bool kvg_console_revert_user(kvg_api_call *call, kvg_error *err);

/* ---- difference.c ---- */

/* A list of {path, before, after}, without the side that has nothing there. Either may be NULL. */
json_t *kvg_json_differences(json_t *before, json_t *after);

/* ---- problems.c ---- */

/* What needs the operator, worst first. */
json_t *kvg_console_problems(kvg_console *console, const kvg_survey *survey);

/* ---- redact.c ---- */

json_t *kvg_config_redact(const kvg_setting *root);

/* ---- browser.c ---- */

/* A collection that the caller may read, with the way to show it. */
typedef struct {
    const kvg_collection_info *info; /* NULL if it is gone. */
    const kvg_lens *lens;
    kvg_lens_subject subject;
} kvg_sight;

/* Both are for a session that has entered. The first fails with KVG_DENIED. */
bool kvg_sight_take(kvg_api_call *call, kvg_bytes collection, kvg_sight *out, kvg_error *err);
json_t *kvg_sight_key(const kvg_sight *sight, kvg_bytes key, kvg_bytes value);
json_t *kvg_sight_value(const kvg_sight *sight, kvg_bytes value);

/* Visits, in order and checking no right, the collections that start with `prefix` and come after
 * `after`, until `visit` fails or sets `is_done`. It lets other requests in between. */
typedef struct kvg_collection_walk kvg_collection_walk;
struct kvg_collection_walk {
    bool (*visit)(kvg_collection_walk *self, const kvg_collection_info *info, kvg_error *err);
    kvg_api_call *call;
    kvg_bytes prefix, after;
    bool is_done;
};
bool kvg_collections_walk(kvg_collection_walk *walk, kvg_error *err);

/* The collection that the request names, which has to exist; and the record, by `key` or `id`. */
bool kvg_sight_find(kvg_api_call *call, kvg_sight *out, kvg_error *err);
bool kvg_sight_read_key(kvg_api_call *call, const kvg_sight *sight, kvg_bytes *out, kvg_error *err);
/* out->data is NULL if the parameter is absent. */
bool kvg_sight_read_hex(kvg_api_call *call, const char *name, kvg_bytes *out, kvg_error *err);
