/* mover.h: the fiber that brings stored keys to their subspaces, with or without clients. */
#pragma once

#include "protocols/fdb/keyspace.h"

typedef struct {
    kvg_fdb_keyspaces *keyspaces;
    kvg_loop *loop;
    atomic_bool stopping;
    kvg_fiber_mutex running;
} kvg_fdb_mover;

/* Both block. */
bool kvg_fdb_mover_start(kvg_fdb_mover *mover, kvg_fdb_keyspaces *keyspaces, kvg_loop *loop,
                         kvg_error *err);
void kvg_fdb_mover_stop(kvg_fdb_mover *mover);
