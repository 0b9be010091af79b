#include "protocols/fdb/client/read.h"

#include "protocols/fdb/client/commit.h"

static void send_request(kvg_fdb_read *read)
{
    FDBTransaction *tr = read->operation.tr;
    read->request.version = tr->attempt.read_version;
    if (read->request.version == 0) {
        tr->attempt.version_bearer = &read->operation;
    } else if (read->request.kind == KVG_FDB_VERSION) {
        read->kind->take(read, &(kvg_fdb_reply){.version = read->request.version});
        return;
    }
    kvg_fdb_call_prepare(&read->call, &read->request);
    const fdb_error_t error = kvg_fdb_call_start(&read->call, tr->database->link);
    if (error != 0)
        kvg_fdb_read_finish(read, error);
}

void kvg_fdb_read_fetch(kvg_fdb_read *read, kvg_fdb_request request)
{
    FDBTransaction *tr = read->operation.tr;
    read->request = request;
    if (tr->attempt.version_bearer != NULL)
        kvg_fdb_operation_move(&read->operation, &tr->parked_reads);
    else
        send_request(read);
}

/* Lets the parked reads go: all, if the version is known, or else one to fetch it. */
static void relieve_bearer(FDBTransaction *tr)
{
    tr->attempt.version_bearer = NULL;
    while (tr->attempt.version_bearer == NULL && !TAILQ_EMPTY(&tr->parked_reads)) {
        kvg_fdb_operation *next = TAILQ_FIRST(&tr->parked_reads);
        kvg_fdb_operation_move(next, &tr->reads);
        send_request((kvg_fdb_read *)next);
    }
}

static void answered(kvg_fdb_call *call, fdb_error_t error, const kvg_fdb_reply *reply)
{
    kvg_fdb_read *read = KVG_CONTAINER(call, kvg_fdb_read, call);
    FDBTransaction *tr = read->operation.tr;
    if (error == KVG_FDB_FUTURE_VERSION && !read->waited_for_version) {
        read->waited_for_version = true;
        kvg_fdb_call_repeat_later(call);
    } else if (error != 0) {
        kvg_fdb_read_finish(read, error);
    } else {
        if (tr->attempt.version_bearer == &read->operation) {
            tr->attempt.read_version = reply->version;
            relieve_bearer(tr);
        }
        if (call->kind != KVG_FDB_VERSION)
            kvg_fdb_transaction_charge(tr, reply->data.size);
        read->kind->take(read, reply);
    }
}

static void ended(FDBFuture *future)
{
    kvg_fdb_read *read = (kvg_fdb_read *)future;
    FDBTransaction *tr = read->operation.tr;
    kvg_fdb_call_end(&read->call);
    if (read->kind->ended != NULL)
        read->kind->ended(read);
    if (read->observer != NULL)
        read->observer->read(read->observer, future);
    kvg_fdb_operation_move(&read->operation, NULL);
    if (tr->attempt.version_bearer == &read->operation)
        relieve_bearer(tr);
    kvg_fdb_commit_proceed(tr);
}

void *kvg_fdb_read_new(size_t size_bytes, FDBTransaction *tr, const kvg_fdb_read_kind *kind)
{
    kvg_fdb_read *read = kvg_fdb_operation_new(size_bytes, tr, &tr->reads, ended);
    read->kind = kind;
    read->call.answered = answered;
    return read;
}

void kvg_fdb_read_finish(kvg_fdb_read *read, fdb_error_t error)
{
    kvg_fdb_attempt *attempt = &read->operation.tr->attempt;
    if (attempt->read_error == 0 && error != KVG_FDB_MAPPED_OWN_WRITES)
        attempt->read_error = error;
    kvg_fdb_future_finish(&read->operation.future, error);
}

static void take_version(kvg_fdb_read *read, const kvg_fdb_reply *reply)
{
    read->operation.future.number = (int64_t)reply->version;
    kvg_fdb_read_finish(read, 0);
}

FDBFuture *fdb_transaction_get_read_version(FDBTransaction *tr)
{
    static const kvg_fdb_read_kind kind = {.take = take_version};
    kvg_fdb_lock();
    /* A version that is known can be asked for during the commit too. */
    const fdb_error_t error =
        tr->attempt.read_version != 0 ? tr->attempt.failure : kvg_fdb_transaction_admit(tr);
    if (error != 0)
        return kvg_fdb_unlock_with_future(kvg_fdb_future_ready(error));
    kvg_fdb_read *read = kvg_fdb_read_new(sizeof *read, tr, &kind);
    kvg_fdb_read_fetch(read, (kvg_fdb_request){.kind = KVG_FDB_VERSION});
    return kvg_fdb_unlock_with_future(&read->operation.future);
}

void fdb_transaction_set_read_version(FDBTransaction *tr, int64_t version)
{
    kvg_fdb_lock();
    if (tr->attempt.read_version != 0 || tr->attempt.version_bearer != NULL)
        kvg_fdb_transaction_defer(tr, KVG_FDB_READ_VERSION_ALREADY_SET);
    else if (version <= 0)
        kvg_fdb_transaction_defer(tr, KVG_FDB_VERSION_INVALID);
    else
        tr->attempt.read_version = (uint64_t)version;
    kvg_fdb_unlock();
}
