/* scope.h: a client's use of its database for one batch of requests: from keys to collections. */
#pragma once

#include "protocols/fdb/peer.h"

typedef struct {
    const kvg_fdb_peer *peer;
    kvg_session *session;
    kvg_arena *arena;
    const kvg_fdb_keymap *map;
    uint64_t fresh_version;
    uint64_t
        oldest_version; /* The engine keeps undo for longer, by as much as its ticks are late. */
    const kvg_fdb_piece *last_piece; /* With its collection, which exists. */
    kvg_collection *last_collection;
} kvg_fdb_scope;

/* `session` is the peer's or a fork of it, and has been entered. Parks while keys are moved. */
bool kvg_fdb_scope_open(kvg_fdb_scope *scope, const kvg_fdb_peer *peer, kvg_session *session,
                        kvg_arena *arena, kvg_error *err);
void kvg_fdb_scope_close(kvg_fdb_scope *scope);

/* A read version. It is taken after all the batch's requests were sent, so it suits each. */
bool kvg_fdb_scope_version(kvg_fdb_scope *scope, uint64_t *out, kvg_error *err);

/* The piece's collection, for a read as of `version`, or with 0 of the latest. *out is NULL if it
 * does not exist, provided that the read would otherwise have been allowed. */
bool kvg_fdb_scope_find(kvg_fdb_scope *scope, const kvg_fdb_piece *piece, uint64_t version,
                        kvg_collection **out, kvg_error *err);
/* The same for a commit, which creates it. `version` is 0 for a write. */
bool kvg_fdb_scope_ensure(kvg_fdb_scope *scope, const kvg_fdb_piece *piece, uint64_t version,
                          kvg_collection **out, kvg_error *err);

/* Runs a SCAN that has limits, a version and no collection, over every piece that it reaches. */
bool kvg_fdb_scope_scan(kvg_fdb_scope *scope, kvg_op *op, kvg_error *err);
