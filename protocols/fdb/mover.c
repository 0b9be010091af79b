#include "protocols/fdb/mover.h"

#include "gateway/engine/catalog.h"
#include "gateway/engine/cluster.h"
#include "gateway/engine/shared.h"
#include "protocols/fdb/model/subspace.h"

enum { IDLE_US = 50 * 1000 };

static bool unsettle_all(kvg_fdb_keyspaces *keyspaces, kvg_session *session, kvg_error *err)
{
    const kvg_collection_info **found;
    size_t count;
    if (!kvg_catalog_list(session, KVG_FDB_NAME_PREFIX, (kvg_bytes){0}, SIZE_MAX, kvg_fiber_arena(),
                          &found, &count, err))
        return false;
    for (size_t i = 0; i < count; i++) {
        if (kvg_catalog_site(found[i]) != NULL)
            continue;
        kvg_fdb_keyspace *keyspace =
            kvg_fdb_keyspace_open(keyspaces, kvg_fdb_database_name(found[i]->name), err);
        if (keyspace == NULL)
            return false;
        kvg_fdb_keyspace_unsettle(keyspace);
        kvg_fdb_keyspace_close(keyspace);
    }
    return true;
}

/* After new routes or a promotion, any database may have work. Should this fail, it is tried again.
 */
static void notice_changes(kvg_fdb_keyspaces *keyspaces, uint64_t *noticed)
{
    kvg_hold unused = {0};
    kvg_session *session;
    kvg_error err;
    if (!kvg_session_open(keyspaces->engine, keyspaces->model, KVG_ORIGIN_TRUSTED, &unused,
                          &session, &err))
        return;
    kvg_session_enter(session);
    const uint64_t changes =
        kvg_catalog_routes_version(session) + kvg_cluster_generation(keyspaces->engine);
    if (changes != *noticed && unsettle_all(keyspaces, session, &err))
        *noticed = changes;
    kvg_session_leave(session);
    kvg_session_close(session);
    kvg_arena_reset(kvg_fiber_arena());
}

static void run(void *argument)
{
    kvg_fdb_mover *self = argument;
    kvg_fiber_mutex_lock(&self->running);
    for (uint64_t noticed = 0; !self->stopping;) {
        const uint64_t began_us = kvg_monotonic_us();
        bool has_more = false;
        if (kvg_cluster_is_primary(self->keyspaces->engine)) {
            notice_changes(self->keyspaces, &noticed);
            has_more = kvg_fdb_keyspaces_settle(self->keyspaces);
        }
        /* Clients wait during a step, so they get as long to themselves. */
        const uint64_t took_us = kvg_monotonic_us() - began_us;
        kvg_fiber_sleep(has_more ? KVG_MIN(took_us, KVG_SECOND_US) : IDLE_US);
    }
    kvg_fiber_mutex_unlock(&self->running);
}

typedef struct {
    kvg_fdb_mover *mover;
    kvg_error *err;
    bool ok;
} launch;

static void begin(void *argument)
{
    launch *job = argument;
    job->ok = kvg_fiber_start(run, job->mover, job->err);
}

bool kvg_fdb_mover_start(kvg_fdb_mover *mover, kvg_fdb_keyspaces *keyspaces, kvg_loop *loop,
                         kvg_error *err)
{
    *mover = (kvg_fdb_mover){keyspaces, loop, .running = KVG_FIBER_MUTEX_INITIALIZER};
    launch job = {mover, err, false};
    return kvg_fiber_call(loop, begin, &job, err) && job.ok;
}

static void await_end(void *argument)
{
    kvg_fiber_mutex_lock(&((kvg_fdb_mover *)argument)->running);
}

void kvg_fdb_mover_stop(kvg_fdb_mover *mover)
{
    mover->stopping = true;
    for (kvg_error no_fiber_yet; !kvg_fiber_call(mover->loop, await_end, mover, &no_fiber_yet);)
        continue;
}
