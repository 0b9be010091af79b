/* get.h: reading one key. */
#pragma once

#include "protocols/fdb/client/read.h"

/* 0, or why the transaction cannot read this key now. */
fdb_error_t kvg_fdb_get_admit(FDBTransaction *tr, kvg_bytes key);
/* For a key that has been admitted. The caller owns the future. `observer` may be NULL. */
FDBFuture *kvg_fdb_get(FDBTransaction *tr, kvg_bytes key, bool snapshot,
                       kvg_fdb_observer *observer);
