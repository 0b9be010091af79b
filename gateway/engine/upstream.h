/* upstream.h: how a protocol serves collections that a real server of its own kind still has.
 *
 *   kvg_upstream_enter -> kvg_upstream_leading -+- a store: check rights, execute,
 * kvg_upstream_wrote
 *                                               +- NULL: run operations, as ever
 *                      -> kvg_upstream_leave
 *
 * While an upstream leads, the catalog's collections are the *copy*. Without a migration they have
 * their definitions and no records. With one they are in its target, which the migration fills.
 * Only a session that is `on the copy` may use or change them; others fail with KVG_UNSUPPORTED. So
 * the switch moves nothing: it changes what kvg_upstream_leading says, while no request is inside.
 *
 * A protocol's own state (its `system/` collections and saved users) goes with the route for all of
 * its names, so ask about "system/MODEL/". Any session may use those, and no twin follows them: the
 * host's `pull` and `push` do. */
#pragma once

#include "gateway/engine/catalog.h"
#include "gateway/ir/upstream.h"

/* Whether any route names an upstream. Any thread may ask. */
bool kvg_upstream_is_in_use(const kvg_engine *engine);

/* ---- Requests. The session has entered, unless a call says otherwise. ---- */

/* Whether any route of the session's protocol names an upstream. If not, skip all else here. */
bool kvg_upstream_is_routed(const kvg_session *session);

typedef enum {
    KVG_VISIT_BRIEF,
    /* A scan, or a call that waits. New ones are held back before a switch, while brief requests go
     * on, so that the pause need not wait for them. Bypassing writes are judged without them. */
    KVG_VISIT_LONG,
    /* Part of a visit that is still open, such as a statement of a transaction. Never waits. */
    KVG_VISIT_NESTED,
} kvg_visit_kind;

/* Zeroed is none. */
typedef struct {
    _Atomic size_t *counted_in;
} kvg_visit;

/* Every request of a client makes a visit, whichever side serves it, and no switch or rollback
 * comes during one. It parks while one is being made, and then fails only with KVG_TIMEOUT. */
bool kvg_upstream_enter(kvg_session *session, kvg_visit_kind kind, kvg_visit *out, kvg_error *err);
/* Makes a visit a long one, which it has turned out to be. The session need not have entered. */
void kvg_upstream_prolong(kvg_session *session, kvg_visit *visit);
/* Any thread, and no session. Leaves *visit zeroed, and accepts that. */
void kvg_upstream_leave(kvg_visit *visit);

/* The upstream that answers for a collection, which need not exist; or NULL. Checks no right. The
 * store stays open as long as the engine does. */
kvg_store *kvg_upstream_leading(const kvg_session *session, kvg_bytes name);
/* Whether an upstream leads some route of the protocol. */
bool kvg_upstream_leads_some(const kvg_session *session);
/* The upstream that every name of the protocol is routed to, if one is and it leads; or NULL. */
kvg_store *kvg_upstream_leading_all(const kvg_session *session);
/* Whether the upstream leads any route. */
bool kvg_upstream_leads_any(const kvg_session *session, const kvg_store *upstream);
/* The upstream that the collection's writes flow back to, after the switch; or NULL. */
kvg_store *kvg_upstream_following(const kvg_session *session, kvg_bytes name);
/* Whether a migration away from an upstream has the collection, on either side of the switch. */
bool kvg_upstream_is_migrating(const kvg_session *session, kvg_bytes name);
/* The upstreams that lead or follow any route of the protocol, for position 0 and up; then NULL. */
kvg_store *kvg_upstream_at(const kvg_session *session, size_t position);

/* After the upstream has answered a write, or its outcome is unknown, and before the visit ends.
 * With `key` NULL any record may have changed, and the collection is compared again. It creates the
 * collection if it is new, so it may park. Not for a store that has `changes`. */
void kvg_upstream_wrote(kvg_session *session, kvg_bytes name, const kvg_bytes *key,
                        kvg_arena *arena);

/* Counts a request that was passed on, for metrics. `started_us` is from kvg_engine_now_us. */
void kvg_upstream_count(kvg_session *session, kvg_bytes name, kvg_op_kind kind, kvg_code outcome,
                        uint64_t started_us);

/* Runs the host's `pull` now, after a request that changed the schema. Outside any visit. */
bool kvg_upstream_refresh(kvg_session *session, kvg_error *err);

/* ---- The proof of behaviour. These do nothing unless a migration has yet to switch. ---- */

/* Whether any is, for a protocol to spare itself the rest. */
bool kvg_upstream_is_proving(const kvg_session *session);
/* `shape` is a hash of a request without its keys and values: its kind, collection, index,
 * function. True for a shape that has not been sampled of late, and for some twenty requests a
 * second besides. Here and below, "system/MODEL/" is for a request that names no collection. */
bool kvg_upstream_wants_sample(kvg_session *session, kvg_bytes name, uint64_t shape);

typedef struct {
    kvg_bytes collection;
    kvg_bytes key;     /* Optional: the one record that it reads, which is brought in step first. */
    kvg_bytes request; /* In whatever form the host's `answer` takes. */
    kvg_bytes label;   /* What it is, for the operator. It holds no keys or values. */
    bool is_compared;  /* It only reads. Otherwise the copy is just asked if it could serve it. */
} kvg_sample;

/* Copies the sample, for the migration to try later. */
void kvg_upstream_sample(kvg_session *session, const kvg_sample *sample);

typedef enum {
    KVG_BLOCKER_DIFFERENCE, /* A sample's replies differed. */
    KVG_BLOCKER_UNSERVED,   /* A request, procedure or part of the schema that kvgate lacks. */
    KVG_BLOCKER_TRIGGERS,   /* The server would run its own code on the flow back. */
    KVG_BLOCKER_RUNNING,    /* A request or job is still at work there. */
    KVG_BLOCKER_WRITES,     /* It has writes that are not the gateway's. No override lifts this. */
} kvg_blocker_kind;         /* In the order of KVG_BLOCKER_NAMES. */

/* A live request that kvgate could not serve. It blocks the switch until the operator overrides. */
void kvg_upstream_unserved(kvg_session *session, kvg_bytes name, const char *format, ...)
    KVG_PRINTF(3);

/* ---- What the protocol does for a migration ---- */

/* What a host's call is given. */
typedef struct kvg_upstream_job kvg_upstream_job;
struct kvg_upstream_job {
    kvg_session *session; /* Trusted, the protocol's, on the copy, and entered. */
    kvg_hold *hold;       /* The session's. */
    kvg_store *upstream;
    kvg_arena *arena;
    /* For `inspect`: what stands in the way just now. */
    void (*block)(kvg_upstream_job *job, kvg_blocker_kind kind, const char *format, ...)
        KVG_PRINTF(3);
    uint64_t quiet_us; /* For `inspect`: how long ago the last foreign write must be. */
    /* For all but `pull` and `answer`: whether the route in hand has the protocol's own state, and
     * whether it is the last that an upstream leads. */
    bool takes_system, takes_the_rest;
};

/* The first member of the protocol's own struct. Its calls run on a fiber of any loop, one at a
 * time, and may park. Those that fail are made again. All but `answer` are optional. */
typedef struct kvg_upstream_host kvg_upstream_host;
struct kvg_upstream_host {
    /* Makes the catalog, and the protocol's own state, match the server's, for the names that
     * job->upstream leads. It is called each second, with or without a migration, and in the pause
     * before a switch, so it is cheap if nothing has changed. */
    bool (*pull)(kvg_upstream_host *host, kvg_upstream_job *job, kvg_error *err);
    /* The reverse, for the names that job->upstream follows: each second after the switch, before
     * the records of a new or changed collection flow back, and in the pause before a rollback. */
    bool (*push)(kvg_upstream_host *host, kvg_upstream_job *job, kvg_error *err);
    /* Only `pull` creates collections. Otherwise those of the census and of writes are, with empty
     * definitions. */
    bool defines_collections;
    /* In place of the store's, for a protocol that knows more of what to ask for. */
    bool (*census)(kvg_upstream_host *host, kvg_upstream_job *job, kvg_census_entry **out,
                   size_t *count, kvg_error *err);

    /* Appends the sample's reply, from the server or from the copy, in a form that is the same
     * bytes wherever a client could not tell the two apart. A refusal is a reply too. It changes
     * nothing. KVG_UNSUPPORTED from the copy says what kvgate could not serve. */
    bool (*answer)(kvg_upstream_host *host, kvg_upstream_job *job, const kvg_sample *sample,
                   bool from_upstream, kvg_buffer *out, kvg_error *err);
    /* Calls job->block for each obstacle. Twice a second before the switch, and in its pause. */
    bool (*inspect)(kvg_upstream_host *host, kvg_upstream_job *job, kvg_error *err);

    /* These come while no request is inside.
     *
     *   switch:    release -> last writes are copied -> switched -> take_over -> requests go on
     *   rollback:  hand_back -> last writes flow back -> verified -> requests go on
     *
     * `release` ends the clients' sessions on the server. `take_over` starts what runs in the
     * gateway, and also follows a `hand_back` whose rollback failed. If it fails, the switch is
     * rolled back. Each may be for one route of several, so ask kvg_upstream_leading. */
    bool (*release)(kvg_upstream_host *host, kvg_upstream_job *job, kvg_error *err);
    bool (*take_over)(kvg_upstream_host *host, kvg_upstream_job *job, kvg_error *err);
    bool (*hand_back)(kvg_upstream_host *host, kvg_upstream_job *job, kvg_error *err);
};

/* For a protocol's `start`, and with NULL its `stop`. Blocks until no call of the last host is
 * running, and tries a first `pull`. A migration waits while its protocol has no host. */
void kvg_upstream_set_host(kvg_engine *engine, const kvg_model *model, kvg_upstream_host *host);

/* Lets a trusted session, and its forks, use the copy. It need not have entered. */
void kvg_session_use_copy(kvg_session *session);
