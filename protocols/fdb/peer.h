/* peer.h: one client of the listener, as the parts that serve it see it. All on its loop. */
#pragma once

#include "gateway/engine/catalog.h"
#include "gateway/net/conn.h"
#include "protocols/fdb/wire/wire.h"

/* How long a read version can be used. */
#define KVG_FDB_WINDOW_US (5 * KVG_SECOND_US)

typedef struct {
    kvg_conn *conn;
    kvg_session *session;
    kvg_buffer collection_name; /* fdb/DESCRIPTION; empty until the HELLO has been accepted. */
} kvg_fdb_peer;

/* Finds the peer's collection through `session`, which has been entered. A commit or a watch
 * creates it, if the user may. Otherwise *out is NULL while it does not exist, provided that the
 * user may read it. */
bool kvg_fdb_peer_collection(const kvg_fdb_peer *peer, kvg_session *session, kvg_fdb_kind purpose,
                             kvg_arena *arena, kvg_collection **out, kvg_error *err);

/* Writes the reply for a failure, in FoundationDB's code. */
void kvg_fdb_peer_refuse(const kvg_fdb_peer *peer, uint32_t id, const kvg_error *err);

/* Fails with a FoundationDB code that needs no further words. */
#define kvg_fdb_fail(err, code) kvg_fail_protocol(err, code, "%s", "")
