/* The proof of behaviour: trying samples on both sides, and what blocks the switch.
 *
 * The copy lags, so two replies that differ prove nothing by themselves. They do once the copy was
 * in step before both, and no write to the collection has been noted after. */
#include <stdarg.h>
#include <stdio.h>

#include "gateway/migration/drive.h"

enum {
    SAMPLE_EVERY_US = 50 * 1000,
    SHAPES_EVERY_US = 10 * 1000 * 1000,
    SAMPLES_A_STEP = 8,
    CAREFUL_TRIES = 4,
    PROOFS_NEEDED = 2, /* A record may expire between two replies. */
    SAMPLE_PAUSE_US = 50 * 1000,
    PAUSE_EVERY_US = 1000 * 1000,
};

/* ---- Samples ---- */

typedef struct {
    kvg_upstream_job job;
    const kvg_sample *sample;
    kvg_buffer theirs, ours;
    kvg_error lack; /* Why the copy could not serve it; KVG_OK if it could. */
} trial;

static bool ask_both(kvg_upstream_host *host, kvg_upstream_job *job, kvg_error *err)
{
    trial *self = (trial *)job;
    self->theirs = self->ours = kvg_buffer_in(job->arena);
    if (self->sample->is_compared &&
        !host->answer(host, job, self->sample, true, &self->theirs, err))
        return false;
    if (host->answer(host, job, self->sample, false, &self->ours, &self->lack))
        self->lack.code = KVG_OK;
    else if (self->lack.code != KVG_UNSUPPORTED)
        return kvg_fail(err, self->lack.code, "%s", self->lack.message);
    return !(self->theirs.failed || self->ours.failed) || kvg_fail_memory(err);
}

static bool run_trial(kvg_drive *drive, trial *self, bool *agree, kvg_error *err)
{
    const bool ok =
        kvg_desk_call(drive->engine, drive->migration->source, ask_both, &self->job, err);
    *agree = self->lack.code == KVG_OK &&
             (!self->sample->is_compared ||
              kvg_bytes_equal(kvg_buffer_bytes(&self->theirs), kvg_buffer_bytes(&self->ours)));
    return ok;
}

static kvg_twin *twin_named(const kvg_drive *drive, kvg_bytes name)
{
    const kvg_layout *layout = kvg_catalog_look_up(drive->engine, name);
    return layout != NULL ? layout->info.collection->twin : NULL;
}

static bool is_in_step(kvg_drive *drive, kvg_bytes name)
{
    const kvg_twin *twin = twin_named(drive, name);
    return kvg_drive_is_settled(drive, KVG_TWIN_COPIED) &&
           (twin != NULL ? !kvg_backlog_has_twin(&drive->backlog, twin)
                         : drive->backlog.keys.count == 0);
}

static bool run_careful_trial(kvg_drive *drive, trial *self, bool *agree, bool *is_proof,
                              kvg_error *err)
{
    const kvg_sample *sample = self->sample;
    kvg_arena *arena = self->job.arena;
    if (!kvg_departure_sync_schema(drive, arena, err) ||
        !kvg_departure_gather(drive, true, arena, err) || !kvg_departure_follow(drive, arena, err))
        return false;
    kvg_twin *twin = twin_named(drive, sample->collection);
    kvg_cargo cargo;
    if ((sample->key.data != NULL && twin != NULL && kvg_cargo_of(drive, twin, &cargo) &&
         !kvg_cargo_carry(drive, &cargo, &(kvg_pair){.key = sample->key}, 1, true, arena, err)) ||
        !run_trial(drive, self, agree, err) ||
        (!*agree && !kvg_departure_gather(drive, true, arena, err)))
        return false;
    *is_proof = is_in_step(drive, sample->collection);
    return true;
}

static bool is_known(kvg_drive *drive, const char *text)
{
    pthread_mutex_lock(&drive->engine->commit_lock);
    const bool known =
        !kvg_blockers_lack(&drive->migration->proof->found, KVG_BLOCKER_DIFFERENCE, text);
    pthread_mutex_unlock(&drive->engine->commit_lock);
    return known;
}

/* A collection that is never left alone is compared in a pause. */
static bool try_sample(kvg_drive *drive, const kvg_sample *sample, kvg_arena *arena, kvg_error *err)
{
    kvg_departure *self = &drive->departure;
    trial it = {.job.arena = arena, .sample = sample};
    bool agree;
    if (!run_trial(drive, &it, &agree, err))
        return false;
    drive->sampled_reads += sample->is_compared;
    char text[KVG_BLOCKER_BYTES];
    if (it.lack.code != KVG_OK) {
        snprintf(text, sizeof text, "%.*s: %.250s", KVG_PRINT(sample->label), it.lack.message);
        kvg_proof_block(drive->engine, drive->migration, KVG_BLOCKER_UNSERVED, text);
        return true;
    }
    snprintf(text, sizeof text, "%.*s: kvgate's reply is not the server's",
             KVG_PRINT(sample->label));
    if (agree || is_known(drive, text))
        return true;
    int proofs = 0;
    bool ok = true, has_paused = false;
    for (int tries = 0; ok && !agree && proofs < PROOFS_NEEDED && tries < CAREFUL_TRIES; tries++) {
        if (tries == CAREFUL_TRIES - PROOFS_NEEDED && self->held_since_us == 0 &&
            kvg_monotonic_us() - self->paused_for_sample_us >= PAUSE_EVERY_US) {
            has_paused = true;
            self->paused_for_sample_us = kvg_monotonic_us();
            kvg_departure_close_desk(drive, SAMPLE_PAUSE_US);
        }
        bool is_proof = false;
        ok = run_careful_trial(drive, &it, &agree, &is_proof, err);
        proofs += is_proof;
    }
    if (has_paused)
        kvg_departure_open_desk(drive);
    if (ok && !agree && proofs == PROOFS_NEEDED)
        kvg_proof_block(drive->engine, drive->migration, KVG_BLOCKER_DIFFERENCE, text);
    return ok;
}

static void forget_shapes(kvg_drive *drive)
{
    kvg_proof *proof = drive->migration->proof;
    drive->departure.shapes_cleared_us = kvg_monotonic_us();
    for (size_t i = 0; i < KVG_COUNT(proof->sampled_shapes); i++)
        proof->sampled_shapes[i] = 0;
}

bool kvg_departure_save_blockers(kvg_drive *drive, kvg_arena *arena, kvg_error *err)
{
    kvg_migration *migration = drive->migration;
    if (migration->proof == NULL || !atomic_exchange(&migration->proof->is_unsaved, false))
        return true;
    if (!kvg_progress_save(drive, arena, err)) {
        migration->proof->is_unsaved = true;
        return false;
    }
    migration->saved_at = drive->engine->catalog->changed_at;
    kvg_session_saw_catalog(&drive->session, migration->saved_at);
    return true;
}

bool kvg_departure_try_samples(kvg_drive *drive, kvg_arena *arena, kvg_error *err)
{
    kvg_migration *migration = drive->migration;
    kvg_proof *proof = migration->proof;
    const bool has_switched = migration->phase >= KVG_PHASE_SWITCHED;
    const kvg_arena_mark mark = kvg_arena_save(arena);
    const kvg_sample *sample;
    for (int tried = 0; tried < SAMPLES_A_STEP && proof->sample_count > 0 &&
                        kvg_drive_is_settled(drive, KVG_TWIN_COPIED) &&
                        (sample = kvg_proof_peek(drive->engine, proof)) != NULL;
         tried++, kvg_arena_rewind(arena, mark)) {
        if (!has_switched && !try_sample(drive, sample, arena, err))
            return false;
        kvg_proof_pop(drive->engine, proof);
        drive->worked = true;
    }
    const uint64_t now_us = kvg_monotonic_us();
    if (!has_switched && proof->sample_count == 0 &&
        now_us - drive->sampled_at_us >= SAMPLE_EVERY_US) {
        migration->wants_sample = true;
        drive->sampled_at_us = now_us;
        if (now_us - drive->departure.shapes_cleared_us >= SHAPES_EVERY_US)
            forget_shapes(drive);
    }
    return kvg_departure_save_blockers(drive, arena, err);
}

/* ---- Blockers ---- */

typedef struct {
    kvg_upstream_job job;
    kvg_blockers found;
} inspection;

KVG_PRINTF(3)
static void block(kvg_upstream_job *job, kvg_blocker_kind kind, const char *format, ...)
{
    char text[KVG_BLOCKER_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    kvg_blockers_add(&((inspection *)job)->found, kind, text);
}

bool kvg_departure_inspect(kvg_drive *drive, kvg_arena *arena, kvg_error *err)
{
    kvg_departure *self = &drive->departure;
    const kvg_migration *migration = drive->migration;
    inspection it = {.job = kvg_departure_job(drive, arena)};
    it.job.block = block;
    const bool is_due = migration->phase < KVG_PHASE_SWITCHED;
    const bool ok = !is_due || kvg_desk_call(drive->engine, migration->source,
                                             self->desk->host->inspect, &it.job, err);
    if (!ok || !is_due)
        self->watched_since_us = 0;
    if (!ok)
        return false;
    self->standing = it.found;
    self->inspected_us = kvg_monotonic_us();
    if (is_due && self->watched_since_us == 0)
        self->watched_since_us = self->inspected_us;
    return true;
}

static void keep_differences(kvg_drive *drive, size_t count)
{
    kvg_proof *proof = drive->migration->proof;
    pthread_mutex_lock(&drive->engine->commit_lock);
    const bool drops_some = proof->found.counts[KVG_BLOCKER_DIFFERENCE] > count;
    if (drops_some)
        proof->found.counts[KVG_BLOCKER_DIFFERENCE] = count;
    pthread_mutex_unlock(&drive->engine->commit_lock);
    if (drops_some) {
        proof->is_unsaved = true;
        forget_shapes(drive);
    }
}

void kvg_departure_note_bypass(kvg_drive *drive, kvg_bytes name)
{
    kvg_departure *self = &drive->departure;
    self->bypassed_us = kvg_monotonic_us();
    snprintf(self->bypassed_in, sizeof self->bypassed_in, "%.*s", KVG_PRINT(name));
    keep_differences(drive, self->sure_differences);
}

void kvg_departure_withdraw_proof(kvg_drive *drive)
{
    kvg_proof *proof = drive->migration->proof;
    pthread_mutex_lock(&drive->engine->commit_lock);
    memset(proof->found.counts, 0, sizeof proof->found.counts);
    pthread_mutex_unlock(&drive->engine->commit_lock);
    proof->is_unsaved = true;
    drive->departure.sure_differences = 0;
    forget_shapes(drive);
}

/* Those under which no switch is even tried. */
static bool list_firm_blockers(const kvg_drive *drive, kvg_blockers *out)
{
    const kvg_departure *self = &drive->departure;
    const kvg_migration *migration = drive->migration;
    memset(out->counts, 0, sizeof out->counts);
    if (migration == NULL || migration->proof == NULL || !kvg_migration_is_live(migration) ||
        migration->phase >= KVG_PHASE_SWITCHED)
        return false;
    pthread_mutex_lock(&drive->engine->commit_lock);
    *out = migration->proof->found;
    pthread_mutex_unlock(&drive->engine->commit_lock);
    for (kvg_blocker_kind kind = 0; kind < (kvg_blocker_kind)KVG_BLOCKER_KINDS; kind++) {
        for (size_t i = 0; i < self->standing.counts[kind]; i++)
            kvg_blockers_add(out, kind, self->standing.texts[kind][i]);
    }
    char text[KVG_BLOCKER_BYTES];
    snprintf(text, sizeof text, "something writes to %s without going through kvgate",
             self->bypassed_in);
    if (self->bypassed_us != 0 &&
        (self->patrol_began_us < self->bypassed_us ||
         self->patrol_ended_us < self->bypassed_us + drive->wish.quiet_us))
        kvg_blockers_add(out, KVG_BLOCKER_WRITES, text);
    return true;
}

void kvg_departure_list_blockers(const kvg_drive *drive, kvg_blockers *out)
{
    const kvg_departure *self = &drive->departure;
    if (list_firm_blockers(drive, out) && self->failed_holds > 0 && self->desk->long_visits > 0)
        kvg_blockers_add(
            out, KVG_BLOCKER_RUNNING,
            "a scan, a transaction or a call has not ended while new ones were held back");
}

bool kvg_departure_check_unblocked(const kvg_drive *drive, kvg_error *err)
{
    kvg_blockers blockers;
    list_firm_blockers(drive, &blockers);
    for (size_t kind = KVG_BLOCKER_KINDS; kind-- > 0;) {
        if (blockers.counts[kind] > 0 && !(drive->wish.overrides >> kind & 1))
            return kvg_fail(err, KVG_UNAVAILABLE, "the switch is blocked (%s): %s",
                            KVG_BLOCKER_NAMES[kind], blockers.texts[kind][0]);
    }
    return true;
}
