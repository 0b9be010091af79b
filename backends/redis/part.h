/* part.h: a whole store in two Redis keys (layout.h) of one slot. These are its kvg_store_calls. */
#pragma once

#include "backends/partition/table_set.h"
#include "backends/redis/client.h"

typedef enum {
    KVG_REDIS_COMMIT,
    KVG_REDIS_SCAN,
    KVG_REDIS_FENCE,
    KVG_REDIS_PROBE,
    KVG_REDIS_SCRIPTS,
} kvg_redis_script;

typedef struct {
    kvg_store base;
    kvg_redis_client *client;
    size_t number;
    kvg_table_set tables;
    _Atomic uint64_t tried_version; /* The locator's, at the last probe that passed. */
    kvg_arena arena;                /* Holds the rest. */
    const char *records_key, *order_key;
    kvg_redis_batch gets;
    kvg_redis_batch scripts[KVG_REDIS_SCRIPTS];
} kvg_redis_part;

static inline kvg_redis_part *kvg_redis_part_of(const kvg_table *table)
{
    return (kvg_redis_part *)table->store;
}

/* Makes a zeroed part number `number` of `client`, and tells the locator its slot. Free it even
 * after a failure. */
bool kvg_redis_part_init(kvg_redis_part *part, const kvg_store_calls *calls,
                         kvg_redis_client *client, size_t number, kvg_error *err);
void kvg_redis_part_free(kvg_redis_part *part);

bool kvg_redis_open_table(kvg_store *store, uint64_t id, kvg_table **out, kvg_error *err);
bool kvg_redis_list_tables(kvg_store *store, kvg_arena *arena, kvg_table ***out, size_t *count,
                           kvg_error *err);
bool kvg_redis_measure(kvg_table *table, kvg_table_size *out, kvg_error *err);
bool kvg_redis_get(kvg_table *table, kvg_bytes key, kvg_get_request request, kvg_arena *arena,
                   kvg_record *out, kvg_error *err);
bool kvg_redis_scan(kvg_table *table, const kvg_page_request *request, kvg_arena *arena,
                    kvg_page *out, kvg_error *err);
bool kvg_redis_commit(kvg_store *store, kvg_commit *commit, kvg_arena *arena, kvg_error *err);
bool kvg_redis_fence(kvg_store *store, uint64_t epoch, kvg_error *err);
bool kvg_redis_probe(kvg_store *store, kvg_error *err);

/* For the files that implement those. */

/* A request to run `script`, to which the caller adds the one argument, in `arena`. */
kvg_redis_request kvg_redis_script_request(const kvg_redis_part *part, kvg_redis_script script,
                                           kvg_arena *arena);
/* Runs it. Only a probe blames the settings, so KVG_INVALID becomes KVG_UNAVAILABLE. */
bool kvg_redis_part_run(const kvg_redis_part *part, kvg_redis_request *request, kvg_error *err);
/* Fails with KVG_FENCED if the answer came from an epoch that `known_epoch` may not see. */
bool kvg_redis_check_epoch(const kvg_redis_request *answered, uint64_t known_epoch, kvg_error *err);
