/* indexes.h: the secondary indexes that clients have asked for, and the building of them.
 *
 *   sindex-create --> system/aerospike/indexes --the builder--> each set's definition
 *
 * The builder is a fiber that makes the definitions agree with those records (model/index_text.h).
 * It keeps nothing, so whoever finds that they differ, after a restart, a promotion or on another
 * gateway, only has to wake it. */
#pragma once

#include "gateway/engine/catalog.h"
#include "gateway/net/fiber.h"
#include "protocols/aerospike/model/index_text.h"

enum {
    KVG_AS_MAX_INDEXES = 256, /* Of one namespace. */
    KVG_AS_MAX_INDEX_NAME_BYTES = 63,
    KVG_AS_MAX_INDEX_SPEC_BYTES = 16 * 1024,
};

typedef struct kvg_as_settings kvg_as_settings;

/* A set whose build failed, and that is left alone for a while. */
typedef struct {
    uint64_t collection_id, until_us;
    kvg_error error;
} kvg_as_setback;

typedef struct {
    kvg_engine *engine;
    const kvg_as_settings *settings;
    kvg_fiber_mutex changing;
    kvg_rebuild_control control;
    _Atomic uint64_t building_id; /* The collection that `control` counts the records of. */
    _Atomic unsigned wakes;       /* Since the builder's last pass began; 0 while there is none. */

    pthread_mutex_t lock; /* Guards the rest. */
    kvg_as_setback setbacks[16];
    size_t setback_count;
} kvg_as_indexes;

void kvg_as_indexes_open(kvg_as_indexes *indexes, kvg_engine *engine,
                         const kvg_as_settings *settings);
/* Blocks until the builder has given up its work. Accepts one that is zeroed. */
void kvg_as_indexes_close(kvg_as_indexes *indexes);

/* Starts the builder on this loop, unless it is running. */
void kvg_as_indexes_wake(kvg_as_indexes *indexes);

/* These park, check no right, and raise *hold to cover what they saw or wrote. */

/* The namespace's, in order of name. */
bool kvg_as_indexes_list(kvg_as_indexes *indexes, kvg_bytes namespace, kvg_hold *hold,
                         kvg_arena *arena, kvg_as_named_index **out, size_t *count, kvg_error *err);
/* Adds the index, or removes it if its spec is empty. To do either again is no error. */
bool kvg_as_indexes_change(kvg_as_indexes *indexes, const kvg_as_named_index *index, kvg_hold *hold,
                           kvg_arena *arena, kvg_error *err);

/* How far the index is built, in percent, in the named sets. It is 100 only once it can be queried,
 * and until then this wakes the builder. Fails if the build has. */
bool kvg_as_indexes_progress(kvg_as_indexes *indexes, kvg_session *session, kvg_bytes spec,
                             const kvg_bytes *sets, size_t set_count, unsigned *out,
                             kvg_error *err);
