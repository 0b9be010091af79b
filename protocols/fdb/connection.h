/* connection.h: a client's connection, from its HELLO to its end. */
#pragma once

#include "gateway/engine/protocol.h"
#include "protocols/fdb/fence.h"
#include "protocols/fdb/keyspace.h"

/* What the connections of one listener share. */
typedef struct {
    kvg_fdb_keyspaces keyspaces;
    kvg_fdb_fence fence;
    atomic_flag warned_of_stranger;
} kvg_fdb_listener;

/* Takes `fd`, on the loop that will serve it. */
void kvg_fdb_connection_open(kvg_fdb_listener *listener, kvg_origin origin, int fd);
