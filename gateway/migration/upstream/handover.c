/* The switch from an upstream, and the way back.
 *
 *   hold long requests back -> keep all out -> catch up -> the old side lets go -> catch up again
 *     -> save the phase -> the new side starts -> let requests in
 *
 * Letting go costs clients their sessions on the server, or stops the application here. So it comes
 * only once the sides have been seen equal, and what follows it has longer than the pause before.
 */
#include "gateway/base/log.h"
#include "gateway/engine/remote.h"
#include "gateway/migration/drive.h"

enum {
    MOST_BACKLOG_TO_PAUSE = 1024,
    FIRST_PAUSE_LIMIT_US = 50 * 1000,
    MOST_PAUSE_DOUBLINGS = 6,
    LAST_STRETCH_US = 10 * 1000 * 1000,
    FIRST_HOLD_LIMIT_US = 2 * 1000 * 1000,
    MOST_HOLD_DOUBLINGS = 3,
    /* What a long request has begun, such as a task that it took, brief ones often finish. */
    AFTER_LONG_US = 100 * 1000,
    STRAGGLERS_US = 25 * 1000,
    RETRY_US = 500 * 1000,
};

/* ---- The desk ---- */

static bool admit(kvg_drive *drive, kvg_admission admits)
{
    kvg_desk *desk = drive->departure.desk;
    if (desk->keeper != NULL && desk->keeper != drive)
        return false;
    desk->keeper = admits != KVG_ADMITS_ALL ? drive : NULL;
    kvg_desk_admit(drive->engine, desk, admits);
    return true;
}

static bool is_closed(const kvg_drive *drive)
{
    const kvg_desk *desk = drive->departure.desk;
    return desk->keeper == drive && desk->admits == KVG_ADMITS_NONE;
}

void kvg_departure_open_desk(kvg_drive *drive)
{
    if (drive->departure.desk->keeper != drive)
        return;
    kvg_timer_stop(&drive->pause_limit);
    if (drive->migration->paused)
        kvg_migration_resume(drive->engine, drive->migration);
    drive->departure.held_since_us = 0;
    admit(drive, KVG_ADMITS_ALL);
}

static void give_up_pause(kvg_timer *limit)
{
    kvg_departure_open_desk(KVG_CONTAINER(limit, kvg_drive, pause_limit));
}

bool kvg_departure_close_desk(kvg_drive *drive, uint64_t limit_us)
{
    if (!admit(drive, KVG_ADMITS_NONE))
        return false;
    drive->paused_at_us = kvg_monotonic_us();
    drive->pause_limit.fire = give_up_pause;
    kvg_timer_start(&drive->pause_limit, limit_us);
    return kvg_desk_await_visits(drive->departure.desk, drive->paused_at_us + limit_us) &&
           is_closed(drive);
}

static uint64_t hold_limit_us(const kvg_departure *self)
{
    return (uint64_t)FIRST_HOLD_LIMIT_US
           << KVG_MIN(self->failed_holds, (unsigned)MOST_HOLD_DOUBLINGS);
}

/* Going back waits only so long, as a request that outlasts it can no longer write. */
static bool has_waited_out(const kvg_drive *drive, bool goes_back)
{
    return (goes_back || drive->wish.overrides >> KVG_BLOCKER_RUNNING & 1) &&
           kvg_monotonic_us() - drive->departure.held_since_us >= FIRST_HOLD_LIMIT_US;
}

/* Whether the pause may begin. */
static bool hold_long_requests(kvg_drive *drive, bool goes_back)
{
    kvg_departure *self = &drive->departure;
    const uint64_t now_us = kvg_monotonic_us();
    if (!admit(drive, KVG_ADMITS_BRIEF))
        return false;
    if (self->held_since_us == 0)
        self->held_since_us = now_us;
    if (self->desk->long_visits > 0)
        self->long_seen_us = now_us;
    if (now_us - self->long_seen_us >= AFTER_LONG_US || has_waited_out(drive, goes_back))
        return true;
    self->keeps_holding =
        self->desk->long_visits == 0 || now_us - self->held_since_us < hold_limit_us(self);
    if (!self->keeps_holding) {
        drive->next_swap_at_us = now_us + hold_limit_us(self);
        self->failed_holds++;
    }
    return false;
}

/* ---- In the pause ---- */

static bool is_equal(kvg_drive *drive, kvg_phase phase)
{
    const kvg_migration *migration = drive->migration;
    return drive->backlog.keys.count == 0 && migration->changes_running == 0 &&
           migration->enrolled_for == drive->engine->routing->generation &&
           drive->departure.homed_for == migration->enrolled_for && kvg_drive_is_attached(drive) &&
           kvg_drive_is_settled(drive,
                                phase == KVG_PHASE_SWITCHED ? KVG_TWIN_VERIFIED : KVG_TWIN_COPIED);
}

/* Leaves the desk closed only if the sides are equal. */
static bool catch_up(kvg_drive *drive, kvg_phase phase, kvg_arena *arena, kvg_error *err)
{
    if (!kvg_departure_sync_schema(drive, arena, err))
        return false;
    for (; is_closed(drive); kvg_fiber_yield()) {
        if (!kvg_departure_gather(drive, true, arena, err))
            return false;
        if (is_equal(drive, phase))
            break;
        if (drive->recheck.due_since_us != 0 || !kvg_drive_is_attached(drive))
            kvg_departure_open_desk(drive);
        else if (!kvg_departure_keep_in_step(drive, arena, err))
            return false;
    }
    return true;
}

static bool look_for_blockers(kvg_drive *drive, kvg_arena *arena, kvg_error *err)
{
    while (is_closed(drive) && drive->migration->proof->sample_count > 0 &&
           kvg_drive_is_settled(drive, KVG_TWIN_COPIED)) {
        if (!kvg_departure_try_samples(drive, arena, err))
            return false;
    }
    if (!kvg_departure_inspect(drive, arena, err))
        return false;
    if (!kvg_departure_check_unblocked(drive, &drive->obstacle))
        kvg_departure_open_desk(drive);
    return true;
}

/* With the phase durable, no restart can bring back the side that no longer has every write. */
static bool save_phase(kvg_drive *drive, kvg_phase phase, kvg_arena *arena, kvg_error *err)
{
    kvg_engine *engine = drive->engine;
    kvg_fiber_mutex_lock(&engine->catalog_mutex);
    const bool is_due =
        is_closed(drive) && is_equal(drive, phase) && kvg_drive_next_phase(drive) == phase;
    const bool ok = !is_due || kvg_migration_save(&drive->session, drive->migration, phase, false,
                                                  false, arena, err);
    kvg_fiber_mutex_unlock(&engine->catalog_mutex);
    if (!ok || !is_due)
        return ok;
    kvg_timer_stop(&drive->pause_limit);
    drive->failed_swaps = drive->departure.failed_holds = 0;
    drive->next_swap_at_us = drive->departure.round.began_us = 0;
    drive->departure.watched_since_us = drive->departure.bypassed_us = 0;
    drive->pass.twin = NULL;
    drive->worked = true;
    while (!kvg_fiber_await_durable(drive->hold, err) && !drive->stopping)
        kvg_log(KVG_LOG_ERROR, "requests wait for the switch to reach the disk: %s", err->message);
    return true;
}

/* Keeps out the writers that make no visit, such as the protocol's own fibers. */
static void pause_writers(kvg_drive *drive)
{
    pthread_mutex_lock(&drive->engine->commit_lock);
    drive->migration->paused = true;
    const uint64_t last_admitted = drive->engine->last_version;
    pthread_mutex_unlock(&drive->engine->commit_lock);
    kvg_flights_await(drive->migration->target->remote, last_admitted);
}

static bool go_back(kvg_drive *drive, kvg_arena *arena, kvg_error *err)
{
    const kvg_upstream_host *host = drive->departure.desk->host;
    kvg_timer_stop(&drive->pause_limit);
    bool ok = kvg_departure_call(drive, host->hand_back, arena, err);
    kvg_timer_start(&drive->pause_limit, LAST_STRETCH_US);
    if (ok) {
        pause_writers(drive);
        ok = catch_up(drive, KVG_PHASE_VERIFIED, arena, err) &&
             save_phase(drive, KVG_PHASE_VERIFIED, arena, err);
    }
    if (drive->migration->phase == KVG_PHASE_VERIFIED) {
        /* What flowed back has the server's own generations, clocks and expiry times now. */
        kvg_drive_start_recheck(drive);
        return true;
    }
    kvg_migration_resume(drive->engine, drive->migration);
    kvg_error why;
    if (!kvg_departure_call(drive, host->take_over, arena, &why))
        kvg_log(KVG_LOG_ERROR, "after a rollback that failed: %s", why.message);
    return ok;
}

static bool go_forward(kvg_drive *drive, kvg_arena *arena, kvg_error *err)
{
    kvg_departure *self = &drive->departure;
    const kvg_upstream_host *host = self->desk->host;
    kvg_timer_start(&drive->pause_limit, LAST_STRETCH_US);
    if (!kvg_departure_call(drive, host->release, arena, err) ||
        !catch_up(drive, KVG_PHASE_SWITCHED, arena, err) ||
        !save_phase(drive, KVG_PHASE_SWITCHED, arena, err))
        return false;
    if (drive->migration->phase != KVG_PHASE_SWITCHED)
        return true;
    /* Nothing plans the expiry of the records that are copied. */
    drive->engine->sweep_everything = true;
    self->pushed_us = kvg_monotonic_us();
    self->pushed_version = drive->migration->source->upstream_of->catalog_version;
    if (kvg_departure_call(drive, host->take_over, arena, &self->refusal))
        return true;
    kvg_fail(&self->refusal, KVG_INVALID,
             "the switch was rolled back, and is tried again after a reload: %s",
             self->refusal.message);
    self->refused_for = drive->engine->routing->generation;
    return go_back(drive, arena, err);
}

/* ---- The choice ---- */

static bool fits(kvg_drive *drive)
{
    kvg_fiber_mutex_lock(&drive->engine->catalog_mutex);
    const bool ok = drive->migration->target->remote == NULL ||
                    kvg_migration_check_fits(drive->migration, &drive->obstacle);
    kvg_fiber_mutex_unlock(&drive->engine->catalog_mutex);
    return ok;
}

static bool is_ready(kvg_drive *drive, kvg_phase phase)
{
    const bool goes_back = phase != KVG_PHASE_SWITCHED;
    drive->obstacle.code = KVG_OK;
    if (!goes_back && !(kvg_departure_check_unblocked(drive, &drive->obstacle) && fits(drive)))
        return false;
    return drive->backlog.keys.count <= MOST_BACKLOG_TO_PAUSE &&
           kvg_monotonic_us() >= drive->next_swap_at_us &&
           kvg_drive_is_settled(drive, goes_back ? KVG_TWIN_COPIED : KVG_TWIN_VERIFIED) &&
           (goes_back || kvg_departure_is_quiet(drive));
}

bool kvg_departure_try_swap(kvg_drive *drive, kvg_phase phase, kvg_arena *arena, kvg_error *err)
{
    const bool goes_back = phase != KVG_PHASE_SWITCHED;
    if (!is_ready(drive, phase) || !hold_long_requests(drive, goes_back))
        return true;
    const unsigned doublings = KVG_MIN(drive->failed_swaps, (unsigned)MOST_PAUSE_DOUBLINGS);
    drive->failed_swaps++;
    drive->next_swap_at_us = kvg_monotonic_us() + RETRY_US;
    /* What is slow or bound to fail should be so before anyone waits for it. */
    if (!kvg_departure_sync_schema(drive, arena, err))
        return false;
    const uint64_t began_us = kvg_monotonic_us();
    const kvg_desk *desk = drive->departure.desk;
    if (!kvg_departure_close_desk(drive, (uint64_t)FIRST_PAUSE_LIMIT_US << doublings)) {
        kvg_departure_open_desk(drive);
    } else if (desk->long_visits > 0 && !has_waited_out(drive, goes_back)) {
        /* One has turned out to be long, so the hold goes on. */
        kvg_timer_stop(&drive->pause_limit);
        drive->failed_swaps--;
        drive->next_swap_at_us = 0;
        return drive->departure.keeps_holding = admit(drive, KVG_ADMITS_BRIEF);
    }
    /* A connection that is never idle counts as one long request, and has just been cut short. */
    while (desk->long_visits > 0 && is_closed(drive) &&
           kvg_monotonic_us() - began_us < STRAGGLERS_US)
        kvg_fiber_sleep(STRAGGLERS_US / 100);
    bool counts_agree = false;
    drive->departure.is_swapping = true;
    drive->departure.phase_before = drive->migration->phase;
    const bool ok =
        catch_up(drive, phase, arena, err) &&
        (!is_closed(drive) || kvg_departure_check_counts(drive, &counts_agree, arena, err)) &&
        (goes_back || look_for_blockers(drive, arena, err)) &&
        (!is_closed(drive) || !counts_agree ||
         (goes_back ? go_back : go_forward)(drive, arena, err));
    kvg_departure_open_desk(drive);
    drive->departure.is_swapping = false;
    drive->last_pause_us = kvg_monotonic_us() - began_us;
    if (drive->migration->phase != phase)
        drive->next_swap_at_us = kvg_monotonic_us() + RETRY_US;
    return ok;
}
