#include "backends/redis/redis.h"

#include <stdlib.h>
#include <xxhash.h>

#include "backends/partition/partition.h"
#include "backends/redis/sweeper.h"

/* The engine holds `spread`, or without that setting the one part. */
typedef struct {
    kvg_partition spread;
    kvg_store *members[KVG_REDIS_SPREAD_PARTS];
    kvg_loop *home; /* Where the locator and the sweeper run. */
    kvg_redis_client client;
    kvg_redis_sweeper sweeper;
    size_t part_count;
    kvg_redis_part parts[];
} redis_store;

static const kvg_store_calls PART_CALLS, SPREAD_CALLS;

static redis_store *owner_of(const kvg_store *store)
{
    return store->calls == &SPREAD_CALLS
               ? (redis_store *)store
               : KVG_CONTAINER(((const kvg_redis_part *)store)->client, redis_store, client);
}

/* It decides where keys are, so it never changes. */
static size_t pick_part(const kvg_partition *spread, uint64_t table_id, kvg_bytes key)
{
    return XXH3_64bits_withSeed(key.data, key.size, table_id) % KVG_REDIS_SPREAD_PARTS;
}

static void drop_table(kvg_table *table)
{
    kvg_redis_sweeper_drop(&owner_of(table->store)->sweeper, table);
}

static uint64_t interruptions(const kvg_store *store)
{
    return owner_of(store)->client.locator.interruptions;
}

static bool accepts(const kvg_store *store, const void *settings, kvg_error *err)
{
    kvg_redis_settings running;
    kvg_redis_locator_settings(&owner_of(store)->client.locator, &running);
    return kvg_redis_same_keys(&running, settings, err);
}

static void reconfigure(kvg_store *store, const void *settings)
{
    kvg_redis_locator_reconfigure(&owner_of(store)->client.locator, settings);
}

static void stop_fibers(void *argument)
{
    redis_store *self = argument;
    kvg_redis_locator_stop(&self->client.locator);
    kvg_redis_sweeper_stop(&self->sweeper);
}

static void free_store(redis_store *self)
{
    kvg_redis_client_free(&self->client);
    if (self->spread.members != NULL)
        kvg_partition_free(&self->spread);
    for (size_t i = 0; i < self->part_count; i++)
        kvg_redis_part_free(&self->parts[i]);
    free(self);
}

static void close_store(kvg_store *store)
{
    redis_store *self = owner_of(store);
    kvg_redis_client_disconnect(&self->client);
    kvg_redis_call_on(self->home, stop_fibers, self);
    free_store(self);
}

static const kvg_store_calls PART_CALLS = {
    .open_table = kvg_redis_open_table,
    .drop_table = drop_table,
    .list_tables = kvg_redis_list_tables,
    .measure = kvg_redis_measure,
    .get = kvg_redis_get,
    .scan = kvg_redis_scan,
    .commit = kvg_redis_commit,
    .fence = kvg_redis_fence,
    .probe = kvg_redis_probe,
    .interruptions = interruptions,
    .reconfigure = reconfigure,
    .accepts = accepts,
    .close = close_store,
};

static const kvg_store_calls SPREAD_CALLS = {
    .open_table = kvg_partition_open_table,
    .drop_table = kvg_partition_drop_table,
    .list_tables = kvg_partition_list_tables,
    .measure = kvg_partition_measure,
    .get = kvg_partition_get,
    .scan = kvg_partition_scan,
    .commit = kvg_partition_commit,
    .shard_of = kvg_partition_shard_of,
    .fence = kvg_partition_fence,
    .probe = kvg_partition_probe,
    .interruptions = interruptions,
    .reconfigure = reconfigure,
    .accepts = accepts,
    .close = close_store,
};

static bool start(redis_store *self, size_t part_count, kvg_error *err)
{
    while (self->part_count < part_count) {
        const size_t number = self->part_count++;
        self->members[number] = &self->parts[number].base;
        if (!kvg_redis_part_init(&self->parts[number], &PART_CALLS, &self->client, number, err))
            return false;
    }
    if (!kvg_redis_locator_start(&self->client.locator, err))
        return false;
    if (kvg_redis_sweeper_start(&self->sweeper, err))
        return true;
    kvg_redis_locator_stop(&self->client.locator);
    return false;
}

static bool open_store(const kvg_store_env *env, const void *settings, kvg_store **out,
                       kvg_error *err)
{
    const kvg_redis_settings *chosen = settings;
    const size_t part_count = chosen->spread ? KVG_REDIS_SPREAD_PARTS : 1;
    redis_store *self = calloc(1, sizeof *self + part_count * sizeof self->parts[0]);
    if (self == NULL)
        return kvg_fail_memory(err);
    self->home = kvg_loop_current();
    memcpy(&self->client.locator.settings, chosen, sizeof *chosen);
    self->client.locator.part_count = part_count;
    if (!start(self, part_count, err)) {
        free_store(self);
        return false;
    }
    if (chosen->spread) {
        self->spread = (kvg_partition){.base.calls = &SPREAD_CALLS,
                                       .members = self->members,
                                       .member_count = part_count,
                                       .pick = pick_part};
        kvg_partition_init(&self->spread);
    }
    *out = chosen->spread ? &self->spread.base : &self->parts[0].base;
    return true;
}

const kvg_store_type kvg_redis_store_type = {
    "redis",
    kvg_redis_configure,
    kvg_redis_describe,
    open_store,
    {.ram = {220, 200, 2, 1}, .disk = {100, 100, 2, 1}, 2e5, 300e6},
    kvg_redis_set_apart};
