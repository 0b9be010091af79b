/* Moving between phases.
 *
 *   copying <--> verified <--swap--> switched --> done
 *
 * Each move is judged by the routes under the catalog mutex, as each reload is by the phase. */
#include "gateway/base/log.h"
#include "gateway/engine/remote.h"
#include "gateway/migration/drive.h"

enum {
    MOST_BACKLOG_TO_PAUSE = 1024,
    /* A follower that does not catch up in this time costs clients no more: they go on, and the
     * swap is tried again, with twice as long. */
    FIRST_PAUSE_LIMIT_US = 50 * 1000,
    MOST_PAUSE_DOUBLINGS = 4,
    SWAP_RETRY_US = 500 * 1000,
    /* The source should have every earlier write, but one that is dead must not hold `done` up. */
    DONE_PATIENCE_S = 10,
};

void kvg_migration_log_phase(const kvg_migration *migration)
{
    kvg_log(KVG_LOG_INFO, "the migration of \"%s\" from '%s' to '%s' is %s", migration->match,
            migration->source->identity.name, migration->target->identity.name,
            KVG_PHASE_NAMES[migration->phase]);
}

bool kvg_migration_save(kvg_session *session, kvg_migration *migration, kvg_phase phase,
                        bool detached, bool is_over, kvg_arena *arena, kvg_error *err)
{
    kvg_engine *engine = session->engine;
    const bool was_live = kvg_migration_is_live(migration), moves = phase != migration->phase;
    kvg_catalog_batch batch = {.arena = arena};
    kvg_batch_add_migration(&batch, migration, phase, detached, is_over);
    uint64_t version;
    pthread_mutex_lock(&engine->commit_lock);
    const bool ok = kvg_batch_commit(engine, &batch, &version, err);
    if (ok) {
        migration->saved_at = version;
        migration->phase = phase;
        migration->detached = detached;
        migration->is_over = is_over;
        kvg_session_saw_catalog(session, version);
    }
    kvg_tree_cursor cursor = kvg_twins_from(migration, 0);
    for (kvg_twin *twin;
         was_live && !kvg_migration_is_live(migration) && (twin = kvg_twin_next(&cursor)) != NULL;)
        kvg_twin_release_collection(twin);
    pthread_mutex_unlock(&engine->commit_lock);
    if (ok && moves)
        kvg_migration_log_phase(migration);
    return ok;
}

kvg_phase kvg_drive_next_phase(const kvg_drive *drive)
{
    const kvg_migration *migration = drive->migration;
    kvg_migrate wish = kvg_migration_wish(drive->engine, migration);
    if (drive->departure.refused_for == drive->engine->routing->generation)
        wish.until = KVG_MIN(wish.until, (kvg_phase)KVG_PHASE_VERIFIED);
    const kvg_phase phase = migration->phase;
    if (!kvg_migration_is_live(migration) || wish.until == phase ||
        (wish.until > phase && wish.paused))
        return phase;
    return wish.until > phase ? phase + 1 : phase - 1;
}

static bool move_to(kvg_drive *drive, kvg_phase phase, kvg_arena *arena, kvg_error *err)
{
    kvg_fiber_mutex_lock(&drive->engine->catalog_mutex);
    const bool ok =
        kvg_drive_next_phase(drive) != phase ||
        kvg_migration_save(&drive->session, drive->migration, phase, false, false, arena, err);
    kvg_fiber_mutex_unlock(&drive->engine->catalog_mutex);
    drive->worked = true;
    return ok;
}

/* So that going on to `verified` again compares everything again. */
static bool withdraw_proof(kvg_drive *drive, kvg_arena *arena, kvg_error *err)
{
    kvg_twin *twins[256], *twin = TAILQ_FIRST(&drive->queues[KVG_TWIN_VERIFIED]);
    size_t count = 0;
    for (; twin != NULL && count < KVG_COUNT(twins); twin = TAILQ_NEXT(twin, queue_link))
        twins[count++] = twin;
    drive->worked = true;
    if (drive->migration->proof != NULL)
        kvg_departure_withdraw_proof(drive);
    return count > 0 ? kvg_drive_restage(drive, twins, count, KVG_TWIN_COPIED, arena, err)
                     : move_to(drive, KVG_PHASE_COPYING, arena, err);
}

/* ---- The swap ---- */

void kvg_drive_end_pause(kvg_drive *drive)
{
    kvg_timer_stop(&drive->pause_limit);
    if (!drive->migration->paused)
        return;
    kvg_migration_resume(drive->engine, drive->migration);
    drive->last_pause_us = kvg_monotonic_us() - drive->paused_at_us;
}

static void give_up_pause(kvg_timer *limit)
{
    kvg_drive_end_pause(KVG_CONTAINER(limit, kvg_drive, pause_limit));
}

static void pause_writers(kvg_drive *drive)
{
    kvg_engine *engine = drive->engine;
    drive->pause_limit.fire = give_up_pause;
    kvg_timer_start(&drive->pause_limit, (uint64_t)FIRST_PAUSE_LIMIT_US
                                             << KVG_MIN(drive->failed_swaps, MOST_PAUSE_DOUBLINGS));
    drive->paused_at_us = kvg_monotonic_us();
    pthread_mutex_lock(&engine->commit_lock);
    drive->migration->paused = true;
    const uint64_t last_admitted = engine->last_version;
    pthread_mutex_unlock(&engine->commit_lock);
    kvg_flights_await(kvg_migration_leader(drive->migration)->remote, last_admitted);
}

/* A server that has restarted shows it only to a call. Measuring reaches every part of a store. */
static bool call_follower(const kvg_drive *drive, kvg_error *err)
{
    const kvg_remote *remote = kvg_migration_follower(drive->migration)->remote;
    return remote == NULL ||
           remote->catalog->store->calls->measure(remote->catalog, &(kvg_table_size){0}, err);
}

/* Going back needs no proof: it is what an operator does when the target is in doubt. */
static kvg_stage stage_for(kvg_phase phase)
{
    return phase == KVG_PHASE_SWITCHED ? KVG_TWIN_VERIFIED : KVG_TWIN_COPIED;
}

static bool swap_if_equal(kvg_drive *drive, kvg_phase phase, kvg_arena *arena, kvg_error *err)
{
    kvg_engine *engine = drive->engine;
    kvg_migration *migration = drive->migration;
    kvg_fiber_mutex_lock(&engine->catalog_mutex);
    const bool is_equal = migration->paused && migration->changes_running == 0 &&
                          migration->enrolled_for == engine->routing->generation &&
                          drive->users_generation == kvg_users_generation(engine) &&
                          drive->backlog.keys.count == 0 && kvg_drive_is_attached(drive) &&
                          kvg_drive_is_settled(drive, stage_for(phase));
    const bool ok = !is_equal || kvg_drive_next_phase(drive) != phase ||
                    kvg_migration_swap(&drive->session, migration, arena, err);
    kvg_fiber_mutex_unlock(&engine->catalog_mutex);
    return ok;
}

static void take_new_sides(kvg_drive *drive)
{
    kvg_timer_stop(&drive->pause_limit);
    drive->failed_swaps = 0;
    drive->swaps = drive->engine->swaps;
    drive->next_swap_at_us = 0;
    drive->users_generation = 0;
    drive->pass.twin = NULL;
    drive->worked = true;
    /* The journal keeps a prefix, so no write to a local store outlives the swap. One to a remote
     * store would, so there the writers wait until the swap is durable and the next step begins. */
    if (kvg_migration_leader(drive->migration)->remote == NULL)
        kvg_drive_end_pause(drive);
    kvg_migration_log_phase(drive->migration);
}

static bool try_swap(kvg_drive *drive, kvg_phase phase, kvg_arena *arena, kvg_error *err)
{
    kvg_migration *migration = drive->migration;
    if (drive->backlog.keys.count > MOST_BACKLOG_TO_PAUSE ||
        kvg_monotonic_us() < drive->next_swap_at_us ||
        !kvg_drive_is_settled(drive, stage_for(phase)))
        return true;
    drive->next_swap_at_us = kvg_monotonic_us() + SWAP_RETRY_US;
    kvg_fiber_mutex_lock(&drive->engine->catalog_mutex);
    const bool fits = kvg_migration_check_fits(migration, &drive->obstacle);
    kvg_fiber_mutex_unlock(&drive->engine->catalog_mutex);
    if (!fits)
        return true;
    drive->obstacle.code = KVG_OK;
    pause_writers(drive);
    bool ok = call_follower(drive, err);
    for (; ok && migration->paused && kvg_drive_next_phase(drive) == phase; kvg_fiber_yield()) {
        ok = kvg_drive_keep_in_step(drive, arena, err) && swap_if_equal(drive, phase, arena, err);
        if (migration->phase == phase) {
            take_new_sides(drive);
            return true;
        }
        if (drive->recheck.due_since_us != 0)
            break;
    }
    kvg_drive_end_pause(drive);
    if (ok && kvg_drive_next_phase(drive) == phase)
        kvg_log(KVG_LOG_INFO,
                "the migration of \"%s\" did not catch up in a pause of %.0f ms, and "
                "will try the switch again",
                migration->match, (double)drive->last_pause_us / 1000);
    drive->next_swap_at_us = kvg_monotonic_us() + SWAP_RETRY_US;
    drive->failed_swaps++;
    return ok;
}

/* ---- The choice ---- */

static bool may_finish(kvg_drive *drive, bool in_order)
{
    const uint64_t now_us = kvg_monotonic_us();
    const bool is_first_look = drive->done_wanted_since_us == 0;
    if (is_first_look)
        drive->done_wanted_since_us = now_us;
    return !in_order || now_us - drive->done_wanted_since_us > DONE_PATIENCE_S * KVG_SECOND_US ||
           (!is_first_look && drive->backlog.keys.count == 0 &&
            kvg_drive_is_settled(drive, KVG_TWIN_COPIED));
}

bool kvg_drive_advance(kvg_drive *drive, bool in_order, kvg_arena *arena, kvg_error *err)
{
    const kvg_phase phase = drive->migration->phase, next = kvg_drive_next_phase(drive);
    const bool swaps = next != phase && KVG_MAX(next, phase) == KVG_PHASE_SWITCHED;
    if (!swaps)
        drive->obstacle.code = KVG_OK;
    if (next == KVG_PHASE_DONE && phase != next)
        return !may_finish(drive, in_order) || move_to(drive, next, arena, err);
    drive->done_wanted_since_us = 0;
    if (next == phase || !in_order)
        return true;
    if (swaps)
        return (drive->migration->proof != NULL ? kvg_departure_try_swap : try_swap)(drive, next,
                                                                                     arena, err);
    if (next == KVG_PHASE_COPYING)
        return !kvg_drive_is_settled(drive, KVG_TWIN_UNCOPIED) || withdraw_proof(drive, arena, err);
    return !kvg_drive_is_settled(drive, KVG_TWIN_VERIFIED) || move_to(drive, next, arena, err);
}
