/* special.h: the keys that are worked out when they are read: those from \xff\xff, which come in
 * modules, and the map of shards under \xff/keyServers/. */
#pragma once

#include "protocols/fdb/client/range.h"

/* Whether a range read with these anchors is one of such keys. */
bool kvg_fdb_special_answers(const FDBTransaction *tr, kvg_bytes begin, kvg_bytes end);

/* The caller owns the future. Both work during and after the commit too. */
FDBFuture *kvg_fdb_special_range(FDBTransaction *tr, const kvg_fdb_query *query);
FDBFuture *kvg_fdb_special_get(FDBTransaction *tr, kvg_bytes key);

/* What a write to special keys comes to. None changes anything. */
fdb_error_t kvg_fdb_special_write(const FDBTransaction *tr, const kvg_fdb_mutation *mutation);
