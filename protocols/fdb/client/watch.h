/* watch.h: watches.
 *
 *   reads its key -> fired by the transaction's own writes -> commit -> fired by the gateway
 *
 * From the commit on, a watch belongs to the database and not the transaction. */
#pragma once

#include "protocols/fdb/client/transaction.h"

/* Fires the uncommitted watches whose keys a mutation, now in the draft, has changed. */
void kvg_fdb_watches_notice(FDBTransaction *tr, const kvg_fdb_mutation *mutation);
