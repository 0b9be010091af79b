/* keyspace.h: a database as its connections share it: the map of its keys, kept up with the routes
 * and the catalog.
 *
 * Requests use the map side by side, between enter and leave. A review keeps them out, takes a
 * census, creates the subspaces that are due or moves a page of keys, and replaces the map. */
#pragma once

#include <sys/queue.h>

#include "gateway/engine/session.h"
#include "gateway/net/fiber.h"
#include "protocols/fdb/keymap.h"

typedef struct kvg_fdb_keyspace kvg_fdb_keyspace;

/* Those of one listener. */
typedef struct {
    kvg_engine *engine;
    const kvg_model *model;
    uint64_t window_us; /* How long a read version can be used. */
    pthread_mutex_t lock;
    LIST_HEAD(, kvg_fdb_keyspace) all;
} kvg_fdb_keyspaces;

/* Finds the one for `name`, which is fdb/DESCRIPTION, or makes it. NULL without memory. */
kvg_fdb_keyspace *kvg_fdb_keyspace_open(kvg_fdb_keyspaces *keyspaces, kvg_bytes name,
                                        kvg_error *err);
void kvg_fdb_keyspace_close(kvg_fdb_keyspace *keyspace); /* Accepts NULL. */
/* Once every one has been closed. */
void kvg_fdb_keyspaces_free(kvg_fdb_keyspaces *keyspaces);

/* Lends the map until the matching leave, which must come before the fiber enters again. `session`
 * has been entered. May park. NULL on failure, which on a replica is KVG_READ_ONLY. */
const kvg_fdb_keymap *kvg_fdb_keyspace_enter(kvg_fdb_keyspace *keyspace, kvg_session *session,
                                             kvg_error *err);
void kvg_fdb_keyspace_leave(kvg_fdb_keyspace *keyspace);

/* Has the keyspace reviewed by the next calls of the function below. */
void kvg_fdb_keyspace_unsettle(kvg_fdb_keyspace *keyspace);
/* Reviews each that has something left to do, and returns whether keys are on the move. Parks. */
bool kvg_fdb_keyspaces_settle(kvg_fdb_keyspaces *keyspaces);
