/* table_set.h: a store's table handles, by id. Any thread may make these calls, and none parks. */
#pragma once

#include "gateway/base/tree.h"
#include "gateway/ir/store.h"

typedef struct {
    kvg_store *store;
    size_t handle_bytes;
    pthread_mutex_t lock;
    kvg_tree by_id;
} kvg_table_set;

/* Each handle is `handle_bytes` long: a kvg_table, then zeroes for the store's own use. */
void kvg_table_set_init(kvg_table_set *set, kvg_store *store, size_t handle_bytes);
/* Ends every handle. */
void kvg_table_set_free(kvg_table_set *set);

/* The handle for `id`, which is made if there is none. Fails with KVG_NO_MEMORY. */
bool kvg_table_set_open(kvg_table_set *set, uint64_t id, kvg_table **out, kvg_error *err);
/* Ends the handle. */
void kvg_table_set_remove(kvg_table_set *set, kvg_table *table);
