/* The fiber that runs one migration. See drive.h. */
#include "gateway/migration/drive.h"

#include "gateway/base/log.h"
#include "gateway/engine/remote.h"

/* A short rest keeps batches small, and a client may wait for as long as one takes. */
enum { IDLE_US = 500, RETRY_US = 100 * 1000 };

kvg_migrate kvg_migration_wish(const kvg_engine *engine, const kvg_migration *migration)
{
    const kvg_routing *routing = engine->routing;
    kvg_migrate wish = {.until = KVG_PHASE_COPYING};
    for (const kvg_route *at = routing->routes; at < routing->routes + routing->route_count; at++) {
        if (at->migrate.wanted && kvg_migration_of_route(engine, routing, at) == migration)
            wish = at->migrate;
    }
    /* After the switch, whatever has to be copied is part of the way back. */
    if (migration->phase == KVG_PHASE_SWITCHED)
        wish.rate = 0;
    return wish;
}

static bool has_reviews(kvg_drive *drive)
{
    pthread_mutex_lock(&drive->engine->commit_lock);
    const bool any = !TAILQ_EMPTY(&drive->migration->to_review);
    pthread_mutex_unlock(&drive->engine->commit_lock);
    return any;
}

bool kvg_drive_is_settled(kvg_drive *drive, kvg_stage stage)
{
    for (kvg_stage earlier = KVG_TWIN_UNCOPIED; earlier < stage; earlier++) {
        if (!TAILQ_EMPTY(&drive->queues[earlier]))
            return false;
    }
    return drive->recheck.due_since_us == 0 && !has_reviews(drive) &&
           (drive->migration->proof == NULL || drive->departure.has_census);
}

/* ---- The stores ---- */

/* Moves whenever the store may have lost writes. Local stores count as attached once. */
static uint64_t attachments_of(const kvg_known_store *store)
{
    const kvg_remote *remote = store->remote;
    if (store->upstream_of != NULL)
        return 1 + store->store->calls->interruptions(store->store);
    if (remote == NULL || remote->epoch == 0)
        return remote == NULL;
    return remote->attachments + store->store->calls->interruptions(store->store);
}

bool kvg_drive_is_attached(const kvg_drive *drive)
{
    return drive->attachments[0] == attachments_of(drive->migration->source) &&
           drive->attachments[1] == attachments_of(drive->migration->target);
}

void kvg_drive_note_attachments(kvg_drive *drive)
{
    drive->attachments[0] = attachments_of(drive->migration->source);
    drive->attachments[1] = attachments_of(drive->migration->target);
}

static bool has_due_claim(kvg_engine *engine, const kvg_known_store *store)
{
    const kvg_remote *remote = store->remote;
    return kvg_store_is_migrating(engine, store)
               ? remote->is_migrating && remote->swaps >= engine->durable_swaps
               : !remote->is_migrating;
}

bool kvg_drive_check_store(const kvg_drive *drive, const kvg_known_store *store, kvg_error *err)
{
    kvg_engine *engine = drive->engine;
    kvg_remote *remote = store->remote;
    if (remote == NULL)
        return true;
    return (has_due_claim(engine, store) || kvg_remote_refresh(remote, err)) &&
           kvg_remote_is_in_service(remote, err) &&
           (has_due_claim(engine, store) ||
            kvg_fail(err, KVG_FENCED, "the store '%s' is changing hands", store->identity.name));
}

bool kvg_drive_check_target_is_free(kvg_drive *drive, kvg_error *err)
{
    kvg_engine *engine = drive->engine;
    kvg_migration *migration = drive->migration;
    for (const kvg_migration *at = engine->migrations; at != migration; at = at->next) {
        if (!kvg_migration_is_live(at) && !at->is_over && migration->target->remote != NULL &&
            kvg_migration_follower(at) == migration->target)
            return kvg_fail(err, KVG_UNAVAILABLE, "an earlier migration is still leaving '%s'",
                            migration->target->identity.name);
    }
    const kvg_routing *routing = engine->routing;
    const kvg_remote *remote = migration->target->remote;
    return remote == NULL ||
           kvg_mirror_check_no_rival(engine, migration->target, remote->catalog, routing->routes,
                                     routing->route_count, migration->match, err);
}

/* A store that was away may have lost writes, or be another by now. */
static bool look_at_stores(kvg_drive *drive, kvg_error *err)
{
    kvg_migration *migration = drive->migration;
    if (!kvg_drive_check_store(drive, kvg_migration_follower(migration), err))
        return false;
    const uint64_t attachments[] = {attachments_of(migration->source),
                                    attachments_of(migration->target)};
    if (kvg_drive_is_attached(drive))
        return true;
    kvg_drive_start_recheck(drive);
    if (migration->phase < KVG_PHASE_SWITCHED && !kvg_drive_check_target_is_free(drive, err))
        return false;
    migration->has_claimed_target = true;
    if (!kvg_drive_check_store(drive, migration->target, err) || !kvg_drive_review_all(drive, err))
        return false;
    memcpy(drive->attachments, attachments, sizeof attachments);
    return kvg_drive_is_attached(drive) || kvg_fail(err, KVG_FENCED, "a store keeps reconnecting");
}

/* ---- Steps ---- */

bool kvg_drive_keep_in_step(kvg_drive *drive, kvg_arena *arena, kvg_error *err)
{
    const kvg_arena_mark mark = kvg_arena_save(arena);
    const uint64_t began_us = kvg_monotonic_us();
    bool ok = look_at_stores(drive, err) && kvg_drive_review(drive, arena, err);
    /* The rest gets twice as long as the review took, so that new buckets cannot starve it. */
    const uint64_t until_us = 3 * kvg_monotonic_us() - 2 * began_us;
    for (bool again = ok; again; kvg_arena_rewind(arena, mark)) {
        const bool had_worked = drive->worked;
        drive->worked = false;
        ok = kvg_drive_follow(drive, arena, err) && kvg_drive_pass(drive, arena, err);
        again = ok && drive->worked && kvg_monotonic_us() < until_us;
        drive->worked |= had_worked;
    }
    if (!ok && err->code == KVG_FULL)
        kvg_drive_start_pruning(drive);
    return ok;
}

static bool step_forward(kvg_drive *drive, kvg_arena *arena, kvg_error *err)
{
    const kvg_migrate wish = kvg_migration_wish(drive->engine, drive->migration);
    if (wish.rate != drive->wish.rate || wish.rate_is_bytes != drive->wish.rate_is_bytes)
        drive->pace.next_page_us = 0;
    drive->wish = wish;
    drive->wish.paused &= drive->migration->phase != KVG_PHASE_SWITCHED;
    /* A plan that lacks the target is about to call the migration off. */
    if (drive->migration->target->store == NULL || drive->migration->source->store == NULL)
        return true;
    if (drive->migration->proof != NULL)
        return kvg_departure_step(drive, arena, err);
    if (!kvg_drive_check_store(drive, kvg_migration_leader(drive->migration), err))
        return false;
    kvg_drive_enrol(drive);
    const bool in_order = kvg_drive_measure_next(drive, err) &&
                          kvg_drive_keep_in_step(drive, arena, err) &&
                          kvg_drive_check_sample(drive, arena, err);
    kvg_error later;
    return kvg_drive_advance(drive, in_order, arena, in_order ? err : &later) && in_order;
}

/* For a migration that is done or called off. */
static bool step_out(kvg_drive *drive, kvg_arena *arena, kvg_error *err)
{
    kvg_engine *engine = drive->engine;
    kvg_migration *migration = drive->migration;
    kvg_known_store *follower = kvg_migration_follower(migration);
    kvg_backlog_free(&drive->backlog);
    drive->obstacle.code = KVG_OK;
    drive->recheck.prunes = false;
    if ((migration->proof != NULL && !kvg_departure_undo(drive, arena, err)) ||
        !kvg_drive_review(drive, arena, err))
        return false;
    if (drive->worked)
        return true;
    /* Both are open to other gateways again by the time that it is over. */
    if ((migration->has_claimed_target && !kvg_drive_check_store(drive, follower, err)) ||
        !kvg_drive_check_store(drive, kvg_migration_leader(migration), err))
        return false;
    kvg_fiber_mutex_lock(&engine->catalog_mutex);
    const bool ok = kvg_progress_save(drive, arena, err) &&
                    kvg_migration_save(&drive->session, migration, migration->phase,
                                       migration->detached, true, arena, err);
    if (ok && follower->remote != NULL)
        follower->remote->planned = kvg_store_is_in_use(engine, engine->routing, follower);
    kvg_fiber_mutex_unlock(&engine->catalog_mutex);
    return ok;
}

static bool step(kvg_drive *drive, bool was_live, kvg_arena *arena, kvg_error *err)
{
    if (!kvg_fiber_await_durable(drive->hold, err))
        return false;
    kvg_drive_end_pause(drive);
    if (drive->swaps > drive->engine->durable_swaps)
        drive->engine->durable_swaps = drive->swaps;
    kvg_session_enter(&drive->session);
    const bool ok = was_live ? step_forward(drive, arena, err) : step_out(drive, arena, err);
    kvg_session_leave(&drive->session);
    return ok;
}

static void note_outcome(kvg_drive *drive, const kvg_error *failure)
{
    kvg_error *trouble = &drive->trouble;
    const char *match = drive->migration->match;
    /* Whether pruning has made room shows only once it has ended. */
    if (failure == NULL && drive->recheck.prunes)
        return;
    if (failure == NULL && drive->obstacle.code != KVG_OK)
        failure = &drive->obstacle;
    if (failure == NULL && trouble->code != KVG_OK)
        kvg_log(KVG_LOG_INFO, "the migration of \"%s\" goes on", match);
    else if (failure != NULL &&
             (trouble->code == KVG_OK || strcmp(trouble->message, failure->message) != 0))
        kvg_log(KVG_LOG_WARNING, "the migration of \"%s\" waits: %s", match, failure->message);
    if (failure != NULL)
        *trouble = *failure;
    else
        trouble->code = KVG_OK;
}

static void release(kvg_drive *drive)
{
    if (drive->migration->proof != NULL)
        kvg_departure_end(drive);
    kvg_drive_end_pause(drive);
    for (kvg_twin_queue *queue = drive->queues; queue < drive->queues + KVG_TWIN_STAGES; queue++) {
        for (kvg_twin *twin = TAILQ_FIRST(queue); twin != NULL; twin = TAILQ_NEXT(twin, queue_link))
            twin->queue = NULL;
        TAILQ_INIT(queue);
    }
    kvg_backlog_free(&drive->backlog);
    kvg_buffer_free(&drive->spare_log);
    kvg_buffer_free(&drive->sampled_key);
    kvg_buffer_free(&drive->pass.from);
    kvg_buffer_free(&drive->recheck.from);
    drive->pass.twin = NULL;
}

void kvg_drive_run(void *argument)
{
    kvg_drive *drive = argument;
    kvg_migration *migration = drive->migration;
    kvg_arena *arena = kvg_fiber_arena();
    drive->engine->migrating_fibers++;
    drive->session = kvg_own_session(drive->engine, &drive->hold);
    for (size_t i = 0; i < KVG_TWIN_STAGES; i++)
        TAILQ_INIT(&drive->queues[i]);
    kvg_drive_start_recheck(drive);
    if (migration->proof != NULL)
        kvg_departure_begin(drive);
    kvg_error err;
    if (!kvg_progress_load(drive, arena, &err))
        kvg_log(KVG_LOG_WARNING, "a collection is gone through from its start: %s", err.message);

    unsigned recoveries = 0;
    for (bool was_live = true;
         !drive->stopping && !migration->is_over && kvg_cluster_is_primary(drive->engine);
         kvg_arena_reset(arena)) {
        if (was_live && !(was_live = kvg_migration_is_live(migration)))
            drive->users_generation = 0;
        drive->worked = false;
        const bool ok =
            step(drive, was_live, arena, &err) && kvg_progress_reckon(drive, arena, &err);
        if (!ok && kvg_remote_recover(&drive->session, &recoveries, &err))
            continue;
        recoveries = 0;
        note_outcome(drive, ok ? NULL : &err);
        if (!ok) {
            /* Keys that are written again and again take less room there. */
            kvg_drive_absorb(drive);
            drive->records_a_second = drive->bytes_a_second = 0;
        }
        if (ok && drive->worked)
            kvg_fiber_yield();
        else
            kvg_fiber_sleep(ok ? IDLE_US : RETRY_US);
    }
    release(drive);
    drive->has_ended = true;
    drive->engine->migrating_fibers--;
}
