/* cluster.h: a connection string, which is what a cluster file holds.
 *
 *   DESCRIPTION:ID@HOST:PORT[:tls][,HOST:PORT...]
 *
 * Blanks, a byte-order mark and comments from # to the end of the line are dropped. */
#pragma once

#include "gateway/base/buffer.h"

enum { KVG_FDB_MAX_CLUSTER_FILE_BYTES = 64 * 1024, KVG_FDB_MAX_DESCRIPTION_BYTES = 1024 };

typedef struct {
    const char *host; /* An IPv6 address comes without its brackets. */
    const char *port;
    bool tls;
} kvg_fdb_address;

typedef struct {
    kvg_bytes text; /* With all that is dropped gone. */
    kvg_bytes description, id;
    kvg_fdb_address *addresses;
    size_t address_count;
} kvg_fdb_cluster;

/* All of *out lives in `arena`. Fails with KVG_INVALID. */
bool kvg_fdb_cluster_parse(kvg_bytes text, kvg_arena *arena, kvg_fdb_cluster *out, kvg_error *err);

/* Blocks to read the file. Also fails with KVG_ABSENT or KVG_IO. Messages name the path. */
bool kvg_fdb_cluster_load(const char *path, kvg_arena *arena, kvg_fdb_cluster *out, kvg_error *err);

/* Letters, digits and underscores, up to KVG_FDB_MAX_DESCRIPTION_BYTES. */
bool kvg_fdb_description_is_valid(kvg_bytes description);
