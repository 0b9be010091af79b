#include "protocols/fdb/client/watch.h"

#include "protocols/fdb/client/get.h"

typedef struct watch watch;
typedef LIST_HEAD(, watch) watch_list;

struct watch {
    kvg_fdb_operation operation;
    FDBDatabase *database;
    kvg_fdb_observer observer;
    FDBFuture *seen; /* The read of its key. */
    kvg_fdb_call call;

    /* Until the commit. They point into the attempt's arena. */
    kvg_bytes key;
    const kvg_fdb_write *write_before; /* The transaction's last to the key, or NULL. */
    bool listed;
    LIST_ENTRY(watch) same_key;
};

static kvg_fdb_value value_of(const FDBFuture *read)
{
    return (kvg_fdb_value){read->flag, kvg_buffer_bytes(&read->bytes)};
}

static kvg_fdb_write *own_write(const watch *self)
{
    const kvg_fdb_span *span =
        kvg_fdb_spans_at(self->operation.tr->attempt.draft.writes.root, self->key);
    return span == NULL ? NULL : span->value;
}

static void unlist(watch *self)
{
    if (self->listed)
        LIST_REMOVE(self, same_key);
    self->listed = false;
}

/* An own write whose outcome is not yet known counts as a change. */
static void compare(watch *self, const FDBFuture *seen)
{
    kvg_fdb_write *write = own_write(self);
    kvg_fdb_value now = {0};
    if (write != self->write_before &&
        (kvg_fdb_write_needs_stored(write) || kvg_fdb_write_is_unreadable(write) ||
         kvg_fdb_write_value(write, now, &self->operation.tr->arena, &now) != 0 ||
         !kvg_fdb_value_equal(now, value_of(seen))))
        kvg_fdb_future_finish(&self->operation.future, 0);
}

static void notice_key(const kvg_fdb_span *key)
{
    for (watch *self = LIST_FIRST((watch_list *)key->value), *next; self != NULL; self = next) {
        next = LIST_NEXT(self, same_key);
        if (self->seen->ready)
            compare(self, self->seen);
    }
}

void kvg_fdb_watches_notice(FDBTransaction *tr, const kvg_fdb_mutation *mutation)
{
    const kvg_fdb_span *watched = tr->attempt.watched.root;
    if (mutation->type == KVG_FDB_CLEAR_RANGE) {
        const kvg_range range = {.begin = mutation->key, .end = mutation->param};
        KVG_FDB_EACH_SPAN (key, watched, range)
            notice_key(key);
    } else if ((watched = kvg_fdb_spans_at(watched, mutation->key)) != NULL) {
        notice_key(watched);
    }
}

static void key_read(kvg_fdb_observer *observer, FDBFuture *seen)
{
    watch *self = KVG_CONTAINER(observer, watch, observer);
    if (seen->error != 0)
        kvg_fdb_future_finish(&self->operation.future, seen->error);
    else
        compare(self, seen);
}

static void answered(kvg_fdb_call *call, fdb_error_t error, const kvg_fdb_reply *reply)
{
    if (kvg_fdb_is_retryable(error))
        kvg_fdb_call_repeat_later(call);
    else
        kvg_fdb_future_finish(&KVG_CONTAINER(call, watch, call)->operation.future, error);
}

static void committed(kvg_fdb_operation *operation, fdb_error_t error)
{
    watch *self = (watch *)operation;
    unlist(self);
    if (error == 0) {
        kvg_fdb_call_prepare(&self->call, &(kvg_fdb_request){.kind = KVG_FDB_WATCH,
                                                             .key = self->key,
                                                             .value = value_of(self->seen)});
        error = kvg_fdb_call_start(&self->call, self->database->link);
    }
    if (error != 0)
        kvg_fdb_future_finish(&operation->future, error);
}

static void ended(FDBFuture *future)
{
    watch *self = (watch *)future;
    unlist(self);
    kvg_fdb_operation_move(&self->operation, NULL);
    kvg_fdb_call_end(&self->call);
    if (self->seen != NULL) {
        kvg_fdb_future_finish(self->seen, KVG_FDB_OPERATION_CANCELLED);
        kvg_fdb_future_release(self->seen);
    }
    self->database->watch_count--;
    kvg_fdb_database_release(self->database);
}

static bool list_by_key(watch *self, FDBTransaction *tr, kvg_bytes key)
{
    kvg_fdb_spans *watched = &tr->attempt.watched;
    if (kvg_fdb_spans_at(watched->root, key) == NULL) {
        kvg_range range;
        watch_list *empty = KVG_NEW(&tr->arena, watch_list, 1, NULL);
        if (empty == NULL || !kvg_fdb_range_of_key(key, &tr->arena, &range) ||
            !kvg_fdb_spans_assign(watched, &tr->arena, range, empty))
            return false;
    }
    const kvg_fdb_span *span = kvg_fdb_spans_at(watched->root, key);
    LIST_INSERT_HEAD((watch_list *)span->value, self, same_key);
    self->listed = true;
    self->key = span->begin;
    return true;
}

static fdb_error_t admit(FDBTransaction *tr, kvg_bytes key)
{
    const fdb_error_t error = kvg_fdb_get_admit(tr, key);
    if (error != 0)
        return error;
    if (tr->options.hide_own_writes)
        return KVG_FDB_WATCHES_DISABLED;
    if (tr->database->watch_count >= tr->database->max_watches)
        return KVG_FDB_TOO_MANY_WATCHES;
    return kvg_fdb_mutation_check(&(kvg_fdb_mutation){.type = KVG_FDB_CLEAR, .key = key});
}

FDBFuture *fdb_transaction_watch(FDBTransaction *tr, const uint8_t *key, int key_length)
{
    const kvg_bytes name = kvg_fdb_argument(key, key_length);
    kvg_fdb_lock();
    const fdb_error_t error = admit(tr, name);
    if (error != 0)
        return kvg_fdb_unlock_with_future(kvg_fdb_future_ready(error));
    watch *self = kvg_fdb_operation_new(sizeof *self, tr, &tr->followers, ended);
    FDBFuture *future = &self->operation.future;
    self->operation.resume = committed;
    self->observer.read = key_read;
    self->call.answered = answered;
    self->database = tr->database;
    self->database->references++;
    self->database->watch_count++;
    if (!list_by_key(self, tr, name)) {
        kvg_fdb_transaction_defer(tr, KVG_FDB_NO_MEMORY);
        return kvg_fdb_unlock_with_future(future);
    }
    self->write_before = own_write(self);
    FDBFuture *seen = kvg_fdb_get(tr, name, false, &self->observer);
    if (future->ready)
        kvg_fdb_future_release(seen);
    else
        self->seen = seen;
    return kvg_fdb_unlock_with_future(future);
}
