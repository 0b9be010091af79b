/* range.h: reading a range of keys, for the calls that build on that. */
#pragma once

#include "protocols/fdb/client/read.h"

typedef struct {
    kvg_bytes key;
    bool or_equal;
    int offset;
} kvg_fdb_selector;

typedef struct {
    kvg_fdb_selector begin, end;
    uint64_t max_rows, max_bytes;
    bool snapshot, reverse;
    bool refuses_own_writes; /* It fails with 2039 if it meets one. */
} kvg_fdb_query;

/* Sets the limits from an application's arguments. No lock. */
fdb_error_t kvg_fdb_query_limit(kvg_fdb_query *query, int limit, int target_bytes,
                                FDBStreamingMode mode, int iteration);

/* For bounds that the transaction may read. The caller owns the future. `observer` may be NULL. */
FDBFuture *kvg_fdb_range(FDBTransaction *tr, const kvg_fdb_query *query,
                         kvg_fdb_observer *observer);

/* Makes the future's array from the `count` rows that its bytes hold, as the wire has them. */
fdb_error_t kvg_fdb_index_rows(FDBFuture *future, size_t count);
