/* One allocation holds  | the handle | kvg_keyed | its id |  and the tree points at the middle. */
#include "backends/partition/table_set.h"

#include <stdlib.h>

void kvg_table_set_init(kvg_table_set *set, kvg_store *store, size_t handle_bytes)
{
    *set = (kvg_table_set){store, handle_bytes, PTHREAD_MUTEX_INITIALIZER, {0}};
}

static kvg_table *handle_of(const kvg_table_set *set, kvg_keyed *key)
{
    return (kvg_table *)((char *)key - set->handle_bytes);
}

void kvg_table_set_free(kvg_table_set *set)
{
    kvg_tree_cursor cursor = kvg_tree_seek(&set->by_id, (kvg_bytes){0});
    for (kvg_keyed *key; (key = kvg_tree_next(&cursor)) != NULL;)
        free(handle_of(set, key));
    kvg_tree_clear(&set->by_id, NULL);
    pthread_mutex_destroy(&set->lock);
}

static kvg_table *add(kvg_table_set *set, uint64_t id, kvg_error *err)
{
    kvg_table *table = calloc(1, set->handle_bytes + sizeof(kvg_keyed) + sizeof id);
    if (table == NULL)
        return NULL;
    *table = (kvg_table){.store = set->store, .id = id};
    kvg_keyed *key = (kvg_keyed *)((char *)table + set->handle_bytes);
    kvg_keyed_set(key, kvg_bytes_of(&id, sizeof id), (kvg_bytes){0});
    if (kvg_tree_insert(&set->by_id, key, err))
        return table;
    free(table);
    return NULL;
}

bool kvg_table_set_open(kvg_table_set *set, uint64_t id, kvg_table **out, kvg_error *err)
{
    pthread_mutex_lock(&set->lock);
    kvg_keyed *key = kvg_tree_find(&set->by_id, kvg_bytes_of(&id, sizeof id));
    *out = key != NULL ? handle_of(set, key) : add(set, id, err);
    pthread_mutex_unlock(&set->lock);
    return *out != NULL || kvg_fail_memory(err);
}

void kvg_table_set_remove(kvg_table_set *set, kvg_table *table)
{
    pthread_mutex_lock(&set->lock);
    kvg_tree_remove(&set->by_id, kvg_bytes_of(&table->id, sizeof table->id));
    pthread_mutex_unlock(&set->lock);
    free(table);
}
