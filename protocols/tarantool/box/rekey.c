#include "protocols/tarantool/box/rekey.h"

#include "gateway/engine/revision.h"
#include "protocols/tarantool/box/statement.h"
#include "protocols/tarantool/model/terms.h"

static bool run(const kvg_tnt_context *context, const kvg_tnt_target *target, kvg_op op,
                kvg_result *out, kvg_error *err)
{
    static const kvg_tnt_request REQUEST = {.type = KVG_TNT_INSERT};
    op.collection = target->info->collection;
    const bool ran = kvg_run(context->session, &op, context->arena) ||
                     kvg_tnt_conclude(context, target, &REQUEST, &op, &(kvg_tnt_answer){0}, err);
    *out = op.result;
    return ran;
}

static bool move_all(const kvg_tnt_context *context, const kvg_tnt_target *target, kvg_error *err)
{
    const kvg_op scan = {KVG_OP_SCAN,
                         .scan = {.range = KVG_WHOLE_RANGE, .max_bytes = KVG_MAX_COMMIT_BYTES}};
    kvg_result all, unused;
    if (!run(context, target, scan, &all, err))
        return false;
    if (all.more)
        return kvg_fail(err, KVG_TOO_LARGE,
                        "only a space of up to %d bytes can be given another primary key",
                        KVG_MAX_COMMIT_BYTES);
    /* All leave first, as one's new key may be another's old one. */
    size_t moving = 0;
    for (size_t i = 0; i < all.count; i++) {
        kvg_row row = all.rows[i];
        if (!kvg_tnt_tuple_key(target->space, &target->space->indexes[0], row.record.value,
                               context->arena, &row.key, err))
            return false;
        if (kvg_bytes_equal(row.key, all.rows[i].key))
            continue;
        if (!run(context, target, (kvg_op){KVG_OP_DELETE, .key = all.rows[i].key}, &unused, err))
            return false;
        all.rows[moving++] = row;
    }
    for (size_t i = 0; i < moving; i++) {
        const kvg_record *record = &all.rows[i].record;
        const kvg_op put = {KVG_OP_PUT, .key = all.rows[i].key, .guard.kind = KVG_GUARD_ABSENT,
                            .put = {record->value, .expiry = record->expires_at_us}};
        if (!run(context, target, put, &unused, err))
            return false;
    }
    return true;
}

bool kvg_tnt_move_to_keys(const kvg_tnt_context *context, const kvg_collection_info *info,
                          kvg_error *err)
{
    if (!kvg_txn_begin(context->session, err))
        return false;
    const kvg_attribution upkeep = {.comment = KVG_LITERAL("Another primary key"),
                                    .is_upkeep = true};
    kvg_session_attribute(context->session, &upkeep);
    const bool moved =
        move_all(context, &(kvg_tnt_target){kvg_tnt_space_of(info->schema), info}, err) &&
        kvg_txn_commit(context->session, context->arena, err);
    kvg_session_attribute(context->session, NULL);
    kvg_txn_rollback(context->session);
    return moved;
}
