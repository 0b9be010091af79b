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
    REMOTE_TWINS_A_STEP = 16, /* Each takes a round trip or two. */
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

static void join_queue(kvg_drive *drive, kvg_twin *twin, kvg_table_size size)
{
    leave_queue(drive, twin);
    twin->size = size;
    drive->tally[twin->stage].records += size.records;
    drive->tally[twin->stage].bytes += size.bytes;
    twin->queue = &drive->queues[twin->stage];
    TAILQ_INSERT_TAIL(twin->queue, twin, queue_link);
}

static void abandon_pass(kvg_drive *drive, const kvg_twin *twin)
{
    if (drive->pass.twin == twin)
        drive->pass.twin = NULL;
}

static bool measure(kvg_drive *drive, kvg_twin *twin, kvg_error *err)
{
    const kvg_collection *collection = twin->collection;
    kvg_table *table = collection == NULL ? NULL : collection->layout->table;
    kvg_table_size size = {0};
    if (table != NULL && !table->store->calls->measure(table, &size, err))
        return false;
    join_queue(drive, twin, size);
    return true;
}

bool kvg_drive_measure_next(kvg_drive *drive, kvg_error *err)
{
    if (kvg_monotonic_us() - drive->measured_at_us < MEASURE_EVERY_US)
        return true;
    drive->measured_at_us = kvg_monotonic_us();
    pthread_mutex_lock(&drive->engine->commit_lock);
    kvg_tree_cursor cursor = kvg_twins_from(drive->migration, drive->next_to_measure);
    kvg_twin *twin = kvg_twin_next(&cursor);
    drive->next_to_measure =
        twin == NULL || kvg_twin_next(&cursor) == NULL ? 0 : kvg_twin_collection_id(twin) + 1;
    pthread_mutex_unlock(&drive->engine->commit_lock);
    return twin == NULL || twin->queue == NULL || measure(drive, twin, err);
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
        join_queue(drive, twins[i], twins[i]->size);
    }
    return ok;
}

/* ---- Our own catalog ---- */

static void enrol(kvg_drive *drive)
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

typedef struct {
    kvg_catalog_step base;
    kvg_twin *twin;
} listing;

static bool list_twin(kvg_session *session, kvg_catalog_step *step, kvg_arena *arena,
                      kvg_error *err)
{
    kvg_twin *twin = ((listing *)step)->twin;
    kvg_remote *remote = twin->store->remote;
    const kvg_collection *collection = twin->collection;
    if (collection == NULL || (twin->listed_in_reading == remote->readings &&
                               twin->listed_version == collection->layout->version))
        return true;
    kvg_layout entry = *collection->layout;
    entry.info.collection = NULL;
    entry.table_id = twin->table_id;
    entry.untidy = entry.is_building = false;
    if (!kvg_mirror_push_layout(remote, &entry, entry.info.name, false, arena, err))
        return false;
    twin->listed_in_reading = remote->readings;
    twin->listed_version = entry.version;
    return true;
}

static bool unlist_twin(kvg_session *session, kvg_catalog_step *step, kvg_arena *arena,
                        kvg_error *err)
{
    const kvg_twin *twin = ((listing *)step)->twin;
    const kvg_layout entry = {.info.id = kvg_twin_collection_id(twin), .table_id = twin->table_id};
    return twin->migration->phase == KVG_PHASE_DONE
               ? kvg_mirror_push_moved(twin->store->remote, entry.info.id, arena, err)
               : kvg_mirror_push_layout(twin->store->remote, &entry, (kvg_bytes){0}, true, arena,
                                        err);
}

static bool change_listing(kvg_drive *drive, kvg_twin *twin, __typeof__(list_twin) *run,
                           kvg_arena *arena, kvg_error *err)
{
    listing step = {{run, .store = twin->store}, twin};
    return !twin->is_remote || kvg_catalog_change(&drive->session, &step.base, arena, err);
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
    if (has_table && twin->is_remote && twin->store->store == NULL)
        return kvg_fail(err, KVG_UNAVAILABLE, "the configuration no longer has the store '%s'",
                        twin->store->identity.name);
    if (has_table && twin->store->store != NULL &&
        !(open_table(twin, err) && change_listing(drive, twin, unlist_twin, arena, err)))
        return false;
    kvg_drive_absorb(drive);
    kvg_backlog_forget_twin(&drive->backlog, twin);

    kvg_catalog_batch batch = {.arena = arena};
    kvg_batch_add_twin(&batch, twin, true);
    if (has_table && stays)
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

typedef struct {
    kvg_twin *twin;
    bool is_gone; /* As of what is durable. */
} candidate;

static size_t take_candidates(kvg_drive *drive, candidate *out)
{
    const kvg_migration *migration = drive->migration;
    const size_t most = migration->source->remote != NULL || migration->target->remote != NULL
                            ? REMOTE_TWINS_A_STEP
                            : TWINS_A_STEP;
    kvg_twin_queue *waiting = &drive->migration->to_review;
    size_t count = 0;
    pthread_mutex_lock(&drive->engine->commit_lock);
    for (kvg_twin *twin; count < most && (twin = TAILQ_FIRST(waiting)) != NULL;) {
        TAILQ_REMOVE(waiting, twin, review_link);
        twin->awaits_review = false;
        out[count++] = (candidate){twin, twin->collection == NULL};
    }
    pthread_mutex_unlock(&drive->engine->commit_lock);
    return count;
}

static bool save_candidates(kvg_drive *drive, const candidate *candidates, size_t count,
                            kvg_arena *arena, kvg_error *err)
{
    kvg_engine *engine = drive->engine;
    bool ok = true;
    kvg_fiber_mutex_lock(&engine->catalog_mutex);
    for (size_t i = 0; ok && i < count; i++)
        ok = save_twin(drive, candidates[i].twin, arena, err);
    kvg_fiber_mutex_unlock(&engine->catalog_mutex);
    kvg_session_saw_catalog(&drive->session, engine->catalog->changed_at);
    return ok && kvg_fiber_await_durable(drive->hold, err);
}

static bool review(kvg_drive *drive, const candidate *self, kvg_arena *arena, kvg_error *err)
{
    kvg_twin *twin = self->twin;
    if (self->is_gone)
        return remove_twin(drive, twin, arena, err);
    /* One whose collection has just gone awaits another review. */
    return twin->table_id == 0 ||
           (open_table(twin, err) && change_listing(drive, twin, list_twin, arena, err) &&
            measure(drive, twin, err));
}

bool kvg_drive_review(kvg_drive *drive, kvg_arena *arena, kvg_error *err)
{
    if (kvg_migration_is_live(drive->migration))
        enrol(drive);
    candidate candidates[TWINS_A_STEP];
    const size_t count = take_candidates(drive, candidates);
    size_t reviewed = 0;
    bool ok = review_users(drive, arena, err) &&
              (count == 0 || save_candidates(drive, candidates, count, arena, err));
    while (ok && reviewed < count && (ok = review(drive, &candidates[reviewed], arena, err)))
        reviewed++;
    drive->worked |= count > 0;
    if (reviewed < count) {
        pthread_mutex_lock(&drive->engine->commit_lock);
        while (reviewed < count)
            kvg_twin_ask_for_review(candidates[reviewed++].twin);
        pthread_mutex_unlock(&drive->engine->commit_lock);
    }
    return ok;
}
