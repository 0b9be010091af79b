/* Operations inside a transaction. */
#include "gateway/engine/txn.h"

#include "gateway/ir/key.h"

enum { CLEAR_PAGE_ROWS = 4096 };

/* ---- Reading ---- */

/* A collection that has changed since the snapshot may have no undo that old. While nothing that
 * the transaction has used has changed, the snapshot can move to the present instead. */
static bool fit_snapshot(kvg_txn *txn, const kvg_txn_part *joining, kvg_arena *arena,
                         kvg_error *err)
{
    if (txn->snapshot.version >= kvg_layout_changed_at(joining->layout) &&
        txn->snapshot.version >= kvg_part_collection(joining)->activity->undo_since &&
        txn->snapshot.version != 0)
        return true;
    for (const kvg_txn_part *used = joining->next; used != NULL; used = used->next) {
        if (!kvg_part_is_current(txn, used, true, arena, err))
            return kvg_history_reaches(joining->layout, txn->snapshot.version, err) ||
                   kvg_fail_conflict(joining, err);
    }
    if (txn->snapshot.version == 0)
        txn->moment.now_us = txn->session->now_us = kvg_engine_now_us(txn->session->engine);
    kvg_snapshot_take(txn->session->engine, &txn->snapshot);
    return true;
}

static bool use(kvg_txn *txn, const kvg_layout *layout, kvg_arena *arena, kvg_txn_part **out,
                kvg_error *err)
{
    kvg_collection *collection = layout->info.collection;
    for (*out = txn->parts; *out != NULL; *out = (*out)->next) {
        if (kvg_part_collection(*out) == collection)
            return kvg_same_shape((*out)->layout, layout) || kvg_fail_conflict(*out, err);
    }
    if (!kvg_layout_check_transactions(layout, err))
        return false;
    kvg_txn_part *joining = *out = KVG_NEW(&txn->arena, kvg_txn_part, 1, err);
    if (joining == NULL)
        return false;
    if (!collection->has_had_transactions)
        collection->has_had_transactions = true;
    joining->layout = layout;
    joining->next = txn->parts;
    kvg_layer_init(&joining->own);

    kvg_engine *engine = txn->session->engine;
    pthread_mutex_lock(&engine->commit_lock);
    const bool opened =
        (txn->parts == NULL || kvg_layouts_check_one_domain(kvg_part_collection(txn->parts)->layout,
                                                            collection->layout, err)) &&
        kvg_history_open(engine, collection, err);
    const bool ok = opened && fit_snapshot(txn, joining, arena, err);
    if (ok)
        txn->parts = joining;
    else if (opened)
        kvg_history_close(engine, collection);
    pthread_mutex_unlock(&engine->commit_lock);
    return ok;
}

static bool note_read(kvg_txn *txn, kvg_txn_part *used, uint32_t index, kvg_range range,
                      kvg_error *err)
{
    kvg_txn_read *reads =
        kvg_arena_extend(&txn->arena, used->reads, used->read_count, sizeof *reads, err);
    if (reads == NULL || !kvg_arena_copy(&txn->arena, range.begin, &range.begin, err) ||
        !kvg_arena_copy(&txn->arena, range.end, &range.end, err))
        return false;
    reads[used->read_count++] = (kvg_txn_read){index, range};
    used->reads = reads;
    return true;
}

static bool note_key_read(kvg_txn *txn, kvg_txn_part *used, kvg_bytes key, kvg_arena *arena,
                          kvg_error *err)
{
    kvg_range only = {.begin = key};
    return kvg_layer_find(&used->own, key) != NULL ||
           (kvg_key_successor(key, arena, &only.end, err) &&
            note_read(txn, used, KVG_PRIMARY_INDEX, only, err));
}

static bool read_range_of(const kvg_view *view, kvg_txn_part *used, kvg_op *scan, kvg_arena *arena,
                          kvg_error *err)
{
    kvg_range covered;
    return kvg_view_scan(view, scan, arena, &covered, err) &&
           note_read(view->session->txn, used, scan->scan.index, covered, err);
}

/* ---- Writing ---- */

bool kvg_txn_declare(kvg_txn *txn, kvg_span span, kvg_error *err)
{
    kvg_span *written =
        kvg_arena_extend(&txn->arena, txn->written, txn->written_count, sizeof span, err);
    if (written == NULL)
        return false;
    written[txn->written_count++] = span;
    txn->written = written;
    return true;
}

static bool check_unique_terms(const kvg_view *view, kvg_txn_part *used, const kvg_change *change,
                               kvg_result *result, kvg_arena *arena, kvg_error *err)
{
    for (size_t i = 0; i < change->terms.count; i++) {
        const kvg_term *term = &change->terms.items[i];
        kvg_op holders = {.kind = KVG_OP_SCAN,
                          .flags = KVG_OP_NO_VALUES,
                          .scan = {.index = term->index, .max_rows = 1}};
        if (!term->unique)
            continue;
        if (!kvg_range_of_prefix(term->bytes, arena, &holders.scan.range, err) ||
            !kvg_view_scan(view, &holders, arena, NULL, err))
            return false;
        /* Keeping its own term tells the transaction nothing; the store checks again at commit. */
        if (holders.result.count > 0 && kvg_bytes_equal(holders.result.rows[0].key, change->key))
            continue;
        if (!note_read(view->session->txn, used, term->index, holders.scan.range, err))
            return false;
        if (holders.result.count > 0) {
            result->duplicate_index = term->index;
            result->duplicate_key = holders.result.rows[0].key;
            result->refused_value = change->record.value;
            return kvg_fail(err, KVG_DUPLICATE, "another record has that key in a unique index");
        }
    }
    return true;
}

static bool charge(kvg_txn *txn, const kvg_change *change, kvg_error *err)
{
    const size_t bytes = change->key.size + change->record.value.size;
    if (bytes > KVG_MAX_COMMIT_BYTES - txn->written_bytes)
        return kvg_fail(err, KVG_TOO_LARGE, "the transaction writes more than %d bytes",
                        KVG_MAX_COMMIT_BYTES);
    const size_t most_writes = txn->session->engine->most_writes_a_txn;
    if (txn->write_count + txn->stamped_count >= most_writes)
        return kvg_fail(err, KVG_TOO_LARGE,
                        "the transaction writes or clears more than %zu records, which is all that "
                        "this machine's memory allows",
                        most_writes);
    txn->written_bytes += bytes;
    return true;
}

static bool lay_down(kvg_txn *txn, kvg_txn_part *used, const kvg_change *change, kvg_error *err)
{
    if (!charge(txn, change, err))
        return false;
    const uint64_t stamp = ++txn->write_count;
    const kvg_record *record = change->kind == KVG_WRITE_PUT ? &change->record : NULL;
    kvg_state *state = kvg_layer_push(&used->own, NULL, change->key, stamp, record);
    bool ok = state != NULL;
    if (ok) {
        state->silent = change->silent && (state->older == NULL || state->older->silent);
        state->versionstamp = change->versionstamp;
    }
    for (size_t i = 0; ok && i < change->old_terms.count; i++)
        ok = kvg_layer_push(&used->own, &change->old_terms.items[i], change->key, stamp, NULL);
    for (size_t i = 0; ok && i < change->terms.count; i++)
        ok = kvg_layer_push(&used->own, &change->terms.items[i], change->key, stamp, record);
    if (!ok)
        kvg_layer_pop_since(&used->own, stamp);
    return ok || kvg_fail_memory(err);
}

static bool check_versionstamp(const kvg_txn *txn, const kvg_change *change, kvg_error *err)
{
    const kvg_stamp *stamp = &change->versionstamp;
    const size_t size =
        stamp->target == KVG_STAMP_KEY ? change->key.size : change->record.value.size;
    return stamp->target == KVG_STAMP_NONE ||
           (txn->request != NULL && size >= sizeof(uint64_t) &&
            stamp->offset <= size - sizeof(uint64_t)) ||
           kvg_fail(err, KVG_INVALID, "a versionstamp must lie inside a write of a COMMIT");
}

static bool set_aside_stamped(kvg_txn *txn, kvg_change *change, kvg_error *err)
{
    kvg_change *stamped =
        kvg_arena_extend(&txn->arena, txn->stamped, txn->stamped_count, sizeof *change, err);
    if (stamped == NULL || !charge(txn, change, err))
        return false;
    stamped[txn->stamped_count++] = *change;
    txn->stamped = stamped;
    return true;
}

static bool has_indexes(const kvg_layout *layout)
{
    return layout->model != NULL && layout->model->model->index != NULL;
}

static bool write_record(const kvg_view *view, kvg_txn_part *used, kvg_op *op, kvg_arena *arena,
                         kvg_error *err)
{
    kvg_txn *txn = view->session->txn;
    const bool putting = op->kind == KVG_OP_PUT;
    const bool blind = !kvg_op_needs_value(op) && op->guard.kind == KVG_GUARD_NONE &&
                       (putting ? op->put.expiry != KVG_EXPIRY_KEEP : txn->request != NULL);
    const bool indexed = has_indexes(view->layout);
    const bool stamps_key = putting && op->put.stamp.target == KVG_STAMP_KEY;
    kvg_change change = {.layout = view->layout, .key = op->key};
    /* Nobody looks at the result of a gathered write, so a blind one need not read at all. */
    const bool reads = !stamps_key && (!blind || indexed || txn->request == NULL);
    if ((!blind && !note_key_read(txn, used, op->key, arena, err)) ||
        (reads &&
         !kvg_change_read(view, op->key, indexed || kvg_op_needs_value(op), arena, &change, err)) ||
        !kvg_change_decide(view, op, &change, arena, err) || !check_versionstamp(txn, &change, err))
        return false;
    if (!change.writes && txn->request == NULL)
        return true;
    if (!change.writes && op->kind == KVG_OP_EDIT) {
        kvg_span only = {op->collection, {.begin = op->key}};
        return change.silent || (kvg_key_successor(op->key, &txn->arena, &only.range.end, err) &&
                                 kvg_txn_declare(txn, only, err));
    }
    if (!kvg_change_index(&change, indexed, arena, err))
        return false;
    /* Gathered writes do not come in the order in which they were made, so only the store judges
     * their unique terms, by what they come to. */
    return stamps_key ? set_aside_stamped(txn, &change, err)
                      : (txn->request != NULL ||
                         check_unique_terms(view, used, &change, &op->result, arena, err)) &&
                            lay_down(txn, used, &change, err);
}

static bool clear_range(const kvg_view *view, kvg_txn_part *used, const kvg_op *op, kvg_error *err)
{
    kvg_txn *txn = view->session->txn;
    const bool indexed = has_indexes(view->layout), silent = op->flags & KVG_OP_NO_CONFLICT;
    const uint64_t first_stamp = txn->write_count + 1;
    kvg_op scan = {.kind = KVG_OP_SCAN,
                   .flags = indexed ? 0 : KVG_OP_NO_VALUES,
                   .scan = {.range = op->clear, .max_rows = CLEAR_PAGE_ROWS}};
    bool ok = note_read(txn, used, KVG_PRIMARY_INDEX, op->clear, err) &&
              (silent || txn->request == NULL ||
               kvg_txn_declare(txn, (kvg_span){op->collection, op->clear}, err));
    kvg_arena arena = {0};
    for (scan.result.more = true; ok && scan.result.more; kvg_arena_reset(&arena)) {
        ok = kvg_view_scan(view, &scan, &arena, NULL, err);
        for (size_t i = 0; ok && i < scan.result.count; i++) {
            const kvg_row *row = &scan.result.rows[i];
            kvg_change change = {.layout = view->layout,
                                 .key = row->key,
                                 .old = row->record,
                                 .exists = true,
                                 .kind = KVG_WRITE_DELETE,
                                 .silent = silent};
            ok = kvg_change_index(&change, indexed, &arena, err) &&
                 lay_down(txn, used, &change, err);
        }
        if (ok && scan.result.more)
            ok = kvg_range_resume(&scan.scan.range, false,
                                  scan.result.rows[scan.result.count - 1].position, &txn->arena,
                                  err);
    }
    kvg_arena_free(&arena);
    if (!ok)
        kvg_layer_pop_since(&used->own, first_stamp);
    return ok;
}

bool kvg_txn_run(kvg_session *session, kvg_op *op, const kvg_layout *layout, kvg_arena *arena,
                 kvg_error *err)
{
    kvg_txn *txn = session->txn;
    kvg_txn_part *used;
    if (!use(txn, layout, arena, &used, err))
        return false;
    session->now_us = KVG_MAX(session->now_us, txn->moment.now_us);
    const kvg_view view = {session, layout, txn->snapshot.version, &used->own, &txn->moment, false};
    switch (op->kind) {
    case KVG_OP_GET:
        return note_key_read(txn, used, op->key, arena, err) && kvg_op_get(&view, op, arena, err);
    case KVG_OP_SCAN:
        return read_range_of(&view, used, op, arena, err);
    case KVG_OP_CLEAR:
        return clear_range(&view, used, op, err);
    default:
        return write_record(&view, used, op, arena, err);
    }
}
