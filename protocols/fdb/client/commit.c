#include "protocols/fdb/client/commit.h"

typedef struct {
    kvg_fdb_operation operation;
    kvg_fdb_call call;
} commit;

static void resume_all(kvg_fdb_operations *list, fdb_error_t error)
{
    for (kvg_fdb_operation *next; (next = TAILQ_FIRST(list)) != NULL;) {
        kvg_fdb_operation_move(next, NULL);
        next->resume(next, error);
    }
}

/* Whoever sees the commit ready must find its versionstamp ready too, so that comes first. */
static void conclude(commit *self, fdb_error_t error)
{
    resume_all(&self->operation.tr->followers, error);
    kvg_fdb_future_finish(&self->operation.future, error);
}

/* The commit has conflicted whatever this answer is, and a failure leaves nothing to report. */
static void conflicts_answered(kvg_fdb_call *call, fdb_error_t error, const kvg_fdb_reply *reply)
{
    commit *self = KVG_CONTAINER(call, commit, call);
    FDBTransaction *tr = self->operation.tr;
    kvg_bytes rest;
    bool ok = kvg_arena_copy(&tr->arena, reply->data, &rest, NULL);
    for (kvg_fdb_row row; ok && kvg_fdb_row_next(&rest, &row);)
        ok = kvg_fdb_spans_assign(&tr->attempt.conflicting, &tr->arena,
                                  (kvg_range){.begin = row.key, .end = row.value}, tr);
    if (!ok)
        tr->attempt.conflicting = (kvg_fdb_spans){0};
    conclude(self, KVG_FDB_NOT_COMMITTED);
}

static bool ask_for_conflicts(commit *self, FDBTransaction *tr)
{
    self->call.answered = conflicts_answered;
    kvg_fdb_call_prepare(&self->call, &(kvg_fdb_request){.kind = KVG_FDB_CONFLICTS,
                                                         .version = tr->attempt.read_version});
    kvg_fdb_draft_encode_reads(&tr->attempt.draft, &self->call.body);
    return self->call.body.size <= KVG_FDB_MAX_BODY_BYTES &&
           kvg_fdb_call_start(&self->call, tr->database->link) == 0;
}

static void answered(kvg_fdb_call *call, fdb_error_t error, const kvg_fdb_reply *reply)
{
    commit *self = KVG_CONTAINER(call, commit, call);
    FDBTransaction *tr = self->operation.tr;
    tr->attempt.committed_version = reply->version;
    if (error != KVG_FDB_NOT_COMMITTED || !tr->options.report_conflicts ||
        !ask_for_conflicts(self, tr))
        conclude(self, error);
}

static void ended(FDBFuture *future)
{
    commit *self = (commit *)future;
    FDBTransaction *tr = self->operation.tr;
    tr->attempt.waiting_commit = NULL;
    kvg_fdb_call_end(&self->call);
    kvg_fdb_operation_move(&self->operation, NULL);
    resume_all(&tr->followers, KVG_FDB_TRANSACTION_CANCELLED); /* Any are left only if it was. */
}

static fdb_error_t send_draft(commit *self, FDBTransaction *tr)
{
    if (tr->options.read_lock_aware && !tr->options.lock_aware)
        return KVG_FDB_READ_ONLY;
    kvg_fdb_call_prepare(&self->call, &(kvg_fdb_request){.kind = KVG_FDB_COMMIT,
                                                         .version = tr->attempt.read_version});
    const fdb_error_t error = kvg_fdb_draft_encode(
        &tr->attempt.draft, (size_t)tr->options.size_limit_bytes, &self->call.body);
    return error != 0 ? error : kvg_fdb_call_start(&self->call, tr->database->link);
}

void kvg_fdb_commit_proceed(FDBTransaction *tr)
{
    if (tr->attempt.failure != 0 || kvg_fdb_transaction_is_reading(tr))
        return;
    resume_all(&tr->after_reads, 0);
    commit *self = (commit *)tr->attempt.waiting_commit;
    if (self == NULL)
        return;
    tr->attempt.waiting_commit = NULL;
    fdb_error_t error = tr->attempt.read_error;
    if (error != 0 || !kvg_fdb_draft_has_writes(&tr->attempt.draft) ||
        (error = send_draft(self, tr)) != 0)
        conclude(self, error);
}

FDBFuture *fdb_transaction_commit(FDBTransaction *tr)
{
    kvg_fdb_lock();
    const fdb_error_t error = kvg_fdb_transaction_admit(tr);
    if (error != 0) {
        if (!tr->attempt.commit_begun)
            resume_all(&tr->followers, error);
        return kvg_fdb_unlock_with_future(kvg_fdb_future_ready(error));
    }
    commit *self = kvg_fdb_operation_new(sizeof *self, tr, &tr->others, ended);
    self->call.answered = answered;
    tr->attempt.commit_begun = true;
    tr->attempt.waiting_commit = &self->operation;
    kvg_fdb_commit_proceed(tr);
    return kvg_fdb_unlock_with_future(&self->operation.future);
}

fdb_error_t fdb_transaction_get_committed_version(FDBTransaction *tr, int64_t *out)
{
    kvg_fdb_lock();
    *out = tr->attempt.committed_version != 0 ? (int64_t)tr->attempt.committed_version : -1;
    return kvg_fdb_unlock_with(0);
}

static void stamp_committed(kvg_fdb_operation *operation, fdb_error_t error)
{
    const uint64_t version = operation->tr->attempt.committed_version;
    kvg_buffer_put_be64(&operation->future.bytes, version);
    kvg_buffer_put_be16(&operation->future.bytes, 0);
    kvg_fdb_future_finish(&operation->future, error != 0     ? KVG_FDB_INVALID_COMMIT_VERSION
                                              : version == 0 ? KVG_FDB_NO_COMMIT_VERSION
                                                             : 0);
}

static void stamp_ended(FDBFuture *future)
{
    kvg_fdb_operation_move((kvg_fdb_operation *)future, NULL);
}

FDBFuture *fdb_transaction_get_versionstamp(FDBTransaction *tr)
{
    kvg_fdb_lock();
    const fdb_error_t error = kvg_fdb_transaction_admit(tr);
    if (error != 0)
        return kvg_fdb_unlock_with_future(kvg_fdb_future_ready(error));
    kvg_fdb_operation *stamp =
        kvg_fdb_operation_new(sizeof *stamp, tr, &tr->followers, stamp_ended);
    stamp->resume = stamp_committed;
    return kvg_fdb_unlock_with_future(&stamp->future);
}
