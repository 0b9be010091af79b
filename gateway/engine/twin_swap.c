/* Swapping each collection of a migration with its twin. As in layout.c, all that can fail comes
 * first, then one commit, and then the new layouts. */
#include "gateway/engine/facet.h"
#include "gateway/engine/remote.h"
#include "gateway/engine/twin.h"
#include "gateway/routing/pattern.h"

bool kvg_layout_check_fits(const kvg_layout *layout, const char *store_name, uint32_t abilities,
                           bool shared, kvg_error *err)
{
    const bool needs_unique = layout->info.schema != NULL && layout->info.schema->has_unique_terms;
    const kvg_model_state *windowed = kvg_layout_window_model(layout);
    const bool needs_transactions = layout->info.collection->has_had_transactions ||
                                    (windowed != NULL && windowed->model->undo_window_us != 0);
    const char *lacking = needs_unique && !(abilities & KVG_CAN_UNIQUE) ? "unique indexes"
                          : needs_transactions && (shared || !(abilities & KVG_CAN_COMMIT_MANY))
                              ? "transactions"
                              : NULL;
    return lacking == NULL ||
           kvg_fail(err, KVG_UNSUPPORTED, "%.*s needs %s, and the store '%s' has none",
                    KVG_PRINT(layout->info.name), lacking, store_name);
}

bool kvg_migration_check_fits(const kvg_migration *migration, kvg_error *err)
{
    const kvg_known_store *store = kvg_migration_follower(migration);
    const bool shared = store->remote != NULL && store->remote->shared;
    kvg_tree_cursor cursor = kvg_twins_from(migration, 0);
    for (const kvg_twin *twin; (twin = kvg_twin_next(&cursor)) != NULL;) {
        const kvg_collection *collection = twin->collection;
        if (collection != NULL && (twin->store == store || migration->proof != NULL) &&
            !kvg_layout_check_fits(collection->layout, store->identity.name,
                                   store->store->abilities, shared, err))
            return false;
    }
    return true;
}

typedef struct {
    kvg_twin *twin;
    kvg_layout *before, *after;
} pair;

/* The twin as it will be, once it has what the collection has now. */
static void take_place_of(kvg_twin *twin, const kvg_layout *before)
{
    twin->is_remote = before->home->remote != NULL;
    twin->store = before->home;
    twin->table_id = before->table_id;
    twin->table = before->table;
    if (before->untidy)
        twin->stage = KVG_TWIN_UNCOPIED;
}

static bool prepare(pair *self, kvg_catalog_batch *batch, kvg_error *err)
{
    kvg_twin twin = *self->twin;
    kvg_layout after = *(self->before = twin.collection->layout);
    after.home = twin.store;
    after.table_id = twin.table_id;
    after.table = twin.table;
    after.untidy = after.is_building = false;
    after.building = NULL;
    after.swaps++;
    if (twin.collection->being_redefined)
        return kvg_fail(err, KVG_UNAVAILABLE, "%.*s is being redefined",
                        KVG_PRINT(after.info.name));

    take_place_of(&twin, self->before);
    twin.layout_version = 0;
    kvg_batch_add_layout(batch, &after, false);
    kvg_batch_add_twin(batch, &twin, false);
    return (self->after = kvg_layout_copy(&after)) != NULL || kvg_fail_memory(err);
}

static void publish(kvg_engine *engine, const pair *self, uint64_t version)
{
    kvg_twin *twin = self->twin;
    kvg_collection *collection = twin->collection;
    const uint32_t found_in_reading = collection->found_in_reading;
    collection->found_in_reading = twin->listed_in_reading;
    twin->listed_in_reading = found_in_reading;
    take_place_of(twin, self->before);
    self->after->version = twin->layout_version = twin->listed_version = version;
    collection->layout = self->after;
    if (self->before->untidy)
        kvg_twin_ask_for_review(twin);
    kvg_alias_remove_id(engine, self->before);
    kvg_reclaimer_retire(&engine->reclaimer, self->before, kvg_layout_free);
}

bool kvg_migration_swap(kvg_session *session, kvg_migration *migration, kvg_arena *arena,
                        kvg_error *err)
{
    kvg_engine *engine = session->engine;
    const size_t count = migration->twins.count;
    const kvg_phase phase =
        migration->phase == KVG_PHASE_SWITCHED ? KVG_PHASE_VERIFIED : KVG_PHASE_SWITCHED;
    kvg_catalog_batch batch = {.arena = arena};
    kvg_batch_add_migration(&batch, migration, phase, false, false);
    kvg_batch_add_migrator(&batch, engine->migrator_id, engine->swaps + 1);
    pair *pairs = KVG_NEW(arena, pair, count, err);
    if (pairs == NULL || !kvg_migration_check_fits(migration, err))
        return false;
    bool ok = true;
    kvg_tree_cursor cursor = kvg_twins_from(migration, 0);
    for (size_t i = 0; ok && i < count; i++) {
        pairs[i].twin = kvg_twin_next(&cursor);
        ok = prepare(&pairs[i], &batch, err);
    }

    pthread_mutex_lock(&engine->commit_lock);
    for (size_t i = 0; ok && i < count; i++)
        ok = kvg_alias_add_id(engine, pairs[i].after, err);
    uint64_t version;
    ok = ok && kvg_batch_commit(engine, &batch, &version, err);
    for (const pair *at = pairs; at < pairs + count && at->after != NULL; at++) {
        if (ok) {
            publish(engine, at, version);
        } else {
            kvg_alias_remove_id(engine, at->after);
            kvg_layout_free(at->after);
        }
    }
    if (ok) {
        engine->swaps++;
        migration->saved_at = version;
        migration->phase = phase;
        kvg_session_saw_catalog(session, version);
        /* A successor that had not heard of this would undo the writes to a remote store. */
        if (kvg_migration_leader(migration)->remote != NULL)
            kvg_hold_wish(session->hold, version, KVG_MAX_COPIES);
    }
    pthread_mutex_unlock(&engine->commit_lock);
    return ok;
}

/* If the upstream is what is lost, its copy stays. If the target is, the collection is the
 * upstream's again, and the protocol's own state is pulled anew. */
static void abandon_copy(const kvg_migration *migration, const kvg_layout *layout,
                         void (*report)(kvg_bytes name), kvg_catalog_batch *batch)
{
    const kvg_twin *twin = layout->info.collection->twin;
    const kvg_bytes match = kvg_text(migration->match), name = layout->info.name,
                    prefix = kvg_text(migration->source->upstream_of->prefix);
    const bool is_live = kvg_migration_is_live(migration);
    const bool is_its =
        layout->model == NULL
            ? kvg_pattern_covers(match, prefix) &&
                  kvg_bytes_start_with(kvg_bytes_after(name, KVG_SYSTEM_PREFIX.size), prefix)
        : is_live ? twin != NULL && twin->migration == migration
                  : kvg_bytes_start_with(name, prefix) && kvg_pattern_matches(match, name);
    if (!is_its || migration->phase == KVG_PHASE_DONE)
        return;
    kvg_layout moved = *layout;
    moved.home = migration->source;
    if (is_live && migration->phase < KVG_PHASE_SWITCHED) {
        if (twin != NULL && twin->stage == KVG_TWIN_UNCOPIED)
            report(name);
        if (layout->home == migration->source)
            kvg_batch_add_layout(batch, layout, true);
    } else if (layout->home == migration->target) {
        kvg_batch_add_layout(batch, &moved, layout->model == NULL);
    }
}

bool kvg_migration_abandon(kvg_engine *engine, const kvg_migration *migration, bool dry_run,
                           void (*report)(kvg_bytes name), kvg_arena *arena, kvg_error *err)
{
    kvg_catalog_batch batch = {.arena = arena};
    kvg_tree_cursor twins = kvg_twins_from(migration, 0), all = {0};
    for (const kvg_twin *twin; (twin = kvg_twin_next(&twins)) != NULL;)
        kvg_batch_add_twin(&batch, twin, true);
    const kvg_known_store *leader = kvg_migration_leader(migration);
    for (const kvg_layout *layout; (layout = kvg_catalog_next(engine, &all)) != NULL;) {
        const kvg_twin *twin = layout->info.collection->twin;
        if (migration->proof != NULL) {
            abandon_copy(migration, layout, report, &batch);
            continue;
        }
        if (twin == NULL || twin->migration != migration) {
            if (kvg_migration_is_live(migration) && layout->home == leader &&
                kvg_pattern_matches(kvg_text(migration->match), kvg_routed_name(layout->info.name)))
                report(layout->info.name);
            continue;
        }
        if (twin->stage == KVG_TWIN_UNCOPIED || twin->layout_version != layout->version)
            report(layout->info.name);
        kvg_layout moved = *layout;
        moved.home = twin->store;
        moved.table_id = twin->table_id;
        kvg_batch_add_layout(&batch, &moved, false);
        /* No store is open to be asked, but only local tables are numbered from 1. */
        kvg_batch_add_left_table(&batch,
                                 (kvg_left_table){layout->home->identity.number, layout->table_id,
                                                  layout->info.id,
                                                  layout->table_id > engine->last_id},
                                 false);
    }
    kvg_batch_add_by_number(&batch, KVG_CATALOG_MIGRATION, migration->id, NULL);
    kvg_batch_add_by_number(&batch, KVG_CATALOG_PROGRESS, migration->id, NULL);
    return dry_run || kvg_batch_commit_alone(engine, &batch, &(uint64_t){0}, err);
}
