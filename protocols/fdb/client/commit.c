#include "protocols/fdb/client/commit.h"

typedef struct {
    kvg_fdb_operation operation;
    kvg_fdb_call call;
} commit;

static void tell_followers(FDBTransaction *tr, fdb_error_t error)
{
    for (kvg_fdb_operation *follower; (follower = TAILQ_FIRST(&tr->followers)) != NULL;) {
        kvg_fdb_operation_move(follower, NULL);
        follower->committed(follower, error);
    }
}

/* Whoever sees the commit ready must find its versionstamp ready too, so that comes first. */
static void conclude(commit *self, fdb_error_t error)
{
    tell_followers(self->operation.tr, error);
    kvg_fdb_future_finish(&self->operation.future, error);
}

static void answered(kvg_fdb_call *call, fdb_error_t error, const kvg_fdb_reply *reply)
{
    commit *self = KVG_CONTAINER(call, commit, call);
    self->operation.tr->attempt.committed_version = reply->version;
    conclude(self, error);
}

static void ended(FDBFuture *future)
{
    commit *self = (commit *)future;
    FDBTransaction *tr = self->operation.tr;
    tr->attempt.waiting_commit = NULL;
    kvg_fdb_call_end(&self->call);
    kvg_fdb_operation_move(&self->operation, NULL);
    tell_followers(tr, KVG_FDB_TRANSACTION_CANCELLED); /* Any are left only if it was. */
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
    commit *self = (commit *)tr->attempt.waiting_commit;
    if (self == NULL || tr->attempt.failure != 0 || !TAILQ_EMPTY(&tr->reads) ||
        !TAILQ_EMPTY(&tr->parked_reads))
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
            tell_followers(tr, error);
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
    stamp->committed = stamp_committed;
    return kvg_fdb_unlock_with_future(&stamp->future);
}
