/* transaction.h: what Tarantool adds to the engine's transactions: a time-out, the early news of a
 * conflict, and the list of changes that box.on_commit shows. */
#pragma once

#include "protocols/tarantool/box/box.h"

/* Zeroed is ready. It belongs to a stream or to a Lua fiber, like the session that it goes with. */
struct kvg_tnt_transaction {
    kvg_buffer changes;   /* For each write: the space's id, the old tuple, the new one. */
    uint64_t deadline_us; /* 0 for none. */
    uint64_t statements;
    bool conflicted;
    uint64_t hooks; /* Lua's key to what it must run at the end; 0 if there is nothing. */
};

enum { KVG_TNT_ISOLATION_LEVELS = 5 }; /* Being serializable meets them all. */

/* A `timeout_s` of 0 is box.cfg's. */
bool kvg_tnt_begin(const kvg_tnt_context *context, double timeout_s, uint32_t isolation,
                   kvg_error *err);
/* Both end it, and do nothing if none is open. */
bool kvg_tnt_commit(const kvg_tnt_context *context, kvg_error *err);
void kvg_tnt_rollback(const kvg_tnt_context *context);

/* Before a statement in an open transaction: fails if that can no longer commit. */
bool kvg_tnt_check_transaction(const kvg_tnt_context *context, kvg_error *err);
/* After a write in one. An absent tuple is empty. */
void kvg_tnt_note_change(const kvg_tnt_context *context, uint32_t space_id, kvg_bytes old,
                         kvg_bytes new);
