/* udf.h: a record UDF as an edit, the warm Lua states that run it, and stream UDFs. All on one
 * worker's fibers.
 */
#pragma once

#include "protocols/aerospike/model/exp/exp.h"
#include "protocols/aerospike/udf/library.h"
#include "protocols/aerospike/wire/message.h"

enum {
    /* A call may take as long as its client waits for it, up to the second of these. */
    KVG_AS_UDF_DEFAULT_TIMEOUT_MS = 1000,
    KVG_AS_UDF_MAX_TIMEOUT_MS = 10000,
    /* Calls in progress on one worker. Another waits for its turn, within its time. */
    KVG_AS_UDF_MAX_RUNNING = 16,
};

/* One worker's states. Zeroed is empty. */
typedef struct {
    struct kvg_as_vm *idle[KVG_AS_UDF_MAX_RUNNING];
    size_t idle_count;
    size_t running;
} kvg_as_udf_pool;

/* No call may be running. Any thread. */
void kvg_as_udf_pool_free(kvg_as_udf_pool *pool);

/* The edit's reply is the op SUCCESS. A failure in Lua is KVG_AS_UDF_FAILED, with its message. */
typedef struct {
    kvg_edit edit;
    const kvg_as_message *request;
    const kvg_as_exp *filter;
    const kvg_as_library *library;
    kvg_as_udf_pool *pool;
    uint64_t deadline_us; /* Set by the first run, so that reruns share one allowance. */
} kvg_as_udf;

/* Refuses a request that could succeed on no record. *out borrows the first four arguments. */
bool kvg_as_udf_edit(const kvg_as_message *request, const kvg_as_exp *filter,
                     const kvg_as_library *library, kvg_as_udf_pool *pool, kvg_as_udf *out,
                     kvg_error *err);

/* Where a stream UDF gets its records, and puts its values. Both may park. */
typedef struct kvg_as_stream kvg_as_stream;
struct kvg_as_stream {
    /* Lends the next until it is called again; NULL after the last. */
    bool (*read)(kvg_as_stream *stream, const kvg_as_subject **out, kvg_error *err);
    void (*write)(kvg_as_stream *stream, kvg_bytes value);
};

/* Runs a stream UDF in a state of its own. Each record may take as long as one call. */
bool kvg_as_udf_aggregate(const kvg_as_message *request, const kvg_as_library *library,
                          kvg_as_stream *stream, kvg_error *err);

/* Compiles the module without running it. Fails with KVG_AS_UDF_FAILED and Lua's message. */
bool kvg_as_udf_check_syntax(kvg_as_udf_pool *pool, const kvg_as_module *module, kvg_error *err);
