/* desk.h: what the engine keeps for a protocol whose routes name an upstream. upstream.h has the
 * design, and gateway/migration/upstream does the work. */
#pragma once

#include "gateway/engine/twin.h"
#include "gateway/engine/upstream.h"

typedef enum { KVG_ADMITS_ALL, KVG_ADMITS_BRIEF, KVG_ADMITS_NONE } kvg_admission;

/* One for each model. Requests pass it on their way in. */
struct kvg_desk {
    /* Brief visits count in the current era, so that the earlier ones can be waited for. */
    _Atomic size_t brief_visits[2], long_visits;
    _Atomic unsigned era;
    _Atomic kvg_admission admits;
    kvg_lock_queue waiting; /* Under the commit lock. */
    const void *keeper;     /* The migration that is keeping requests out, if one is. */

    /* Held for each call of the host, and each step of a migration. */
    kvg_fiber_mutex mutex;
    kvg_upstream_host *_Atomic host;

    /* Requests that want a refresh queue here, so that one does for all that came before it. */
    kvg_fiber_mutex refreshing;
    _Atomic uint64_t refreshes; /* Begun. */
};

static inline kvg_desk *kvg_desk_of(const kvg_engine *engine, const kvg_model_state *model)
{
    return &engine->desks[model - engine->models];
}

/* ---- desk.c ---- */

bool kvg_desks_open(kvg_engine *engine, kvg_error *err);
void kvg_desk_admit(kvg_engine *engine, kvg_desk *desk, kvg_admission admits);
/* Under its mutex. Parks until the brief visits that are open now have ended. False at the
 * deadline, which is on the monotonic clock. */
bool kvg_desk_await_visits(kvg_desk *desk, uint64_t deadline_us);

typedef bool kvg_host_call(kvg_upstream_host *host, kvg_upstream_job *job, kvg_error *err);
/* Under its mutex. Gives the job its session and store for the call, which may be NULL. */
bool kvg_desk_call(kvg_engine *engine, const kvg_known_store *upstream, kvg_host_call *call,
                   kvg_upstream_job *job, kvg_error *err);
/* Asks each upstream how it is, and pulls from those that lead. On the background loop. */
void kvg_upstreams_tend(kvg_engine *engine);

/* ---- upstream.c ---- */

/* The migration whose target has the copy of the route's collections, or NULL. */
kvg_migration *kvg_migration_with_copy(const kvg_engine *engine, const kvg_known_store *upstream,
                                       const char *match);
/* The upstream that answers for the route, or NULL. Accepts NULL. */
kvg_known_store *kvg_route_upstream(const kvg_engine *engine, const kvg_routing *routing,
                                    const kvg_route *route);
/* Fails with KVG_UNSUPPORTED if an upstream answers for the collection. */
bool kvg_upstream_check_absent(const kvg_engine *engine, kvg_bytes name, kvg_error *err);

/* Likewise, unless the session may use the copy, as the engine's own do. */
static inline bool kvg_session_check_not_upstream(const kvg_session *session, kvg_bytes name,
                                                  kvg_error *err)
{
    return session->engine->upstream_models == 0 || session->model == NULL || session->uses_copy ||
           kvg_upstream_check_absent(session->engine, name, err);
}

/* ---- rehome.c. Under the desk's mutex. ---- */

/* Moves some of the migration's collections into its target, or `back` out of it. A protocol's own
 * keep their records, and the others arrive empty. `after` starts empty, and is empty again when
 * all have moved. */
bool kvg_migration_rehome(kvg_session *session, const kvg_migration *migration, bool back,
                          kvg_buffer *after, kvg_arena *arena, kvg_error *err);

/* ---- proof.c ---- */

enum {
    KVG_BLOCKER_KINDS = KVG_BLOCKER_WRITES + 1,
    KVG_BLOCKERS_A_KIND = 8,
    KVG_BLOCKER_BYTES = 400,
    KVG_SHAPE_BITS = 1 << 16,
};

typedef struct {
    char texts[KVG_BLOCKER_KINDS][KVG_BLOCKERS_A_KIND][KVG_BLOCKER_BYTES];
    size_t counts[KVG_BLOCKER_KINDS];
} kvg_blockers;

/* False if it is there already, or as many of its kind are. The second then adds nothing. */
bool kvg_blockers_lack(const kvg_blockers *blockers, kvg_blocker_kind kind, const char *text);
bool kvg_blockers_add(kvg_blockers *blockers, kvg_blocker_kind kind, const char *text);

typedef struct kvg_queued_sample {
    kvg_sample sample;
    STAILQ_ENTRY(kvg_queued_sample) link;
} kvg_queued_sample;

/* What live requests have told a migration from an upstream. */
struct kvg_proof {
    _Atomic uint64_t sampled_shapes[KVG_SHAPE_BITS / 64];
    _Atomic size_t sample_count, sample_bytes;
    atomic_bool is_unsaved;

    /* Under the commit lock. */
    STAILQ_HEAD(, kvg_queued_sample) samples;
    kvg_blockers found; /* They stay until the proof is withdrawn. */
};

kvg_proof *kvg_proof_new(void);        /* NULL if memory runs out. */
void kvg_proof_free(kvg_proof *proof); /* Accepts NULL. */
/* These take the commit lock. The first lends the oldest sample, or NULL, until the second. */
const kvg_sample *kvg_proof_peek(kvg_engine *engine, kvg_proof *proof);
void kvg_proof_pop(kvg_engine *engine, kvg_proof *proof);
void kvg_proof_block(kvg_engine *engine, const kvg_migration *migration, kvg_blocker_kind kind,
                     const char *text);
