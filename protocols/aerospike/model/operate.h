/* operate.h: a request's ops, run in order on one record. Every get, put and delete is one. */
#pragma once

#include "protocols/aerospike/model/record.h"

enum {
    /* A list, map or append op costs the size of its bin, and more for each member that it passes
     * or sorts. Once a request has spent this much, its next such op is refused. */
    KVG_AS_MAX_WORK_BYTES = 1024 * 1024 * 1024,
    KVG_AS_MAX_ANSWER_BYTES = 64 * 1024 * 1024, /* Of the ops in the reply about one record. */
};

/* Refuses a request that could succeed on no record. The rest take only requests that pass. */
bool kvg_as_operate_check(const kvg_as_message *request, kvg_error *err);

/* Whether a read has any use for the record's value. */
static inline bool kvg_as_operate_needs_value(const kvg_as_message *request)
{
    return !(request->flags & KVG_AS_NO_BINS);
}

/* Runs a read: appends the reply's ops to `out` and sets *op_count. It uses up `record`. After a
 * failure, `out` may hold some of them. */
bool kvg_as_operate_read(const kvg_as_message *request, kvg_as_record *record, kvg_buffer *out,
                         uint32_t *op_count, kvg_error *err);

/* A write or a delete, with its policies, as an edit whose reply is the reply's ops. */
typedef struct {
    kvg_edit edit;
    const kvg_as_message *request;
} kvg_as_operate;

kvg_as_operate kvg_as_operate_edit(const kvg_as_message *request);
