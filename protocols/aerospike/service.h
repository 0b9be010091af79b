/* service.h: what all of the Aerospike listener's connections share. */
#pragma once

#include "gateway/engine/protocol.h"
#include "protocols/aerospike/modules.h"
#include "protocols/aerospike/query/bookmarks.h"
#include "protocols/aerospike/query/indexes.h"
#include "protocols/aerospike/query/jobs.h"
#include "protocols/aerospike/udf/udf.h"
#include "protocols/aerospike/upstream/host.h"
#include "protocols/aerospike/wire/admin.h"

enum { KVG_AS_MAX_NAMESPACES = 32, KVG_AS_SECRET_BYTES = 32 };

struct kvg_as_settings {
    kvg_bytes namespaces[KVG_AS_MAX_NAMESPACES];
    size_t namespace_count;
    const char *cluster_name;
};

typedef struct {
    kvg_as_udf_pool udfs;
    char apart[64]; /* From the next worker's cache line. */
} kvg_as_worker;

/* The last login with which this node, as a replica, passed a client's writes on. */
typedef struct {
    kvg_fiber_mutex lock;
    uint8_t credential[KVG_AS_CREDENTIAL_BYTES];
    uint8_t token[256];
    size_t token_bytes;
} kvg_as_primary_login;

typedef struct {
    kvg_service_env env;
    const kvg_as_settings *settings;
    kvg_as_modules modules;
    kvg_as_indexes indexes;
    kvg_as_jobs jobs;
    kvg_as_bookmarks bookmarks;
    kvg_as_primary_login primary_login;
    kvg_as_host host;
    uint8_t token_secret[KVG_AS_SECRET_BYTES]; /* New at each start, which ends all logins. */
    _Atomic uint64_t next_log_us;
    kvg_as_worker workers[]; /* As in env.workers. */
} kvg_as_service;

static inline bool kvg_as_has_namespace(const kvg_as_settings *settings, kvg_bytes name)
{
    for (size_t i = 0; i < settings->namespace_count; i++)
        if (kvg_bytes_equal(settings->namespaces[i], name))
            return true;
    return false;
}
