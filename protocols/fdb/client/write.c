/* The calls that add to a transaction's draft, and which keys each may name. */
#include "protocols/fdb/client/special.h"
#include "protocols/fdb/client/watch.h"

static fdb_error_t check_rights(const FDBTransaction *tr, const kvg_fdb_mutation *mutation)
{
    static const uint8_t bare_stamp[KVG_FDB_STAMP_BYTES + 4];
    const kvg_bytes key = mutation->key;
    const kvg_bytes end =
        tr->options.write_system_keys ? KVG_FDB_SPECIAL_KEYS : KVG_FDB_SYSTEM_KEYS;
    if (mutation->type == KVG_FDB_CLEAR_RANGE || mutation->type == KVG_FDB_WRITE_CONFLICT)
        return kvg_bytes_compare(mutation->param, end) > 0 ? KVG_FDB_KEY_OUTSIDE_RANGE : 0;

    if (mutation->type != KVG_FDB_CLEAR && kvg_bytes_equal(key, KVG_FDB_METADATA_VERSION))
        return mutation->type == KVG_FDB_SET_STAMPED_VALUE &&
                       kvg_bytes_equal(mutation->param, kvg_bytes_of(bare_stamp, sizeof bare_stamp))
                   ? 0
                   : KVG_FDB_INVALID_OPERATION;
    if (kvg_bytes_compare(key, end) >= 0)
        return KVG_FDB_KEY_OUTSIDE_RANGE;
    /* FoundationDB acts on these: they lock the database, say, or change its replication. */
    if (mutation->type != KVG_FDB_CLEAR && kvg_bytes_start_with(key, KVG_LITERAL("\xff/")) &&
        !kvg_bytes_equal(key, KVG_FDB_LEAST_VERSION_KEY))
        return kvg_fdb_unsupported("managing the cluster through keys");
    return 0;
}

static fdb_error_t add(FDBTransaction *tr, kvg_fdb_mutation mutation)
{
    if (mutation.type != KVG_FDB_WRITE_CONFLICT) {
        mutation.no_conflict = tr->options.next_write_no_conflict;
        tr->options.next_write_no_conflict = false;
        if (kvg_bytes_start_with(mutation.key, KVG_FDB_SPECIAL_KEYS))
            return kvg_fdb_special_write(tr, &mutation);
    }
    fdb_error_t error = kvg_fdb_transaction_admit(tr);
    if (error != 0 || (error = check_rights(tr, &mutation)) != 0)
        return error;
    if ((error = kvg_fdb_mutation_check(&mutation)) != 0)
        return error == KVG_FDB_KEY_TOO_LARGE && mutation.type == KVG_FDB_CLEAR ? 0 : error;
    if (mutation.type == KVG_FDB_CLEAR_RANGE || mutation.type == KVG_FDB_WRITE_CONFLICT) {
        mutation.key = kvg_fdb_shorten_key(mutation.key);
        mutation.param = kvg_fdb_shorten_key(mutation.param);
    }
    kvg_fdb_transaction_charge(tr, mutation.key.size + mutation.param.size);
    if ((error = kvg_fdb_draft_add(&tr->attempt.draft, &mutation, tr->attempt.read_version)) == 0)
        kvg_fdb_watches_notice(tr, &mutation);
    return error;
}

static void submit(FDBTransaction *tr, kvg_fdb_mutation_type type, kvg_bytes key, kvg_bytes param)
{
    kvg_fdb_lock();
    kvg_fdb_transaction_defer(tr, add(tr, (kvg_fdb_mutation){type, false, key, param}));
    kvg_fdb_unlock();
}

void fdb_transaction_set(FDBTransaction *tr, const uint8_t *key, int key_length,
                         const uint8_t *value, int value_length)
{
    submit(tr, KVG_FDB_SET, kvg_fdb_argument(key, key_length),
           kvg_fdb_argument(value, value_length));
}

void fdb_transaction_clear(FDBTransaction *tr, const uint8_t *key, int key_length)
{
    submit(tr, KVG_FDB_CLEAR, kvg_fdb_argument(key, key_length), (kvg_bytes){0});
}

void fdb_transaction_clear_range(FDBTransaction *tr, const uint8_t *begin_key, int begin_length,
                                 const uint8_t *end_key, int end_length)
{
    submit(tr, KVG_FDB_CLEAR_RANGE, kvg_fdb_argument(begin_key, begin_length),
           kvg_fdb_argument(end_key, end_length));
}

/* Before API 520 a key gave its stamp's place in two bytes, and a value's stamp came first. */
static fdb_error_t widen_offset(FDBTransaction *tr, kvg_fdb_mutation *mutation)
{
    const bool in_key = mutation->type == KVG_FDB_SET_STAMPED_KEY;
    kvg_bytes *stamped = in_key ? &mutation->key : &mutation->param;
    const size_t size = stamped->size + (in_key ? 2 : 4);
    uint8_t *widened = KVG_NEW(&tr->arena, uint8_t, size, NULL);
    if (widened == NULL)
        return KVG_FDB_NO_MEMORY;
    kvg_bytes_copy(widened, *stamped);
    *stamped = kvg_bytes_of(widened, size);
    return 0;
}

void fdb_transaction_atomic_op(FDBTransaction *tr, const uint8_t *key, int key_length,
                               const uint8_t *operand, int operand_length, FDBMutationType type)
{
    kvg_fdb_mutation mutation = {(kvg_fdb_mutation_type)type, false,
                                 kvg_fdb_argument(key, key_length),
                                 kvg_fdb_argument(operand, operand_length)};
    kvg_fdb_lock();
    fdb_error_t error = 0;
    if (mutation.type != KVG_FDB_SET_STAMPED_KEY && mutation.type != KVG_FDB_SET_STAMPED_VALUE)
        error = kvg_fdb_is_atomic(mutation.type) ? 0 : KVG_FDB_INVALID_MUTATION_TYPE;
    else if (kvg_fdb_api_version() < 520)
        error = widen_offset(tr, &mutation);
    kvg_fdb_transaction_defer(tr, error != 0 ? error : add(tr, mutation));
    kvg_fdb_unlock();
}

static fdb_error_t add_read_conflict(FDBTransaction *tr, kvg_bytes begin, kvg_bytes end)
{
    const fdb_error_t error = kvg_fdb_transaction_admit(tr);
    if (error != 0)
        return error;
    if (!kvg_fdb_transaction_may_read(tr, begin, end))
        return KVG_FDB_KEY_OUTSIDE_RANGE;
    kvg_range range = {0};
    if (!kvg_arena_copy(&tr->arena, kvg_fdb_shorten_key(begin), &range.begin, NULL) ||
        !kvg_arena_copy(&tr->arena, kvg_fdb_shorten_key(end), &range.end, NULL))
        return KVG_FDB_NO_MEMORY;
    kvg_fdb_draft *draft = &tr->attempt.draft;
    return kvg_fdb_draft_add_read(
        draft, tr->options.hide_own_writes ? (kvg_fdb_view){0} : kvg_fdb_draft_view(draft), range);
}

fdb_error_t fdb_transaction_add_conflict_range(FDBTransaction *tr, const uint8_t *begin_key,
                                               int begin_length, const uint8_t *end_key,
                                               int end_length, FDBConflictRangeType type)
{
    const kvg_bytes begin = kvg_fdb_argument(begin_key, begin_length);
    const kvg_bytes end = kvg_fdb_argument(end_key, end_length);
    if (kvg_bytes_compare(begin, end) > 0)
        return KVG_FDB_INVERTED_RANGE;
    if (type == FDB_CONFLICT_RANGE_TYPE_WRITE) {
        submit(tr, KVG_FDB_WRITE_CONFLICT, begin, end);
        return 0;
    }
    if (type != FDB_CONFLICT_RANGE_TYPE_READ)
        return KVG_FDB_INVALID_OPERATION;
    kvg_fdb_lock();
    kvg_fdb_transaction_defer(tr, add_read_conflict(tr, begin, end));
    return kvg_fdb_unlock_with(0);
}

FDBFuture *fdb_transaction_get_approximate_size(FDBTransaction *tr)
{
    kvg_fdb_lock();
    FDBFuture *future = kvg_fdb_future_ready(tr->attempt.deferred_error);
    future->number = (int64_t)tr->attempt.draft.approximate_bytes;
    return kvg_fdb_unlock_with_future(future);
}
