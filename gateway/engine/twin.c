/* Migrations and twins in memory, and what requests tell them. See twin.h. */
#include "gateway/engine/twin.h"

#include <stdlib.h>

#include "gateway/engine/desk.h"
#include "gateway/engine/remote.h"

enum { MOST_WRITTEN_BYTES = 64 * 1024 * 1024 };

/* ---- Routes and stores ---- */

kvg_migration *kvg_migration_of_route(const kvg_engine *engine, const kvg_routing *routing,
                                      const kvg_route *route)
{
    for (kvg_migration *at = engine->migrations; route != NULL && at != NULL; at = at->next) {
        const kvg_known_store *from = routing->stores[route->store];
        if (strcmp(at->match, route->match) == 0 &&
            kvg_migration_answers_to(at, from == at->source, from == at->target,
                                     route->migrate.wanted &&
                                         routing->stores[route->migrate.to] == at->target))
            return at;
    }
    return NULL;
}

kvg_migration *kvg_migration_of_name(const kvg_engine *engine, kvg_bytes name)
{
    const kvg_routing *routing = engine->routing;
    if (engine->migrations == NULL || routing == NULL)
        return NULL;
    kvg_migration *found = kvg_migration_of_route(
        engine, routing, kvg_route_governing(routing->routes, routing->route_count, name));
    return found != NULL && kvg_migration_is_live(found) ? found : NULL;
}

bool kvg_store_is_migrating(kvg_engine *engine, const kvg_known_store *store)
{
    if (engine->migrations == NULL)
        return false;
    bool involved = false;
    pthread_mutex_lock(&engine->commit_lock);
    for (const kvg_migration *at = engine->migrations; at != NULL; at = at->next) {
        involved |= kvg_migration_is_live(at)
                        ? at->source == store || (at->target == store && at->has_claimed_target)
                        : at->twins.count > 0 && at->has_claimed_target &&
                              kvg_migration_follower(at) == store;
    }
    pthread_mutex_unlock(&engine->commit_lock);
    return involved;
}

bool kvg_routing_lists(const kvg_routing *routing, const kvg_known_store *store)
{
    size_t position = 0;
    while (position < routing->store_count && routing->stores[position] != store)
        position++;
    return position < routing->store_count;
}

bool kvg_store_is_in_use(const kvg_engine *engine, const kvg_routing *routing,
                         const kvg_known_store *store)
{
    bool is_left_behind = false;
    for (const kvg_migration *at = engine->migrations; at != NULL; at = at->next) {
        if (!at->is_over && (at->source == store || at->target == store))
            return true;
        is_left_behind |= at->source == store && at->phase == KVG_PHASE_DONE;
    }

    for (const kvg_route *at = routing->routes; at < routing->routes + routing->route_count; at++) {
        if (kvg_route_leader(engine, routing, at) == store ||
            (at->migrate.wanted && routing->stores[at->migrate.to] == store))
            return true;
    }
    return kvg_routing_lists(routing, store) && !is_left_behind;
}

/* ---- Migrations ---- */

kvg_migration *kvg_migration_add(kvg_engine *engine, const kvg_migration *like, kvg_bytes match,
                                 kvg_error *err)
{
    kvg_migration *migration = calloc(1, sizeof *migration + match.size + 1);
    kvg_proof *proof = like->source->upstream_of != NULL ? kvg_proof_new() : NULL;
    if (migration == NULL || (proof == NULL && like->source->upstream_of != NULL)) {
        free(migration);
        kvg_proof_free(proof);
        kvg_fail_memory(err);
        return NULL;
    }
    *migration = *like;
    migration->proof = proof;
    migration->match = (const char *)(migration + 1);
    kvg_bytes_copy(migration + 1, match);
    TAILQ_INIT(&migration->to_review);
    TAILQ_INIT(&migration->paused_writers);
    migration->next_made = engine->made_migrations;
    engine->made_migrations = migration;

    kvg_migration *_Atomic *end = &engine->migrations;
    while (*end != NULL)
        end = &(*end)->next;
    *end = migration;
    return migration;
}

void kvg_migration_remove(kvg_engine *engine, kvg_migration *migration)
{
    while (migration->twins.count > 0) {
        kvg_tree_cursor first = kvg_twins_from(migration, 0);
        kvg_twin_remove(engine, kvg_twin_next(&first));
    }
    kvg_buffer_free(&migration->written);
    kvg_migration *_Atomic *link = &engine->migrations;
    while (*link != migration)
        link = &(*link)->next;
    *link = migration->next;
}

static void free_twin(kvg_keyed *key)
{
    free(KVG_CONTAINER(key, kvg_twin, key));
}

void kvg_migrations_free(kvg_engine *engine)
{
    for (kvg_migration *migration = engine->made_migrations, *next; migration; migration = next) {
        next = migration->next_made;
        kvg_tree_clear(&migration->twins, free_twin);
        kvg_buffer_free(&migration->written);
        kvg_proof_free(migration->proof);
        free(migration);
    }
}

/* ---- Twins ---- */

kvg_tree_cursor kvg_twins_from(const kvg_migration *migration, uint64_t collection_id)
{
    const uint64_t key = htobe64(collection_id);
    return kvg_tree_seek(&migration->twins, kvg_bytes_of(&key, sizeof key));
}

static kvg_twin *find_in(const kvg_migration *migration, uint64_t collection_id)
{
    kvg_tree_cursor cursor = kvg_twins_from(migration, collection_id);
    kvg_twin *twin = kvg_twin_next(&cursor);
    return twin != NULL && kvg_twin_collection_id(twin) == collection_id ? twin : NULL;
}

kvg_twin *kvg_twin_find(const kvg_engine *engine, const kvg_known_store *store,
                        uint64_t collection_id)
{
    for (const kvg_migration *at = engine->migrations; at != NULL; at = at->next) {
        kvg_twin *twin = find_in(at, collection_id);
        if (twin != NULL && twin->store == store)
            return twin;
    }
    return NULL;
}

kvg_twin *kvg_twin_add(kvg_migration *migration, uint64_t collection_id, kvg_collection *collection,
                       kvg_error *err)
{
    kvg_twin *twin = calloc(1, sizeof *twin);
    if (twin == NULL) {
        kvg_fail_memory(err);
        return NULL;
    }
    twin->migration = migration;
    twin->collection = collection;
    twin->key.size = sizeof twin->collection_id;
    kvg_store_be64(twin->collection_id, collection_id);
    if (!kvg_tree_insert(&migration->twins, &twin->key, err)) {
        free(twin);
        return NULL;
    }
    if (collection != NULL)
        collection->twin = twin;
    kvg_twin_ask_for_review(twin);
    return twin;
}

void kvg_twin_remove(kvg_engine *engine, kvg_twin *twin)
{
    kvg_twin_release_collection(twin);
    TAILQ_REMOVE(&twin->migration->to_review, twin, review_link);
    kvg_tree_remove(&twin->migration->twins, kvg_keyed_bytes(&twin->key));
    kvg_reclaimer_retire(&engine->reclaimer, twin, free);
}

void kvg_twin_enrol(kvg_engine *engine, const kvg_layout *layout)
{
    kvg_collection *collection = layout->info.collection;
    kvg_migration *migration = kvg_migration_of_name(engine, layout->info.name);
    const kvg_twin *had = collection->twin;
    if (migration == NULL || (had != NULL && had->migration == migration))
        return;
    kvg_known_store *store = kvg_migration_follower(migration);
    if (migration->proof != NULL)
        store = migration->source;
    else if (layout->model == NULL && store->remote == NULL)
        store = &engine->home;
    if (migration->proof != NULL ? layout->model == NULL : store == layout->home)
        return;
    /* An earlier twin has to go first: of a migration that is being called off, or from before a
     * mirror let go of the collection and took it back. */
    kvg_error tried_again;
    kvg_twin *twin = had != NULL || find_in(migration, layout->info.id) != NULL
                         ? NULL
                         : kvg_twin_add(migration, layout->info.id, collection, &tried_again);
    if (twin == NULL) {
        migration->enrolled_for = 0;
        return;
    }
    twin->store = store;
    twin->is_remote = store->remote != NULL;
}

void kvg_twin_ask_for_review(kvg_twin *twin)
{
    if (twin == NULL || twin->awaits_review)
        return;
    twin->awaits_review = true;
    TAILQ_INSERT_TAIL(&twin->migration->to_review, twin, review_link);
}

void kvg_twin_spoil(kvg_twin *twin)
{
    if (twin != NULL)
        twin->is_spoilt = true;
    kvg_twin_ask_for_review(twin);
}

void kvg_twin_release_collection(kvg_twin *twin)
{
    if (twin == NULL)
        return;
    kvg_collection *collection = atomic_exchange(&twin->collection, NULL);
    if (collection != NULL)
        collection->twin = NULL;
    kvg_twin_ask_for_review(twin);
}

/* ---- What requests tell ---- */

static bool note(kvg_twin *twin, kvg_bytes key, bool was_read)
{
    kvg_buffer *written = &twin->migration->written;
    const kvg_written_key head = {twin, (uint32_t)key.size, was_read};
    uint8_t *room = written->size < MOST_WRITTEN_BYTES
                        ? kvg_buffer_extend(written, sizeof head + key.size)
                        : NULL;
    if (room != NULL)
        kvg_bytes_copy(kvg_bytes_copy(room, kvg_bytes_of(&head, sizeof head)), key);
    return room != NULL;
}

void kvg_twin_note_write(kvg_twin *twin, kvg_bytes key)
{
    twin->migration->written_count++;
    twin->migration->lost_track |= !note(twin, key, false);
}

void kvg_twin_note_read(kvg_engine *engine, kvg_collection *collection, kvg_bytes key)
{
    pthread_mutex_lock(&engine->commit_lock);
    kvg_twin *twin = collection->twin;
    if (twin != NULL && key.size <= KVG_MAX_KEY_BYTES &&
        atomic_exchange(&twin->migration->wants_sample, false))
        note(twin, key, true);
    pthread_mutex_unlock(&engine->commit_lock);
}

/* ---- The pause ---- */

bool kvg_migration_await(kvg_session *session, kvg_migration *migration, kvg_error *err)
{
    if (migration == NULL || !migration->paused)
        return true;
    pthread_mutex_lock(&session->engine->commit_lock);
    if (migration->paused)
        return kvg_lock_wait_in(&migration->paused_writers, session, kvg_text(migration->match),
                                err);
    pthread_mutex_unlock(&session->engine->commit_lock);
    return true;
}

void kvg_migration_resume(kvg_engine *engine, kvg_migration *migration)
{
    pthread_mutex_lock(&engine->commit_lock);
    migration->paused = false;
    kvg_lock_wake_all(&migration->paused_writers);
    pthread_mutex_unlock(&engine->commit_lock);
}

/* ---- Writing to twins ---- */

bool kvg_twin_commit(kvg_session *session, kvg_known_store *store, const kvg_write *writes,
                     size_t count, kvg_arena *arena, kvg_error *err)
{
    kvg_engine *engine = session->engine;
    kvg_remote *remote = store->remote;
    const kvg_store_calls *calls = store->store->calls;
    kvg_commit commit = {.writes = writes, .write_count = count};
    /* A store that other gateways shared can hold versions from a clock that is ahead of ours. */
    uint64_t newest = 0;
    for (size_t i = 0; i < count; i++)
        newest = KVG_MAX(newest, writes[i].record.version);

    pthread_mutex_lock(&engine->commit_lock);
    if (newest > engine->last_version)
        engine->last_version = newest;
    commit.now_us = engine->time_floor_us;
    commit.time_us = kvg_engine_now_us(engine);
    bool ok = kvg_version_next(engine, commit.time_us, &commit.version, err) &&
              (remote != NULL ? kvg_remote_admit(session, remote, &commit, err)
                              : calls->commit(store->store, &commit, arena, err));
    if (ok)
        engine->last_version = commit.version;
    pthread_mutex_unlock(&engine->commit_lock);

    if (remote == NULL)
        calls->relieve(store->store);
    else if (ok && !(ok = calls->commit(store->store, &commit, arena, err)))
        kvg_remote_failed(session, remote, commit.epoch, err);
    return ok;
}
