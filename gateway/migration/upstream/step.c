/* One step of a migration from an upstream. See departure.h. */
#include "gateway/engine/remote.h"
#include "gateway/migration/drive.h"
#include "gateway/routing/pattern.h"

enum {
    PUSH_EVERY_US = 1000 * 1000,
    INSPECT_EVERY_US = 500 * 1000,
    HOST_PATIENCE_US = 5 * 1000 * 1000
};

void kvg_departure_begin(kvg_drive *drive)
{
    kvg_migration *migration = drive->migration;
    drive->departure.desk = kvg_desk_of(drive->engine, migration->source->upstream_of);
    drive->departure.hosted_us = kvg_monotonic_us();
    /* One that has copied nothing has missed nothing. */
    if (!migration->has_claimed_target)
        drive->recheck.due_since_us = drive->recheck.owed = 0;
}

static void stop_following(kvg_departure *self)
{
    if (self->feed != NULL)
        self->calls->end_feed(self->feed);
    self->feed = NULL;
}

void kvg_departure_end(kvg_drive *drive)
{
    kvg_departure *self = &drive->departure;
    kvg_departure_open_desk(drive);
    stop_following(self);
    kvg_buffer_free(&self->homed_until);
    kvg_buffer_free(&self->doubted);
    kvg_buffer_free(&self->round.from);
}

/* ---- The schema ---- */

kvg_upstream_job kvg_departure_job(const kvg_drive *drive, kvg_arena *arena)
{
    const kvg_migration *migration = drive->migration;
    const kvg_model_state *model = migration->source->upstream_of;
    const kvg_routing *routing = drive->engine->routing;
    kvg_upstream_job job = {
        .arena = arena,
        .quiet_us = drive->wish.quiet_us,
        .takes_system = kvg_pattern_covers(kvg_text(migration->match), kvg_text(model->prefix)),
        .takes_the_rest = true};
    for (const kvg_route *at = routing->routes; at < routing->routes + routing->route_count; at++) {
        const kvg_known_store *store = kvg_route_upstream(drive->engine, routing, at);
        job.takes_the_rest &= store == NULL || store->upstream_of != model ||
                              strcmp(at->match, migration->match) == 0;
    }
    return job;
}

bool kvg_departure_call(kvg_drive *drive, kvg_host_call *call, kvg_arena *arena, kvg_error *err)
{
    kvg_upstream_job job = kvg_departure_job(drive, arena);
    return kvg_desk_call(drive->engine, drive->migration->source, call, &job, err);
}

bool kvg_departure_sync_schema(kvg_drive *drive, kvg_arena *arena, kvg_error *err)
{
    kvg_departure *self = &drive->departure;
    const kvg_upstream_host *host = self->desk->host;
    const uint64_t version = drive->migration->source->upstream_of->catalog_version;
    if (drive->migration->phase < KVG_PHASE_SWITCHED)
        return kvg_departure_call(drive, host->pull, arena, err);
    if (!kvg_departure_call(drive, host->push, arena, err))
        return false;
    self->pushed_version = version;
    self->pushed_us = kvg_monotonic_us();
    return true;
}

static bool push_if_due(kvg_drive *drive, kvg_arena *arena, kvg_error *err)
{
    const kvg_departure *self = &drive->departure;
    return drive->migration->phase < KVG_PHASE_SWITCHED ||
           (self->pushed_version == drive->migration->source->upstream_of->catalog_version &&
            kvg_monotonic_us() - self->pushed_us < PUSH_EVERY_US &&
            drive->wish.until != KVG_PHASE_DONE) ||
           kvg_departure_sync_schema(drive, arena, err);
}

typedef struct {
    kvg_upstream_job job;
    kvg_census_entry *entries;
    size_t count;
} counting;

static bool count_collections(kvg_upstream_host *host, kvg_upstream_job *job, kvg_error *err)
{
    counting *self = (counting *)job;
    return host->census != NULL ? host->census(host, job, &self->entries, &self->count, err)
                                : job->upstream->upstream->census(
                                      job->upstream, job->arena, &self->entries, &self->count, err);
}

/* After the switch, one that the server has and we lack was dropped here. */
bool kvg_departure_take_census(kvg_drive *drive, kvg_arena *arena, kvg_error *err)
{
    kvg_engine *engine = drive->engine;
    counting census = {.job.arena = arena};
    if (drive->migration->phase >= KVG_PHASE_SWITCHED)
        return drive->departure.has_census = true;
    if (!kvg_departure_sync_schema(drive, arena, err) ||
        !kvg_desk_call(engine, drive->migration->source, count_collections, &census.job, err))
        return false;
    for (size_t i = 0; i < census.count; i++) {
        const kvg_census_entry *entry = &census.entries[i];
        if (kvg_migration_of_name(engine, entry->name) != drive->migration)
            continue;
        const kvg_collection_info *info = kvg_catalog_find(&drive->session, entry->name);
        if (info == NULL && !drive->departure.desk->host->defines_collections &&
            !kvg_catalog_ensure(&drive->session, entry->name, arena, &info, err))
            return false;
        kvg_twin *twin = info != NULL ? info->collection->twin : NULL;
        if (twin != NULL && twin->stage == KVG_TWIN_UNCOPIED)
            kvg_drive_resize(drive, twin, entry->size);
    }
    return drive->departure.has_census = true;
}

bool kvg_departure_check_counts(kvg_drive *drive, bool *agree, kvg_arena *arena, kvg_error *err)
{
    kvg_census_entry *entries = NULL;
    size_t count = 0;
    *agree = true;
    if (drive->departure.calls->changes != NULL &&
        !drive->departure.calls->census(drive->migration->source->store, arena, &entries, &count,
                                        err))
        return false;
    for (size_t i = 0; i < count; i++) {
        const kvg_layout *layout = kvg_catalog_look_up(drive->engine, entries[i].name);
        kvg_twin *twin = layout != NULL ? layout->info.collection->twin : NULL;
        kvg_table_size ours;
        if (!entries[i].is_checked || twin == NULL || twin->migration != drive->migration)
            continue;
        if (!layout->table->store->calls->measure(layout->table, &ours, err))
            return false;
        if (ours.records >= entries[i].size.records)
            continue;
        *agree = false;
        pthread_mutex_lock(&drive->engine->commit_lock);
        kvg_twin_spoil(twin);
        pthread_mutex_unlock(&drive->engine->commit_lock);
    }
    return true;
}

/* ---- The target ---- */

static bool claim_target(kvg_drive *drive, kvg_error *err)
{
    kvg_migration *migration = drive->migration;
    for (const kvg_migration *at = drive->engine->migrations; at != migration; at = at->next) {
        if (at->source == migration->source && !kvg_migration_is_live(at) && !at->is_over)
            return kvg_fail(err, KVG_UNAVAILABLE, "an earlier migration is still leaving '%s'",
                            at->target->identity.name);
    }
    if (!kvg_drive_check_store(drive, migration->target, err) ||
        !kvg_drive_check_target_is_free(drive, err))
        return false;
    migration->has_claimed_target = true;
    return true;
}

/* A target that was away may have lost writes. */
static bool look_at_target(kvg_drive *drive, kvg_error *err)
{
    const bool is_first_look = drive->attachments[1] == 0;
    if ((!drive->migration->has_claimed_target && !claim_target(drive, err)) ||
        !kvg_drive_check_store(drive, drive->migration->target, err))
        return false;
    if (kvg_drive_is_attached(drive))
        return true;
    if (!is_first_look)
        kvg_drive_start_recheck(drive);
    if (!kvg_drive_review_all(drive, err))
        return false;
    kvg_drive_note_attachments(drive);
    return true;
}

static bool move_copy_in(kvg_drive *drive, kvg_arena *arena, kvg_error *err)
{
    kvg_departure *self = &drive->departure;
    const uint64_t generation = drive->engine->routing->generation;
    if (!kvg_migration_rehome(&drive->session, drive->migration, false, &self->homed_until, arena,
                              err))
        return false;
    if (self->homed_until.size == 0) {
        self->homed_for = generation;
        self->has_census = false;
    }
    return drive->worked = true;
}

bool kvg_departure_undo(kvg_drive *drive, kvg_arena *arena, kvg_error *err)
{
    kvg_departure *self = &drive->departure;
    kvg_departure_open_desk(drive);
    stop_following(self);
    if (drive->migration->phase == KVG_PHASE_DONE || drive->migration->target->store == NULL)
        return true;
    kvg_buffer after = {0};
    bool ok;
    kvg_fiber_mutex_lock(&self->desk->mutex);
    while (
        (ok = kvg_migration_rehome(&drive->session, drive->migration, true, &after, arena, err)) &&
        after.size > 0)
        kvg_fiber_yield();
    kvg_fiber_mutex_unlock(&self->desk->mutex);
    kvg_buffer_free(&after);
    return ok;
}

/* ---- Steps ---- */

bool kvg_departure_keep_in_step(kvg_drive *drive, kvg_arena *arena, kvg_error *err)
{
    const kvg_arena_mark mark = kvg_arena_save(arena);
    if (!kvg_departure_gather(drive, false, arena, err) || !kvg_drive_review(drive, arena, err))
        return false;
    /* A definition may be refused for records that have yet to flow back. */
    kvg_error later;
    const bool has_pushed = push_if_due(drive, arena, err);
    const bool ok = kvg_departure_follow(drive, arena, has_pushed ? err : &later) &&
                    kvg_departure_walk(drive, arena, has_pushed ? err : &later);
    kvg_arena_rewind(arena, mark);
    return has_pushed && ok;
}

static bool work(kvg_drive *drive, kvg_arena *arena, kvg_error *err)
{
    kvg_departure *self = &drive->departure;
    /* It starts just after the migration, and stops just before. */
    if (self->desk->host == NULL)
        return kvg_monotonic_us() - self->hosted_us < HOST_PATIENCE_US ||
               kvg_fail(err, KVG_UNAVAILABLE, "the %s listener is not running",
                        drive->migration->source->type_name);
    self->hosted_us = kvg_monotonic_us();
    if (!look_at_target(drive, err))
        return false;
    kvg_drive_enrol(drive);
    /* The twins' records come first, as they are what tells a restart that the target is ours. */
    if (self->homed_for != drive->engine->routing->generation)
        return kvg_drive_review(drive, arena, err) && move_copy_in(drive, arena, err);
    const bool inspects = kvg_monotonic_us() - self->inspected_us >= INSPECT_EVERY_US;
    return (self->has_census || kvg_departure_take_census(drive, arena, err)) &&
           kvg_drive_measure_next(drive, err) && kvg_departure_keep_in_step(drive, arena, err) &&
           (!inspects || kvg_departure_inspect(drive, arena, err)) &&
           kvg_departure_try_samples(drive, arena, err);
}

bool kvg_departure_step(kvg_drive *drive, kvg_arena *arena, kvg_error *err)
{
    kvg_departure *self = &drive->departure;
    const kvg_migration *migration = drive->migration;
    self->calls = migration->source->store->upstream;
    if (migration->phase >= KVG_PHASE_SWITCHED || drive->wish.until < KVG_PHASE_SWITCHED)
        self->switch_wanted_since_us = 0;
    else if (self->switch_wanted_since_us == 0)
        self->switch_wanted_since_us = kvg_monotonic_us();

    kvg_fiber_mutex_lock(&self->desk->mutex);
    const bool ok = work(drive, arena, err),
               in_order = ok && self->desk->host != NULL && self->has_census &&
                          self->homed_for == drive->engine->routing->generation;
    if (!ok)
        self->watched_since_us = 0;
    kvg_error later;
    self->keeps_holding = false;
    const bool advanced =
        (ok && !in_order) || kvg_drive_advance(drive, in_order, arena, ok ? err : &later);
    if (self->refused_for == drive->engine->routing->generation)
        drive->obstacle = self->refusal;
    if (!self->keeps_holding)
        kvg_departure_open_desk(drive);
    kvg_fiber_mutex_unlock(&self->desk->mutex);
    return ok && advanced;
}
