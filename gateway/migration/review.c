/* Keeping a twin for each collection, through creations, truncations, redefinitions and drops.
 *
 * Our own catalog is durable before a store is touched. So whatever a crash cuts short has a twin's
 * record to show for it, and is done again. A collection that has changed keeps its twin's table,
 * and is copied over it anew. */
#include "gateway/engine/remote.h"
#include "gateway/migration/drive.h"
#include "gateway/routing/pattern.h"

enum {
    TWINS_A_STEP = 256,
    CALLS_AT_ONCE = 64,
    MEASURE_EVERY_US = 50 * 1000,
};

/* ---- Queues ---- */

static void leave_queue(kvg_drive *drive, kvg_twin *twin)
{
    if (twin->queue == NULL)
        return;
    kvg_table_size *tally = &drive->tally[twin->queue - drive->queues];
    tally->records -= twin->size.records;
    tally->bytes -= twin->size.bytes;
    TAILQ_REMOVE(twin->queue, twin, queue_link);
    twin->queue = NULL;
}

void kvg_drive_resize(kvg_drive *drive, kvg_twin *twin, kvg_table_size size)
{
    kvg_table_size *tally = &drive->tally[twin->stage];
    if (twin->queue != &drive->queues[twin->stage]) {
        leave_queue(drive, twin);
        twin->queue = &drive->queues[twin->stage];
        twin->size = (kvg_table_size){0};
        TAILQ_INSERT_TAIL(twin->queue, twin, queue_link);
    }
    tally->records += size.records - twin->size.records;
    tally->bytes += size.bytes - twin->size.bytes;
    twin->size = size;
}

static void abandon_pass(kvg_drive *drive, const kvg_twin *twin)
{
    if (drive->pass.twin == twin)
        drive->pass.twin = NULL;
}

typedef struct {
    kvg_drive *drive;
    kvg_twin **twins;
} measuring;

static bool measure(void *context, size_t position, kvg_error *err)
{
    const measuring *self = context;
    kvg_twin *twin = self->twins[position];
    const kvg_collection *collection = twin->collection;
    kvg_table *table = collection == NULL ? NULL : collection->layout->table;
    kvg_table_size size = twin->size;
    if (table != NULL && !table->store->calls->measure(table, &size, err))
        return false;
    /* A copy that is being filled is smaller than what its upstream is thought to have. */
    if (twin->migration->proof != NULL && twin->stage == KVG_TWIN_UNCOPIED &&
        size.records < twin->size.records)
        size = twin->size;
    kvg_drive_resize(self->drive, twin, size);
    return true;
}

static bool measure_all(kvg_drive *drive, kvg_twin **twins, size_t count, kvg_error *err)
{
    return kvg_fiber_each(count, CALLS_AT_ONCE, measure, &(measuring){drive, twins}, err);
}

bool kvg_drive_measure_next(kvg_drive *drive, kvg_error *err)
{
    if (kvg_monotonic_us() - drive->measured_at_us < MEASURE_EVERY_US)
        return true;
    drive->measured_at_us = kvg_monotonic_us();
    kvg_twin *twins[TWINS_A_STEP];
    const size_t most = kvg_migration_home(drive->migration)->remote != NULL ? 4 : TWINS_A_STEP;
    size_t count = 0;
    pthread_mutex_lock(&drive->engine->commit_lock);
    kvg_tree_cursor cursor = kvg_twins_from(drive->migration, drive->next_to_measure);
    while (count < most && (twins[count] = kvg_twin_next(&cursor)) != NULL)
        count++;
    pthread_mutex_unlock(&drive->engine->commit_lock);
    drive->next_to_measure = count < most ? 0 : kvg_twin_collection_id(twins[count - 1]) + 1;
    return measure_all(drive, twins, count, err);
}

bool kvg_drive_restage(kvg_drive *drive, kvg_twin *const *twins, size_t count, kvg_stage stage,
                       kvg_arena *arena, kvg_error *err)
{
    kvg_catalog_batch batch = {.arena = arena};
    kvg_pass before = drive->pass;
    for (size_t i = 0; i < count; i++) {
        const kvg_stage was = twins[i]->stage;
        twins[i]->stage = stage;
        kvg_batch_add_twin(&batch, twins[i], false);
        twins[i]->stage = was;
        abandon_pass(drive, twins[i]);
    }
    kvg_batch_add_progress(&batch, drive);
    /* Should a crash lose this, the twins are merely gone through again. */
    const bool ok = kvg_batch_commit_alone(drive->engine, &batch, &(uint64_t){0}, err);
    if (!ok)
        drive->pass = before;
    for (size_t i = 0; ok && i < count; i++) {
        twins[i]->stage = stage;
        kvg_drive_resize(drive, twins[i], twins[i]->size);
    }
    return ok;
}

/* ---- Our own catalog ---- */

void kvg_drive_enrol(kvg_drive *drive)
{
    kvg_engine *engine = drive->engine;
    kvg_migration *migration = drive->migration;
    kvg_fiber_mutex_lock(&engine->catalog_mutex);
    if (migration->enrolled_for != engine->routing->generation) {
        migration->enrolled_for = engine->routing->generation;
        kvg_tree_cursor cursor = {0};
        for (const kvg_layout *layout; (layout = kvg_catalog_next(engine, &cursor)) != NULL;) {
            if (kvg_migration_of_name(engine, layout->info.name) != migration)
                continue;
            pthread_mutex_lock(&engine->commit_lock);
            kvg_twin_enrol(engine, layout);
            pthread_mutex_unlock(&engine->commit_lock);
        }
    }
    kvg_fiber_mutex_unlock(&engine->catalog_mutex);
}

/* Under the catalog mutex: gives the twin a table, and a record that is true of its collection. */
static bool save_twin(kvg_drive *drive, kvg_twin *twin, kvg_arena *arena, kvg_error *err)
{
    kvg_engine *engine = drive->engine;
    const kvg_collection *collection = twin->collection;
    if (atomic_exchange(&twin->is_spoilt, false))
        twin->layout_version = KVG_ANY_VERSION;
    if (collection == NULL ||
        (twin->table_id != 0 && twin->layout_version == collection->layout->version))
        return true;
    kvg_twin next = *twin;
    next.stage = KVG_TWIN_UNCOPIED;
    next.layout_version = collection->layout->version;
    if (next.table_id == 0 && !kvg_catalog_take_table_id(engine, twin->store, &next.table_id, err))
        return false;
    kvg_catalog_batch batch = {.arena = arena};
    kvg_batch_add_twin(&batch, &next, false);
    if (next.table_id == engine->last_id)
        kvg_batch_add_number(&batch, KVG_CATALOG_LAST_ID, (kvg_bytes){0}, engine->last_id);
    if (!kvg_batch_commit_alone(engine, &batch, &(uint64_t){0}, err))
        return false;
    twin->table_id = next.table_id;
    twin->layout_version = next.layout_version;
    twin->stage = next.stage;
    abandon_pass(drive, twin);
    return true;
}

/* ---- A remote store's catalog ---- */

/* The twins of one round. */
typedef struct {
    kvg_catalog_step base;
    kvg_twin *kept[TWINS_A_STEP], *gone[TWINS_A_STEP]; /* As of what is durable. */
    size_t kept_count, gone_count;
} docket;

static bool list_twins(kvg_session *session, kvg_catalog_step *step, kvg_arena *arena,
                       kvg_error *err)
{
    const docket *self = (docket *)step;
    kvg_remote *remote = step->home->remote;
    kvg_mirror_entry entries[TWINS_A_STEP];
    struct {
        kvg_twin *twin;
        uint64_t version;
    } listed[TWINS_A_STEP];
    size_t count = 0;
    for (size_t i = 0; i < self->kept_count; i++) {
        kvg_twin *twin = self->kept[i];
        const kvg_collection *collection = twin->collection;
        const kvg_layout *layout = collection == NULL ? NULL : collection->layout;
        if (layout == NULL || !twin->is_remote || twin->table_id == 0 ||
            (twin->listed_in_reading == remote->readings &&
             twin->listed_version == layout->version))
            continue;
        listed[count].twin = twin;
        listed[count].version = layout->version;
        entries[count++] = (kvg_mirror_entry){
            layout->info.id, twin->table_id, .number = layout->info.number,
            .name = layout->info.name,
            .definition =
                layout->info.schema != NULL ? layout->info.schema->definition : (kvg_bytes){0}};
    }
    if (!kvg_mirror_push_entries(remote, entries, count, arena, err))
        return false;
    for (size_t i = 0; i < count; i++) {
        listed[i].twin->listed_in_reading = remote->readings;
        listed[i].twin->listed_version = listed[i].version;
    }
    return true;
}

static bool unlist_twins(kvg_session *session, kvg_catalog_step *step, kvg_arena *arena,
                         kvg_error *err)
{
    const docket *self = (docket *)step;
    kvg_mirror_entry entries[TWINS_A_STEP];
    size_t count = 0;
    for (size_t i = 0; i < self->gone_count; i++) {
        const kvg_twin *twin = self->gone[i];
        if (twin->is_remote && twin->table_id != 0)
            entries[count++] = (kvg_mirror_entry){kvg_twin_collection_id(twin), twin->table_id,
                                                  .is_dropped = true};
    }
    return self->gone[0]->migration->phase == KVG_PHASE_DONE
               ? kvg_mirror_push_moved(step->home->remote, entries, count, arena, err)
               : kvg_mirror_push_entries(step->home->remote, entries, count, arena, err);
}

/* Those of a migration's twins that are remote are all in its follower. */
static bool change_listing(kvg_drive *drive, docket *round, kvg_twin *const *twins, size_t count,
                           __typeof__(list_twins) *run, kvg_arena *arena, kvg_error *err)
{
    while (count > 0 && !(twins[count - 1]->is_remote && twins[count - 1]->table_id != 0))
        count--;
    if (count == 0)
        return true;
    round->base = (kvg_catalog_step){run, .store = twins[count - 1]->store};
    return round->base.store->store != NULL
               ? kvg_catalog_change(&drive->session, &round->base, arena, err)
               : kvg_fail(err, KVG_UNAVAILABLE, "the configuration no longer has the store '%s'",
                          round->base.store->identity.name);
}

typedef struct {
    kvg_catalog_step base;
    const kvg_model *model;
    bool withdraw;
} user_listing;

static bool list_users(kvg_session *session, kvg_catalog_step *step, kvg_arena *arena,
                       kvg_error *err)
{
    const user_listing *self = (user_listing *)step;
    return kvg_mirror_push_users(step->home->remote, self->model, self->withdraw, arena, err);
}

/* A protocol's saved users live where its system collections do. */
static bool review_users(kvg_drive *drive, kvg_arena *arena, kvg_error *err)
{
    kvg_engine *engine = drive->engine;
    const kvg_migration *migration = drive->migration;
    const uint64_t generation = kvg_users_generation(engine);
    kvg_known_store *follower = kvg_migration_follower(migration);
    if (drive->users_generation == generation || migration->phase == KVG_PHASE_DONE)
        return true;
    for (size_t i = 0; follower->remote != NULL && i < engine->options.model_count; i++) {
        const kvg_model_state *state = &engine->models[i];
        const char *beside =
            kvg_arena_printf(arena, err, "%.*s%s", KVG_PRINT(KVG_SYSTEM_PREFIX), state->prefix);
        if (beside == NULL)
            return false;
        const bool withdraw =
            migration->detached && migration->has_claimed_target &&
            kvg_pattern_covers(kvg_text(migration->match), kvg_text(state->prefix)) &&
            kvg_catalog_home_of(engine, state->model) != follower;
        user_listing step = {{list_users, .store = follower}, state->model, withdraw};
        if ((withdraw || kvg_migration_of_name(engine, kvg_text(beside)) == migration) &&
            !kvg_catalog_change(&drive->session, &step.base, arena, err))
            return false;
    }
    drive->users_generation = generation;
    return true;
}

/* ---- One twin ---- */

static bool open_table(kvg_twin *twin, kvg_error *err)
{
    kvg_store *store = twin->store->store;
    return twin->table != NULL ||
           store->calls->open_table(store, twin->table_id, &twin->table, err);
}

/* A local store that the plan lacks has had its twins' tables dropped at the start. */
static bool remove_twin(kvg_drive *drive, kvg_twin *twin, kvg_arena *arena, kvg_error *err)
{
    kvg_engine *engine = drive->engine;
    const bool has_table = twin->table_id != 0, stays = drive->migration->phase == KVG_PHASE_DONE;
    if (has_table && twin->store->store != NULL && !open_table(twin, err))
        return false;
    kvg_drive_absorb(drive);
    kvg_backlog_forget_twin(&drive->backlog, twin);

    kvg_catalog_batch batch = {.arena = arena};
    kvg_batch_add_twin(&batch, twin, true);
    if (has_table && stays && drive->migration->proof == NULL)
        kvg_batch_add_left_table(&batch,
                                 (kvg_left_table){twin->store->identity.number, twin->table_id,
                                                  kvg_twin_collection_id(twin), twin->is_remote},
                                 false);
    kvg_fiber_mutex_lock(&engine->catalog_mutex);
    const bool ok = kvg_batch_commit_alone(engine, &batch, &(uint64_t){0}, err);
    if (ok) {
        const kvg_table_size size = twin->size;
        leave_queue(drive, twin);
        if (stays) {
            /* For the status, which goes on to show what was moved. */
            drive->tally[KVG_TWIN_VERIFIED].records += size.records;
            drive->tally[KVG_TWIN_VERIFIED].bytes += size.bytes;
            drive->final_collections++;
        }
        abandon_pass(drive, twin);
        if (drive->sampled_twin == twin)
            drive->sampled_twin = NULL;
        pthread_mutex_lock(&engine->commit_lock);
        if (twin->table != NULL && !stays)
            kvg_reclaimer_retire(&engine->reclaimer, twin->table, kvg_table_drop);
        kvg_twin_remove(engine, twin);
        pthread_mutex_unlock(&engine->commit_lock);
    }
    kvg_fiber_mutex_unlock(&engine->catalog_mutex);
    return ok;
}

/* ---- The round ---- */

bool kvg_drive_review_all(kvg_drive *drive, kvg_error *err)
{
    bool ok = true;
    drive->users_generation = 0;
    pthread_mutex_lock(&drive->engine->commit_lock);
    kvg_tree_cursor cursor = kvg_twins_from(drive->migration, 0);
    for (kvg_twin *twin; ok && (twin = kvg_twin_next(&cursor)) != NULL;) {
        kvg_twin_ask_for_review(twin);
        ok = twin->table_id == 0 || open_table(twin, err);
    }
    pthread_mutex_unlock(&drive->engine->commit_lock);
    return ok;
}

static void fill_docket(kvg_drive *drive, docket *out)
{
    kvg_twin_queue *waiting = &drive->migration->to_review;
    out->kept_count = out->gone_count = 0;
    pthread_mutex_lock(&drive->engine->commit_lock);
    for (kvg_twin *twin; out->kept_count + out->gone_count < TWINS_A_STEP &&
                         (twin = TAILQ_FIRST(waiting)) != NULL;) {
        TAILQ_REMOVE(waiting, twin, review_link);
        twin->awaits_review = false;
        *(twin->collection != NULL ? &out->kept[out->kept_count++]
                                   : &out->gone[out->gone_count++]) = twin;
    }
    pthread_mutex_unlock(&drive->engine->commit_lock);
}

static bool save_docket(kvg_drive *drive, const docket *round, kvg_arena *arena, kvg_error *err)
{
    kvg_engine *engine = drive->engine;
    bool ok = true;
    kvg_fiber_mutex_lock(&engine->catalog_mutex);
    for (size_t i = 0; ok && i < round->kept_count; i++)
        ok = save_twin(drive, round->kept[i], arena, err);
    kvg_fiber_mutex_unlock(&engine->catalog_mutex);
    kvg_session_saw_catalog(&drive->session, engine->catalog->changed_at);
    return ok && kvg_fiber_await_durable(drive->hold, err);
}

/* A twin leaves the docket when it is removed. */
static bool work_through(kvg_drive *drive, docket *round, kvg_arena *arena, kvg_error *err)
{
    bool ok =
        save_docket(drive, round, arena, err) &&
        change_listing(drive, round, round->gone, round->gone_count, unlist_twins, arena, err);
    while (ok && round->gone_count > 0 &&
           (ok = remove_twin(drive, round->gone[round->gone_count - 1], arena, err)))
        round->gone_count--;
    /* One that has no table has just lost its collection, and awaits another review. */
    for (size_t i = 0; ok && i < round->kept_count; i++)
        ok = round->kept[i]->table_id == 0 || open_table(round->kept[i], err);
    return ok &&
           change_listing(drive, round, round->kept, round->kept_count, list_twins, arena, err) &&
           measure_all(drive, round->kept, round->kept_count, err);
}

bool kvg_drive_review(kvg_drive *drive, kvg_arena *arena, kvg_error *err)
{
    if (!review_users(drive, arena, err))
        return false;
    docket round;
    fill_docket(drive, &round);
    if (round.kept_count + round.gone_count == 0)
        return true;
    drive->worked = true;
    if (work_through(drive, &round, arena, err))
        return true;
    pthread_mutex_lock(&drive->engine->commit_lock);
    for (size_t i = 0; i < round.kept_count; i++)
        kvg_twin_ask_for_review(round.kept[i]);
    for (size_t i = 0; i < round.gone_count; i++)
        kvg_twin_ask_for_review(round.gone[i]);
    pthread_mutex_unlock(&drive->engine->commit_lock);
    return false;
}
