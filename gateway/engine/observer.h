/* observer.h: tells a protocol of every change to its collections, whoever makes it: a client, the
 * admin API, expiry, or a replica's primary. It is for caches outside the gateway. */
#pragma once

#include "gateway/engine/session.h"

typedef struct kvg_observer kvg_observer;
struct kvg_observer {
    const kvg_model *model; /* One that `keeps_revisions`. */
    /* These two are called on any loop, under the commit lock, once reads show the change. `value`
     * is empty for a deletion. */
    void (*changed)(kvg_observer *self, kvg_bytes collection, kvg_bytes key, kvg_bytes value,
                    uint64_t version);
    /* Anything may have changed, as a remote store has been attached anew. */
    void (*lost_track)(kvg_observer *self);
    /* On the writer's fiber, before its write returns. May park, but not for long. */
    void (*settle)(kvg_observer *self, kvg_bytes collection);
};

/* An engine has one at a time, which it borrows. NULL ends it, once no client is left. Blocks. */
bool kvg_engine_observe(kvg_engine *engine, kvg_observer *observer, kvg_error *err);

/* Fails with KVG_UNSUPPORTED if other gateways can change a collection with this name unobserved,
 * and with KVG_UNAVAILABLE if its store is not this gateway's just now. Does not park. */
bool kvg_session_check_observed(kvg_session *session, kvg_bytes name, kvg_error *err);
