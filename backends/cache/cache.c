/* The cache's settings and its life. Gets, commits and fences are in coherence.c. */
#include "backends/cache/cache.h"

#include <stdlib.h>

#include "backends/cache/cache_internal.h"

enum { MIB = 1024 * 1024, DEFAULT_MEMORY_BYTES = 256 * MIB, LEAST_MEMORY_BYTES = 64 * 1024 };

typedef struct {
    kvg_store_traits traits;
    const char *member;
    uint64_t max_memory_bytes;
} cache_settings;

static bool configure(const kvg_setting *section, kvg_arena *arena, const void **settings,
                      kvg_error *err)
{
    static const char *const KEYS[] = {"type", "store", "max_memory", "sharing", "lease", NULL};
    static const char NO_MEMBER[] = "a cache needs `store`, the name of the store behind it";
    if (section == NULL)
        return kvg_fail(err, KVG_INVALID, NO_MEMBER);
    cache_settings *read = KVG_NEW(arena, cache_settings, 1, err);
    if (read == NULL)
        return false;
    *read = (cache_settings){
        .traits = {.needs_lease = true,
                   .abilities = KVG_CAN_SCAN | KVG_CAN_INDEX | KVG_CAN_UNIQUE | KVG_CAN_COMMIT_MANY,
                   .members = &read->member,
                   .member_count = 1},
        .max_memory_bytes = DEFAULT_MEMORY_BYTES};
    *settings = read;
    const kvg_setting *max_memory = kvg_setting_find(section, "max_memory");
    if (!kvg_setting_check_map(section, KEYS, err) ||
        !kvg_setting_text(kvg_setting_find(section, "store"), &read->member, err) ||
        !kvg_setting_size(max_memory, &read->max_memory_bytes, err) ||
        !kvg_sharing_configure(section, &read->traits, err))
        return false;
    if (read->member == NULL)
        return kvg_setting_fail(section, err, NO_MEMBER);
    if (read->traits.shared)
        return kvg_setting_fail(kvg_setting_find(section, "sharing"), err,
                                "a cache cannot be shared: it would miss other gateways' writes");
    return read->max_memory_bytes >= LEAST_MEMORY_BYTES ||
           kvg_setting_fail(max_memory, err,
                            "a cache needs at least 64KiB; a bare number is bytes");
}

static void describe(const void *settings, kvg_arena *arena, const char **out)
{
    const cache_settings *chosen = settings;
    const char *text = kvg_arena_printf(arena, NULL, "up to %.1f MiB of memory in front of %s",
                                        (double)chosen->max_memory_bytes / MIB, chosen->member);
    *out = text != NULL ? text : "memory in front of another store";
}

static bool accepts(const kvg_store *store, const void *settings, kvg_error *err)
{
    return strcmp(((const kvg_cache *)store)->member_name,
                  ((const cache_settings *)settings)->member) == 0 ||
           kvg_fail(err, KVG_INVALID, "changing its `store` takes a restart");
}

static void reconfigure(kvg_store *store, const void *settings)
{
    kvg_cache *self = (kvg_cache *)store;
    pthread_mutex_lock(&self->lock);
    kvg_shelf_resize(&self->shelf, ((const cache_settings *)settings)->max_memory_bytes);
    pthread_mutex_unlock(&self->lock);
}

static void close_store(kvg_store *store)
{
    kvg_cache *self = (kvg_cache *)store;
    kvg_shelf_free(&self->shelf);
    kvg_tree_clear(&self->busy_keys, NULL);
    kvg_partition_free(&self->front);
    pthread_mutex_destroy(&self->lock);
    free(self->member_name);
    free(self);
}

static bool open_store(const kvg_store_env *env, const void *settings, kvg_store **out,
                       kvg_error *err)
{
    /* A dropped table's copies stay until they are evicted: its id is never used again. */
    static const kvg_store_calls CALLS = {
        .open_table = kvg_partition_open_table,
        .drop_table = kvg_partition_drop_table,
        .list_tables = kvg_partition_list_tables,
        .measure = kvg_partition_measure,
        .get = kvg_cache_get,
        .scan = kvg_partition_scan,
        .commit = kvg_cache_commit,
        .shard_of = kvg_partition_shard_of,
        .fence = kvg_cache_fence,
        .probe = kvg_partition_probe,
        .interruptions = kvg_partition_interruptions,
        .reconfigure = reconfigure,
        .accepts = accepts,
        .close = close_store,
    };
    kvg_cache *self = calloc(1, sizeof *self);
    if (self == NULL)
        return kvg_fail_memory(err);
    self->member = env->members[0];
    self->front =
        (kvg_partition){.base.calls = &CALLS, .members = &self->member, .member_count = 1};
    kvg_partition_init(&self->front);
    kvg_store *store = &self->front.base;
    store->abilities = self->member->abilities;
    pthread_mutex_init(&self->lock, NULL);
    self->member_name = strdup(((const cache_settings *)settings)->member);
    if (!kvg_shelf_init(&self->shelf, err) || self->member_name == NULL) {
        close_store(store);
        return kvg_fail_memory(err);
    }
    reconfigure(store, settings);
    *out = store;
    return true;
}

const kvg_store_type kvg_cache_store_type = {"cache", configure, describe, .open = open_store};
