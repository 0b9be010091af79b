#include "gateway/app/registry.h"

#include "backends/aerospike/aerospike.h"
#include "backends/cache/cache.h"
#include "backends/log/log.h"
#include "backends/memory/memory.h"
#include "backends/postgres/postgres.h"
#include "backends/redis/redis.h"
#include "backends/riak/riak.h"
#include "backends/ring/ring.h"
#include "backends/tarantool/tarantool.h"
#include "gateway/engine/shared.h"
#include "protocols/aerospike/aerospike.h"
#include "protocols/aerospike/model/lens.h"
#include "protocols/fdb/fdb.h"
#include "protocols/fdb/model/lens.h"
#include "protocols/riak/lens.h"
#include "protocols/riak/riak.h"
#include "protocols/tarantool/model/lens.h"
#include "protocols/tarantool/tarantool.h"
#include "protocols/things/model/thing.h"
#include "protocols/things/things.h"

static const kvg_protocol *const PROTOCOLS[] = {
    &kvg_tarantool_protocol, &kvg_riak_protocol,   &kvg_aerospike_protocol,
    &kvg_fdb_protocol,       &kvg_things_protocol,
};

const kvg_lens *const kvg_app_lenses[] = {&kvg_tnt_lens, &kvg_riak_lens,   &kvg_as_lens,
                                          &kvg_fdb_lens, &kvg_shared_lens, &kvg_things_lens,
                                          NULL};

static bool compile_shared(kvg_bytes definition, kvg_schema **out, kvg_error *err)
{
    const kvg_model *models[KVG_COUNT(PROTOCOLS) + 1] = {NULL};
    for (size_t i = 0; i < KVG_COUNT(PROTOCOLS); i++)
        models[i] = PROTOCOLS[i]->model;
    return kvg_shared_compile(models, definition, out, err);
}

static const kvg_model SHARED_MODEL = {.name = KVG_SHARED_MODEL,
                                       .compile = compile_shared,
                                       .release = kvg_shared_release,
                                       .index = kvg_shared_index};

static const kvg_store_type *const STORE_TYPES[] = {
    &kvg_memory_store_type,    &kvg_log_store_type,       &kvg_redis_store_type,
    &kvg_postgres_store_type,  &kvg_ring_store_type,      &kvg_cache_store_type,
    &kvg_tarantool_store_type, &kvg_aerospike_store_type, &kvg_riak_store_type,
};

const kvg_registry kvg_app_registry = {
    .protocols = PROTOCOLS,
    .protocol_count = KVG_COUNT(PROTOCOLS),
    .store_types = STORE_TYPES,
    .store_type_count = KVG_COUNT(STORE_TYPES),
    .shared_model = &SHARED_MODEL,
};
