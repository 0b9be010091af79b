/* watches.h: one connection's WATCH requests, each answered when its key's value has changed.
 *
 *   added -> due -> (read: the same value) -> waiting in the engine -> due -> ...
 *                   (read: another value)  -> answered
 *
 * The due ones are read by a fiber of their own, so they hold up no other request. */
#pragma once

#include "protocols/fdb/peer.h"

/* The keys of a connection's watches, and a fixed charge for each, may come to this. */
enum { KVG_FDB_MAX_WATCH_BYTES = 128 * 1024 * 1024 };

typedef struct {
    const kvg_fdb_peer *peer;
    void *by_id; /* A tsearch tree. */
    TAILQ_HEAD(, kvg_fdb_watch) due;
    size_t size_bytes;
    bool reading; /* The fiber is running. */
} kvg_fdb_watches;

/* None of these parks. */
void kvg_fdb_watches_init(kvg_fdb_watches *watches, const kvg_fdb_peer *peer);
void kvg_fdb_watches_add(kvg_fdb_watches *watches, uint32_t id, const kvg_fdb_request *request);
/* Answers the watch as cancelled, unless it has been answered. */
void kvg_fdb_watches_cancel(kvg_fdb_watches *watches, uint32_t id);
/* Ends them all without an answer. */
void kvg_fdb_watches_clear(kvg_fdb_watches *watches);
