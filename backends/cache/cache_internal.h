/* cache_internal.h: what the cache's files share. */
#pragma once

#include "backends/cache/shelf.h"
#include "backends/partition/partition.h"

enum { KVG_CACHE_DOUBT_BITS = 1 << 18 };

typedef struct {
    kvg_partition front; /* Of the one member. It gives the handles, and what is not cached. */
    kvg_store *member;
    char *member_name;
    /* The last fence's, or 0 during one. Only reads that name it are cached. */
    _Atomic uint64_t epoch;
    kvg_shelf shelf;

    pthread_mutex_t lock; /* Of the shelf's changes, and of the rest. A hit does not take it. */
    kvg_tree busy_keys;
    uint64_t fences_begun, highest_epoch;
    /* By hash, the keys of commits that may yet land, and the highest epoch that one named. */
    uint8_t doubts[KVG_CACHE_DOUBT_BITS / 8];
    uint64_t doubted_epoch;
} kvg_cache;

/* coherence.c */
bool kvg_cache_get(kvg_table *table, kvg_bytes key, kvg_get_request request, kvg_arena *arena,
                   kvg_record *out, kvg_error *err);
bool kvg_cache_commit(kvg_store *store, kvg_commit *commit, kvg_arena *arena, kvg_error *err);
bool kvg_cache_fence(kvg_store *store, uint64_t epoch, kvg_error *err);
