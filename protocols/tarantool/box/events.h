/* events.h: the keys of box.broadcast, and the connections that watch them.
 *
 *   WATCH -> armed --the value changes, or has since the last event--> due -> sent -> (WATCH) ...
 *
 * So a slow client has at most one event of a key outstanding, and then gets the latest value. */
#pragma once

#include "gateway/base/tree.h"
#include "gateway/net/conn.h"

enum {
    KVG_TNT_MAX_EVENT_BYTES = 256 * 1024 * 1024, /* Of all keys and their values. */
    KVG_TNT_MAX_WATCH_BYTES = 4 * 1024 * 1024,   /* Of one connection's watches. */
};

/* Any thread uses it. */
typedef struct {
    pthread_mutex_t lock;
    kvg_tree keys;
    size_t size_bytes;
} kvg_tnt_events;

#define KVG_TNT_EVENTS_INITIALIZER ((kvg_tnt_events){.lock = PTHREAD_MUTEX_INITIALIZER})
/* Nobody may be watching. */
void kvg_tnt_events_free(kvg_tnt_events *events);

/* `value` is MessagePack, or empty for none. Nobody is sent it before `hold` has passed. */
bool kvg_tnt_broadcast(kvg_tnt_events *events, kvg_bytes key, kvg_bytes value, kvg_hold hold,
                       kvg_error *err);
/* Appends the key's value, if it has one, and raises *hold. */
void kvg_tnt_read_event(kvg_tnt_events *events, kvg_bytes key, kvg_buffer *out, kvg_hold *hold);
bool kvg_tnt_is_watched(kvg_tnt_events *events, kvg_bytes key);

/* One connection's watches. These are called on its loop, and *watcher starts as NULL. */
typedef struct kvg_tnt_watcher kvg_tnt_watcher;
bool kvg_tnt_watch(kvg_tnt_events *events, kvg_conn *conn, kvg_tnt_watcher **watcher, kvg_bytes key,
                   kvg_error *err);
/* Both accept NULL. */
void kvg_tnt_unwatch(kvg_tnt_watcher *watcher, kvg_bytes key);
void kvg_tnt_watcher_close(kvg_tnt_watcher *watcher);
