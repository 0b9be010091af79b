/* operate.h: a request's ops, run in order on one record. Every get, put and delete is one. */
#pragma once

#include "protocols/aerospike/model/exp/exp.h"

enum {
    KVG_AS_MAX_ANSWER_BYTES = 64 * 1024 * 1024, /* Of the ops in the reply about one record. */
    /* A read's TTL is the share of its life, in percent, below which a record is to be renewed. */
    KVG_AS_MAX_RENEWAL_PERCENT = 100,
};

/* Refuses a request that could succeed on no record. The rest take only requests that pass. */
bool kvg_as_operate_check(const kvg_as_message *request, kvg_error *err);

static inline kvg_as_subject kvg_as_subject_of_edit(kvg_as_record *record,
                                                    const kvg_as_message *request,
                                                    const kvg_edit_call *call)
{
    return (kvg_as_subject){record, call->old, call->key.data, request->set, call->now_us};
}

/* Opens the subject's record for the request. Fails with KVG_FILTERED if it exists and does not
 * pass the filter, which may be NULL. */
static inline bool kvg_as_subject_admit(const kvg_as_subject *subject,
                                        const kvg_as_message *request, const kvg_as_exp *filter,
                                        kvg_arena *arena, kvg_error *err)
{
    const kvg_record *stored = subject->header;
    bool passes = true;
    return kvg_as_record_open(stored != NULL ? stored->value : (kvg_bytes){0}, arena,
                              subject->record, err) &&
           (filter == NULL || stored == NULL ||
            kvg_as_filter_test(filter, subject, &passes, err)) &&
           (passes || kvg_fail(err, KVG_FILTERED, "the record does not pass the filter")) &&
           kvg_as_record_adopt_key(subject->record, request, err);
}

/* Whether a read has any use for the record's value. */
static inline bool kvg_as_operate_needs_value(const kvg_as_message *request)
{
    return !(request->flags & KVG_AS_NO_BINS);
}

/* Runs a read: appends the reply's ops to `out` and sets *op_count. It uses up the record. After a
 * failure, `out` may hold some of them. */
bool kvg_as_operate_read(const kvg_as_message *request, const kvg_as_subject *subject,
                         kvg_buffer *out, uint32_t *op_count, kvg_error *err);

/* A write or a delete, with its policies, as an edit whose reply is the reply's ops. */
typedef struct {
    kvg_edit edit;
    const kvg_as_message *request;
    const kvg_as_exp *filter;
} kvg_as_operate;

kvg_as_operate kvg_as_operate_edit(const kvg_as_message *request, const kvg_as_exp *filter);
