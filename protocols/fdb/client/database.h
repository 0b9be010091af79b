/* database.h: an open database, which lasts while the application, a transaction or a watch has it.
 */
#pragma once

#include "protocols/fdb/client/link.h"
#include "protocols/fdb/client/options.h"

struct FDB_database {
    size_t references;
    kvg_fdb_link *link;
    const char *cluster_file; /* Absolute; "" if it was opened from a connection string. */
    kvg_fdb_options defaults;
    int64_t watch_count, max_watches;
};

void kvg_fdb_database_release(FDBDatabase *database);
