#include "protocols/tarantool/box/transaction.h"

#include <math.h>

#include "gateway/base/clock.h"

bool kvg_tnt_begin(const kvg_tnt_context *context, double timeout_s, uint32_t isolation,
                   kvg_error *err)
{
    if (kvg_txn_is_open(context->session))
        return kvg_tnt_fail(err, ACTIVE_TRANSACTION);
    if (isolation >= KVG_TNT_ISOLATION_LEVELS)
        return kvg_tnt_fail(err, ILLEGAL_PARAMS, "unknown isolation level");
    if (!(timeout_s >= 0))
        return kvg_tnt_fail(err, ILLEGAL_PARAMS, "timeout must be a number greater than 0");
    const uint64_t timeout_us = timeout_s > 0
                                    ? (uint64_t)ceil(fmin(timeout_s, UINT32_MAX) * KVG_SECOND_US)
                                    : context->box->transaction_timeout_us;
    *context->transaction =
        (kvg_tnt_transaction){.deadline_us = timeout_us > 0 ? kvg_monotonic_us() + timeout_us : 0};
    return kvg_txn_begin(context->session, err);
}

static bool check_time(const kvg_tnt_transaction *transaction, kvg_error *err)
{
    return transaction->deadline_us == 0 || kvg_monotonic_us() < transaction->deadline_us ||
           kvg_tnt_fail(err, TRANSACTION_TIMEOUT);
}

bool kvg_tnt_check_transaction(const kvg_tnt_context *context, kvg_error *err)
{
    enum { ALWAYS_CHECKED = 16 };
    kvg_tnt_transaction *transaction = context->transaction;
    /* A check goes over all that was read, so a long transaction has them ever more seldom. */
    const uint64_t count = ++transaction->statements;
    if (!transaction->conflicted && transaction->changes.size > 0 &&
        (count <= ALWAYS_CHECKED || (count & (count - 1)) == 0))
        transaction->conflicted = kvg_txn_has_conflict(context->session, context->arena);
    return check_time(transaction, err) &&
           (!transaction->conflicted || kvg_tnt_fail(err, TRANSACTION_CONFLICT));
}

void kvg_tnt_note_change(const kvg_tnt_context *context, uint32_t space_id, kvg_bytes old,
                         kvg_bytes new)
{
    kvg_buffer *changes = &context->transaction->changes;
    kvg_mp_put_uint(changes, space_id);
    kvg_buffer_put(changes, old.size > 0 ? old : KVG_LITERAL("\xc0"));
    kvg_buffer_put(changes, new.size > 0 ? new : KVG_LITERAL("\xc0"));
}

bool kvg_tnt_commit(const kvg_tnt_context *context, kvg_error *err)
{
    if (!kvg_txn_is_open(context->session))
        return true;
    const kvg_tnt_transaction *transaction = context->transaction;
    const bool committed = check_time(transaction, err) &&
                           (!transaction->conflicted || kvg_tnt_fail(err, TRANSACTION_CONFLICT)) &&
                           (!transaction->changes.failed || kvg_fail_memory(err)) &&
                           kvg_txn_commit(context->session, context->arena, err);
    kvg_tnt_rollback(context);
    if (!committed && kvg_tnt_error_code(err) == KVG_TNT_ER_TRANSACTION_CONFLICT)
        kvg_tnt_fail(err, TRANSACTION_CONFLICT);
    return committed;
}

void kvg_tnt_rollback(const kvg_tnt_context *context)
{
    kvg_txn_rollback(context->session);
    kvg_buffer_free(&context->transaction->changes);
    context->transaction->hooks = 0;
}
