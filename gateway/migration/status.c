/* What the migrations have come to, as JSON. docs/migration.md explains each member. */
#include <math.h>

#include "gateway/migration/migrator_internal.h"

/* For a node that runs no migrations, such as a replica. */
static const kvg_drive IDLE;

/* The sizes of the collections that have reached `stage`, and what the pass has brought there. */
static kvg_table_size size_at(const kvg_drive *drive, kvg_stage stage)
{
    kvg_table_size sum = {0};
    for (const kvg_table_size *at = &drive->tally[stage]; at < drive->tally + KVG_TWIN_STAGES;
         at++) {
        sum.records += at->records;
        sum.bytes += at->bytes;
    }
    const kvg_pass *pass = &drive->pass;
    if (pass->twin != NULL && pass->twin->stage + 1 == stage) {
        sum.records += KVG_MIN(pass->done.records, pass->twin->size.records);
        sum.bytes += KVG_MIN(pass->done.bytes, pass->twin->size.bytes);
    }
    return sum;
}

/* `done` promises that the source is left alone, which is so once it has been told, or cannot be.
 */
static kvg_phase phase_to_show(const kvg_migration *migration, const kvg_drive *drive)
{
    if (drive->departure.is_swapping)
        return drive->departure.phase_before;
    const bool is_leaving = migration->phase == KVG_PHASE_DONE && !migration->is_over &&
                            drive != &IDLE && drive->trouble.code == KVG_OK;
    return is_leaving ? KVG_PHASE_SWITCHED : migration->phase;
}

static const char *activity_of(const kvg_migration *migration, kvg_drive *drive, kvg_migrate wish,
                               uint64_t lag)
{
    if (migration->is_over)
        return "finished";
    if (drive == NULL || drive->trouble.code != KVG_OK)
        return "waiting";
    if (!kvg_migration_is_live(migration))
        return "cleaning up";
    if (migration->phase == KVG_PHASE_SWITCHED && wish.until < KVG_PHASE_SWITCHED)
        return "rolling back";
    if (drive->recheck.due_since_us != 0 &&
        (migration->proof == NULL || TAILQ_EMPTY(&drive->queues[KVG_TWIN_UNCOPIED])))
        return "rechecking";
    const bool is_copied = kvg_drive_is_settled(drive, KVG_TWIN_COPIED);
    if (!is_copied ||
        (wish.until > KVG_PHASE_COPYING && !kvg_drive_is_settled(drive, KVG_TWIN_VERIFIED)))
        return drive->wish.paused ? "paused" : is_copied ? "verifying" : "copying";
    if (migration->phase == KVG_PHASE_VERIFIED && wish.until > KVG_PHASE_VERIFIED)
        return wish.paused ? "paused" : "switching";
    return lag > 0 ? "catching up" : "in step";
}

static double rounded(double number)
{
    return round(number * 1000) / 1000;
}

static double lag_seconds(const kvg_drive *drive)
{
    const uint64_t since_us = drive->recheck.due_since_us != 0 ? drive->recheck.due_since_us
                              : drive->backlog.keys.count > 0  ? drive->backlog.whole_as_of_us
                                                               : 0;
    return since_us == 0 ? 0 : rounded((double)(kvg_monotonic_us() - since_us) / KVG_SECOND_US);
}

static json_t *seconds_left(const kvg_drive *drive, kvg_migrate wish)
{
    const uint64_t all = size_at(drive, KVG_TWIN_UNCOPIED).records;
    uint64_t left = all - size_at(drive, KVG_TWIN_COPIED).records;
    if (wish.until > KVG_PHASE_COPYING)
        left += all - size_at(drive, KVG_TWIN_VERIFIED).records;
    return left == 0 ? json_real(0)
           : drive->records_a_second == 0
               ? json_null()
               : json_real(rounded((double)left / drive->records_a_second));
}

static json_t *blockers_of(const kvg_drive *drive, kvg_migrate wish)
{
    kvg_blockers blockers;
    kvg_departure_list_blockers(drive, &blockers);
    json_t *list = json_array();
    for (size_t kind = 0; kind < KVG_BLOCKER_KINDS; kind++) {
        for (size_t i = 0; i < blockers.counts[kind]; i++)
            kvg_json_append(&list, json_pack("{ss so sb}", "kind", KVG_BLOCKER_NAMES[kind], "text",
                                             kvg_json_text(kvg_text(blockers.texts[kind][i])),
                                             "overridden", (int)(wish.overrides >> kind & 1)));
    }
    return list;
}

static json_t *describe(kvg_migrator *migrator, const kvg_migration *migration)
{
    kvg_engine *engine = migrator->engine;
    kvg_drive *running = kvg_migrator_drive_of(migrator, migration);
    const kvg_drive *drive = running != NULL ? running : &IDLE;
    const kvg_migrate wish = kvg_migration_wish(engine, migration);
    const bool is_live = kvg_migration_is_live(migration);
    pthread_mutex_lock(&engine->commit_lock);
    const uint64_t lag =
        is_live ? drive->backlog.keys.count + migration->written_count + drive->recheck.owed : 0;
    const size_t collections = is_live ? migration->twins.count : drive->final_collections;
    pthread_mutex_unlock(&engine->commit_lock);
    const bool in_step = is_live && running != NULL && lag == 0 && drive->trouble.code == KVG_OK &&
                         kvg_drive_is_attached(drive) &&
                         kvg_drive_is_settled(running, KVG_TWIN_COPIED);
    const kvg_table_size all = size_at(drive, KVG_TWIN_UNCOPIED);
    // clang-format off
    return json_pack("{so so so ss ss? ss sb sb so sI sI sI sI sI sf sf sI sf so sI sI so so}",
        "match", kvg_json_text(kvg_text(migration->match)),
        "from", kvg_json_text(kvg_text(migration->source->identity.name)),
        "to", kvg_json_text(kvg_text(migration->target->identity.name)),
        "phase", KVG_PHASE_NAMES[phase_to_show(migration, drive)],
        "until", wish.wanted ? KVG_PHASE_NAMES[wish.until] : NULL,
        "activity", activity_of(migration, running, wish, lag),
        "in_step", in_step,
        "backing_off", drive->pace.backing_off && drive->records_a_second > 0,
        "error", drive->trouble.code == KVG_OK ? json_null()
                                               : kvg_json_text(kvg_text(drive->trouble.message)),
        "collections", (json_int_t)collections,
        "records", (json_int_t)all.records,
        "bytes", (json_int_t)all.bytes,
        "copied", (json_int_t)size_at(drive, KVG_TWIN_COPIED).records,
        "verified", (json_int_t)size_at(drive, KVG_TWIN_VERIFIED).records,
        "rate", is_live ? rounded(drive->records_a_second) : 0,
        "rate_bytes", is_live ? rounded(drive->bytes_a_second) : 0,
        "lag", (json_int_t)lag,
        "lag_seconds", is_live ? lag_seconds(drive) : 0,
        "seconds_left", is_live ? seconds_left(drive, wish) : json_real(0),
        "mismatches", (json_int_t)drive->mismatches,
        "sampled_reads", (json_int_t)drive->sampled_reads,
        "blockers", blockers_of(drive, wish),
        "switch_pause_ms", drive->last_pause_us == 0
                               ? json_null() : json_real((double)drive->last_pause_us / 1000));
    // clang-format on
}

/* One that no route stands for shows while it cleans up, unless a successor has its match. One that
 * cannot clean up is a problem, and no longer a migration. */
static bool is_shown(const kvg_migrator *migrator, const kvg_migration *migration)
{
    const kvg_drive *drive = kvg_migrator_drive_of(migrator, migration);
    bool shown = !migration->is_over && drive != NULL && drive->trouble.code == KVG_OK;
    for (const kvg_migration *later = migration->next; later != NULL; later = later->next)
        shown &= strcmp(later->match, migration->match) != 0;
    return shown || !migration->detached;
}

json_t *kvg_migrator_status(kvg_migrator *migrator)
{
    json_t *all = json_array();
    for (const kvg_migration *at = migrator->engine->migrations; at != NULL; at = at->next) {
        if (is_shown(migrator, at) && json_array_append_new(all, describe(migrator, at)) != 0) {
            json_decref(all);
            return NULL;
        }
    }
    return all;
}
