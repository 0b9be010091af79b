#include "protocols/fdb/client/get.h"

#include "protocols/fdb/client/special.h"

typedef struct {
    kvg_fdb_read read;
    kvg_fdb_write *own_write; /* The last one to the key before this read, or NULL. */
} get;

static void deliver(get *self, kvg_fdb_value value)
{
    kvg_fdb_operation *operation = &self->read.operation;
    const fdb_error_t error =
        self->own_write == NULL
            ? 0
            : kvg_fdb_write_value(self->own_write, value, &operation->tr->arena, &value);
    operation->future.flag = value.present;
    kvg_buffer_put(&operation->future.bytes, value.bytes);
    kvg_fdb_read_finish(&self->read, error);
}

static void take(kvg_fdb_read *read, const kvg_fdb_reply *reply)
{
    deliver((get *)read, (kvg_fdb_value){reply->flag, reply->data});
}

static fdb_error_t start(get *self, FDBTransaction *tr, kvg_bytes key, bool snapshot)
{
    kvg_fdb_draft *draft = &tr->attempt.draft;
    const kvg_fdb_view view =
        kvg_fdb_sees_own_writes(tr, snapshot) ? kvg_fdb_draft_view(draft) : (kvg_fdb_view){0};
    const kvg_fdb_span *own = kvg_fdb_spans_at(view.writes, key);
    self->own_write = own == NULL ? NULL : own->value;
    if (!tr->options.bypass_unreadable &&
        (kvg_fdb_spans_at(view.unreadable, key) != NULL ||
         (own != NULL && kvg_fdb_write_is_unreadable(self->own_write))))
        return KVG_FDB_UNREADABLE;

    kvg_range range;
    if (!kvg_fdb_range_of_key(key, &tr->arena, &range) ||
        (!snapshot && kvg_fdb_draft_add_read(draft, view, range) != 0))
        return KVG_FDB_NO_MEMORY;
    if (own != NULL && !kvg_fdb_write_needs_stored(self->own_write))
        deliver(self, (kvg_fdb_value){0});
    else
        kvg_fdb_read_fetch(&self->read, (kvg_fdb_request){.kind = KVG_FDB_GET, .key = range.begin});
    return 0;
}

FDBFuture *kvg_fdb_get(FDBTransaction *tr, kvg_bytes key, bool snapshot, kvg_fdb_observer *observer)
{
    static const kvg_fdb_read_kind kind = {.take = take};
    get *self = kvg_fdb_read_new(sizeof *self, tr, &kind);
    self->read.observer = observer;
    tr->attempt.has_read = true;
    const fdb_error_t error = start(self, tr, kvg_fdb_shorten_key(key), snapshot);
    if (error != 0)
        kvg_fdb_read_finish(&self->read, error);
    return &self->read.operation.future;
}

fdb_error_t kvg_fdb_get_admit(FDBTransaction *tr, kvg_bytes key)
{
    const fdb_error_t error = kvg_fdb_transaction_admit(tr);
    const bool legal = kvg_bytes_compare(key, kvg_fdb_transaction_read_end(tr)) < 0 ||
                       kvg_bytes_equal(key, KVG_FDB_METADATA_VERSION);
    return error != 0 || legal ? error : KVG_FDB_KEY_OUTSIDE_RANGE;
}

FDBFuture *fdb_transaction_get(FDBTransaction *tr, const uint8_t *key, int key_length,
                               fdb_bool_t snapshot)
{
    const kvg_bytes name = kvg_fdb_argument(key, key_length);
    kvg_fdb_lock();
    if (kvg_bytes_start_with(name, KVG_FDB_SPECIAL_KEYS))
        return kvg_fdb_unlock_with_future(kvg_fdb_special_get(tr, name));
    const fdb_error_t error = kvg_fdb_get_admit(tr, name);
    return kvg_fdb_unlock_with_future(error != 0 ? kvg_fdb_future_ready(error)
                                                 : kvg_fdb_get(tr, name, snapshot, NULL));
}
