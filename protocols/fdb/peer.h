/* peer.h: one client of the listener, as the parts that serve it see it. All on its loop. */
#pragma once

#include "gateway/engine/catalog.h"
#include "gateway/net/conn.h"
#include "protocols/fdb/keyspace.h"
#include "protocols/fdb/wire/wire.h"

typedef struct {
    kvg_conn *conn;
    kvg_session *session;
    kvg_fdb_keyspace *keyspace; /* NULL until the HELLO. */
    uint64_t window_us;         /* How long a read version can be used. */
} kvg_fdb_peer;

/* Writes the reply for a failure, in FoundationDB's code. On a replica it also ends the
 * connection, so that the library goes to look for the primary. */
void kvg_fdb_peer_refuse(const kvg_fdb_peer *peer, uint32_t id, const kvg_error *err);

/* Fails with a FoundationDB code that needs no further words. */
#define kvg_fdb_fail(err, code) kvg_fail_protocol(err, code, "%s", "")
