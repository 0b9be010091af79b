/* Changes of role. Each is made under the catalog mutex, so no change to the catalog straddles one.
 */
#include "gateway/engine/role.h"

#include "gateway/engine/catalog_store.h"
#include "gateway/engine/history.h"
#include "gateway/engine/remote.h"
#include "gateway/engine/twin.h"
#include "gateway/engine/users_internal.h"

void kvg_engine_enforce_copies(kvg_engine *engine, uint64_t grace_us)
{
    engine->replicas_due_us = kvg_monotonic_us() + grace_us;
    engine->enforces_copies = true;
}

void kvg_engine_pedigree(kvg_engine *engine, kvg_pedigree *out)
{
    pthread_mutex_lock(&engine->commit_lock);
    out->position = kvg_engine_position(engine);
    out->lineage = engine->lineage;
    pthread_mutex_unlock(&engine->commit_lock);
}

uint64_t kvg_engine_last_commit(const kvg_engine *engine)
{
    return kvg_engine_position(engine);
}

uint64_t kvg_engine_epoch(kvg_engine *engine)
{
    pthread_mutex_lock(&engine->commit_lock);
    const uint64_t epoch = kvg_lineage_reign(&engine->lineage).epoch;
    pthread_mutex_unlock(&engine->commit_lock);
    return KVG_MAX(epoch, UINT64_C(1));
}

bool kvg_engine_has_users(kvg_engine *engine)
{
    pthread_mutex_lock(&engine->commit_lock);
    const kvg_user_table *users = engine->users;
    const bool has_users = users != NULL && users->count > 0;
    pthread_mutex_unlock(&engine->commit_lock);
    return has_users;
}

kvg_quorums kvg_engine_quorums(kvg_engine *engine)
{
    kvg_quorums quorums = {.cover_all = true};
    pthread_mutex_lock(&engine->commit_lock);
    const kvg_routing *routing = engine->routing;
    for (size_t i = 0; routing != NULL && i < routing->route_count; i++) {
        const unsigned copies = routing->routes[i].copies;
        quorums.cover_all &=
            copies > 1 || routing->stores[routing->routes[i].store]->remote != NULL;
        if (copies > 1) {
            quorums.least = quorums.least == 0 ? copies : KVG_MIN(quorums.least, copies);
            quorums.most = KVG_MAX(quorums.most, copies);
        }
    }
    pthread_mutex_unlock(&engine->commit_lock);
    return quorums;
}

bool kvg_is_lineage_record(kvg_bytes key)
{
    return key.size == 1 && key.data[0] == KVG_CATALOG_LINEAGE;
}

bool kvg_is_users_own_record(kvg_bytes key)
{
    return key.size > 0 &&
           (key.data[0] == KVG_CATALOG_COLLECTION || key.data[0] == KVG_CATALOG_USER);
}

static void lock(kvg_engine *engine)
{
    kvg_fiber_mutex_lock(&engine->catalog_mutex);
    pthread_mutex_lock(&engine->commit_lock);
}

static void unlock(kvg_engine *engine)
{
    pthread_mutex_unlock(&engine->commit_lock);
    kvg_fiber_mutex_unlock(&engine->catalog_mutex);
}

static bool set_paused(kvg_engine *engine, void *paused, kvg_arena *arena, kvg_error *err)
{
    lock(engine);
    engine->stance = (engine->stance & KVG_STANCE_REPLICA) | (*(bool *)paused * KVG_STANCE_PAUSED);
    unlock(engine);
    return true;
}

bool kvg_engine_pause(kvg_engine *engine, bool paused, kvg_error *err)
{
    return kvg_engine_run_job(engine, set_paused, &paused, err);
}

/* A round takes each remote store's lease or gives it up, as the role now asks. */
static void review_remote_stores(kvg_engine *engine)
{
    for (const kvg_known_store *known = engine->home.next; known != NULL; known = known->next) {
        kvg_error logged_by_the_round;
        if (known->remote == NULL || !known->remote->planned)
            continue;
        kvg_fiber_mutex_lock(&known->remote->mutex);
        kvg_remote_round(known->remote, &logged_by_the_round);
        kvg_fiber_mutex_unlock(&known->remote->mutex);
    }
}

/* A primary's versions move on with the time of day, and its successor may commit under any that
 * are past its last commit. Nothing changed between the two, so a snapshot can be named by either.
 */
static void rewind_versions(kvg_engine *engine, uint64_t position)
{
    engine->leased_version = KVG_MAX(engine->leased_version, engine->last_version);
    engine->last_version = position;
    engine->first_version = KVG_MIN(engine->first_version, position);
    for (size_t i = 0; i < KVG_REMEMBERED_TICKS; i++)
        engine->version_at_tick[i] = KVG_MIN(engine->version_at_tick[i], position);
    for (kvg_snapshot_pin *pin = TAILQ_FIRST(&engine->snapshots); pin; pin = TAILQ_NEXT(pin, link))
        pin->version = KVG_MIN(pin->version, position);
    for (kvg_activity *at = LIST_FIRST(&engine->keeping_undo); at; at = LIST_NEXT(at, undo_link))
        at->undo_since = KVG_MIN(at->undo_since, position);
}

static bool step_down(kvg_engine *engine, void *unused, kvg_arena *arena, kvg_error *err)
{
    lock(engine);
    engine->stance = KVG_STANCE_REPLICA;
    unlock(engine);
    /* From here on it is the primary's commits that change the migrations. */
    while (engine->migrating_fibers > 0)
        kvg_fiber_sleep(1000);
    review_remote_stores(engine);
    lock(engine);
    rewind_versions(engine, kvg_engine_position(engine));
    unlock(engine);
    return true;
}

bool kvg_engine_step_down(kvg_engine *engine, kvg_error *err)
{
    return kvg_engine_run_job(engine, step_down, NULL, err);
}

static bool promote(kvg_engine *engine, void *reign, kvg_arena *arena, kvg_error *err)
{
    kvg_fiber_mutex_lock(&engine->catalog_mutex);
    if (!kvg_migrations_load(engine, err)) {
        kvg_fiber_mutex_unlock(&engine->catalog_mutex);
        return false;
    }
    pthread_mutex_lock(&engine->commit_lock);
    kvg_tables_set_owners(engine, false);
    engine->stance = 0;
    engine->last_version = KVG_MAX(engine->last_version, engine->leased_version);
    engine->next_reign = *(kvg_reign *)reign;
    engine->has_tenure = false;
    uint64_t version;
    const bool ok = kvg_version_next(engine, kvg_engine_now_us(engine), &version, err);
    if (ok) {
        /* The ranges that the last primary's transactions declared did not come with their writes,
         * so one that read there cannot be judged here. */
        for (kvg_activity *at = LIST_FIRST(&engine->keeping_undo); at;
             at = LIST_NEXT(at, undo_link))
            kvg_history_reset(engine, at, engine->last_version, false);
    } else {
        engine->stance = KVG_STANCE_REPLICA;
        rewind_versions(engine, kvg_engine_position(engine));
    }
    pthread_mutex_unlock(&engine->commit_lock);
    if (ok)
        kvg_stores_save_own(engine, arena);
    kvg_fiber_mutex_unlock(&engine->catalog_mutex);
    if (ok) {
        engine->sweep_everything = true;
        review_remote_stores(engine);
    }
    return ok;
}

bool kvg_engine_promote(kvg_engine *engine, kvg_reign reign, kvg_error *err)
{
    return kvg_engine_run_job(engine, promote, &reign, err);
}
