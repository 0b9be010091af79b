/* Operations, as a protocol hands them in. */
#include "gateway/engine/history.h"
#include "gateway/engine/txn.h"

enum { BATCH_RESULT_BYTES = 1024 * 1024 };

bool kvg_op_admit(kvg_session *session, const kvg_op *op, const kvg_layout **out, kvg_error *err)
{
    const kvg_layout *layout = *out = op->collection->layout;
    const bool reads_only = op->kind == KVG_OP_GET || op->kind == KVG_OP_SCAN;
    if (!kvg_session_authorize(session, layout, reads_only ? KVG_RIGHT_READ : KVG_RIGHT_WRITE, err))
        return false;
    if (!op->collection->dropped && (op->schema == NULL || op->schema == layout->info.schema))
        return true;
    kvg_session_saw_catalog(session, session->engine->catalog->changed_at);
    return kvg_fail_redefined(layout, err);
}

bool kvg_op_get(const kvg_view *view, kvg_op *op, kvg_arena *arena, kvg_error *err)
{
    const bool with_value = !(op->flags & KVG_OP_NO_VALUES) || op->guard.filter != NULL;
    kvg_record record;
    return kvg_view_get(view, op->key, with_value, arena, &record, err) &&
           kvg_op_guard(op, kvg_view_shows(view, &record) ? &record : NULL, arena, err);
}

static bool read_alone(kvg_session *session, kvg_op *op, kvg_arena *arena, kvg_error *err)
{
    kvg_engine *engine = session->engine;
    kvg_view view = {.session = session, .version = op->at_version};
    if (view.version != 0 && view.version > engine->last_version) {
        pthread_mutex_lock(&engine->commit_lock);
        const bool settled = kvg_version_settle(engine, view.version, err);
        pthread_mutex_unlock(&engine->commit_lock);
        if (!settled)
            return false;
    }
    for (;;) {
        if (!kvg_op_admit(session, op, &view.layout, err) ||
            (view.version != 0 && !kvg_history_reaches(view.layout, view.version, err)))
            return false;
        if (op->kind == KVG_OP_GET ? kvg_op_get(&view, op, arena, err)
                                   : kvg_view_scan(&view, op, arena, NULL, err))
            return true;
        /* A truncation ends the snapshot that a long scan took for itself. */
        if (err->code != KVG_TOO_OLD || view.version != 0 || op->collection->layout == view.layout)
            return false;
    }
}

static bool try_write(kvg_session *session, kvg_op *op, kvg_setback *setback, kvg_arena *arena,
                      kvg_error *err)
{
    kvg_view view = {.session = session};
    op->result = (kvg_result){0};
    if (!kvg_op_admit(session, op, &view.layout, err))
        return false;
    const bool for_undo = kvg_layout_keeps_undo(view.layout);
    kvg_change change;
    if (!kvg_change_read(&view, op->key, for_undo || kvg_op_needs_value(op), arena, &change, err) ||
        !kvg_change_decide(&view, op, &change, arena, err))
        return false;
    if (!change.writes)
        return true;
    if (change.versionstamp.target != KVG_STAMP_NONE)
        return kvg_fail(err, KVG_INVALID, "only a write in a COMMIT can have a versionstamp");
    kvg_proposal proposal = {.changes = &change, .change_count = 1, .refusal = &op->result};
    if (!kvg_change_index(&change, for_undo, arena, err) ||
        !kvg_commit_changes(session, &proposal, setback, arena, err))
        return false;
    op->result.record.version = change.record.version;
    return true;
}

static bool write_alone(kvg_session *session, kvg_op *op, kvg_arena *arena, kvg_error *err)
{
    kvg_attempts attempts = kvg_attempts_begin(session, arena);
    bool ok;
    while (!(ok = try_write(session, op, &attempts.setback, arena, err)) &&
           kvg_retry(session, &attempts, arena, err))
        continue;
    kvg_attempts_end(session, &attempts);
    return ok;
}

static bool dispatch(kvg_session *session, kvg_op *op, kvg_arena *arena, kvg_error *err)
{
    if (session->txn != NULL) {
        const kvg_layout *layout;
        if (op->kind == KVG_OP_COMMIT || op->at_version != 0)
            return kvg_fail(err, KVG_INVALID, "a transaction is open already");
        return kvg_op_admit(session, op, &layout, err) &&
               kvg_txn_run(session, op, layout, arena, err);
    }
    switch (op->kind) {
    case KVG_OP_GET:
    case KVG_OP_SCAN:
        return read_alone(session, op, arena, err);
    case KVG_OP_CLEAR: {
        kvg_op clear = *op;
        const kvg_commit_request alone = {.ops = &clear, .op_count = 1};
        return kvg_txn_run_gathered(session, &alone, arena, &op->result, err);
    }
    case KVG_OP_COMMIT:
        return kvg_txn_run_gathered(session, &op->commit, arena, &op->result, err);
    default:
        return write_alone(session, op, arena, err);
    }
}

static bool run_one(kvg_session *session, kvg_op *op, kvg_arena *arena)
{
    static const kvg_error NO_MEMORY = {.code = KVG_NO_MEMORY, .message = "out of memory"};
    kvg_error err;
    op->result = (kvg_result){0};
    if (dispatch(session, op, arena, &err))
        return true;
    kvg_error *kept = kvg_arena_alloc(arena, sizeof err, NULL);
    if (kept != NULL)
        *kept = err;
    op->result.error = kept != NULL ? kept : &NO_MEMORY;
    op->result.written = false;
    return false;
}

bool kvg_run(kvg_session *session, kvg_op *op, kvg_arena *arena)
{
    session->now_us = kvg_engine_now_us(session->engine);
    return run_one(session, op, arena);
}

void kvg_prefetch(const kvg_op *ops, size_t count)
{
    kvg_lookup lookups[KVG_BATCH_OPS];
    size_t gathered = 0;
    kvg_store *store = NULL;
    for (size_t i = 0; i <= count; i++) {
        const kvg_op_kind kind = i < count ? ops[i].kind : KVG_OP_GET;
        if (kind == KVG_OP_SCAN || kind == KVG_OP_CLEAR || kind == KVG_OP_COMMIT)
            continue;
        kvg_table *table = i < count ? ops[i].collection->layout->table : NULL;
        if (gathered > 0 && (table == NULL || table->store != store || gathered == KVG_BATCH_OPS)) {
            if (store->calls->prefetch != NULL)
                store->calls->prefetch(store, lookups, gathered);
            gathered = 0;
        }
        if (table != NULL) {
            store = table->store;
            lookups[gathered++] = (kvg_lookup){table, ops[i].key};
        }
    }
}

static size_t result_bytes(const kvg_op *op)
{
    const kvg_result *result = &op->result;
    size_t bytes = result->old.value.size + result->reply.size;
    if (op->kind == KVG_OP_SCAN && result->error == NULL && !(op->flags & KVG_OP_COUNT)) {
        for (size_t i = 0; i < result->count; i++)
            bytes += sizeof(kvg_row) + result->rows[i].record.value.size;
    }
    return bytes + (op->kind == KVG_OP_EDIT ? result->record.value.size : 0);
}

size_t kvg_run_batch(kvg_session *session, kvg_op *ops, size_t count, kvg_arena *arena)
{
    size_t ran = 0;
    for (size_t bytes = 0; ran < count && bytes < BATCH_RESULT_BYTES; ran++) {
        if (ran % KVG_BATCH_OPS == 0) {
            session->now_us = kvg_engine_now_us(session->engine);
            if (count > 1)
                kvg_prefetch(ops + ran, KVG_MIN(count - ran, (size_t)KVG_BATCH_OPS));
        }
        run_one(session, &ops[ran], arena);
        bytes += result_bytes(&ops[ran]);
    }
    return ran;
}
