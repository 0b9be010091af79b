/* Collections in memory. A change first does all that can fail, such as listing an alias, which
 * leads nowhere until a layout names it. It then commits, and swaps the layout under the commit
 * lock, so that each write is committed wholly under the old one or the new. */
#include <stdlib.h>

#include "gateway/engine/catalog_store.h"
#include "gateway/engine/history.h"

/* ---- Aliases ---- */

typedef struct {
    uint8_t bytes[2 + sizeof(uint32_t)]; /* A zero, which starts no name; the model; the number. */
} number_key;

static number_key key_for_number(const kvg_engine *engine, const kvg_model_state *model,
                                 uint32_t number)
{
    number_key key = {{0, (uint8_t)(model - engine->models)}};
    kvg_store_be32(key.bytes + 2, number);
    return key;
}

static uint64_t hash_of_alias(const void *alias)
{
    return kvg_hash(kvg_keyed_bytes(&((const kvg_alias *)alias)->key), 0);
}

static kvg_layout *layout_behind(const kvg_alias *alias)
{
    kvg_layout *layout = alias->collection->layout;
    const bool by_number = kvg_keyed_bytes(&alias->key).data[0] == 0;
    return layout != NULL && !alias->collection->dropped && (by_number || layout->name == alias)
               ? layout
               : NULL;
}

static kvg_layout *look_up(const kvg_engine *engine, kvg_bytes key)
{
    kvg_hash_probe probe = kvg_hash_probe_start(&engine->aliases_by_hash, kvg_hash(key, 0));
    for (const kvg_alias *alias; (alias = kvg_hash_probe_next(&probe)) != NULL;) {
        if (kvg_bytes_equal(kvg_keyed_bytes(&alias->key), key))
            return layout_behind(alias);
    }
    return NULL;
}

/* These two retire through the reclaimer, so they are made under the commit lock. */
static kvg_alias *add_alias(kvg_engine *engine, kvg_collection *collection, kvg_bytes key,
                            kvg_error *err)
{
    kvg_alias *alias = malloc(KVG_KEYED_SIZE(kvg_alias, key, key.size));
    if (alias == NULL) {
        kvg_fail_memory(err);
        return NULL;
    }
    alias->collection = collection;
    kvg_keyed_set(&alias->key, key, (kvg_bytes){0});
    pthread_mutex_lock(&engine->aliases_lock);
    if (!kvg_tree_insert(&engine->aliases, &alias->key, err) ||
        !kvg_hash_set_add(&engine->aliases_by_hash, hash_of_alias(alias), alias, err)) {
        kvg_tree_remove(&engine->aliases, key);
        free(alias);
        alias = NULL;
    }
    pthread_mutex_unlock(&engine->aliases_lock);
    return alias;
}

static void remove_alias(kvg_engine *engine, kvg_bytes key)
{
    pthread_mutex_lock(&engine->aliases_lock);
    kvg_keyed *removed = kvg_tree_remove(&engine->aliases, key);
    pthread_mutex_unlock(&engine->aliases_lock);
    if (removed == NULL)
        return;
    kvg_alias *alias = KVG_CONTAINER(removed, kvg_alias, key);
    kvg_hash_set_remove(&engine->aliases_by_hash, hash_of_alias(alias), alias);
    kvg_reclaimer_retire(&engine->reclaimer, alias, free);
}

/* ---- Finding ---- */

static const kvg_collection_info *lend(kvg_session *session, const kvg_layout *layout)
{
    if (layout != NULL)
        kvg_session_saw(session, layout, layout->version);
    else if (session->model != NULL)
        kvg_session_saw_catalog(session, session->model->removed_at);
    return layout == NULL ? NULL : &layout->info;
}

const kvg_collection_info *kvg_catalog_find(kvg_session *session, kvg_bytes name)
{
    const bool is_name = name.size > 0 && name.data[0] != 0;
    return lend(session, is_name ? look_up(session->engine, name) : NULL);
}

const kvg_collection_info *kvg_catalog_find_number(kvg_session *session, uint32_t number)
{
    const number_key key = key_for_number(session->engine, session->model, number);
    return lend(session, look_up(session->engine, kvg_bytes_of(&key, sizeof key)));
}

static kvg_layout *next_named(kvg_tree_cursor *cursor, kvg_bytes prefix)
{
    kvg_layout *layout = NULL;
    for (const kvg_keyed *key; layout == NULL && (key = kvg_tree_next(cursor)) != NULL &&
                               kvg_bytes_start_with(kvg_keyed_bytes(key), prefix);) {
        if (kvg_keyed_bytes(key).data[0] != 0)
            layout = layout_behind(KVG_CONTAINER(key, kvg_alias, key));
    }
    return layout;
}

kvg_layout *kvg_catalog_next(kvg_engine *engine, kvg_tree_cursor *cursor)
{
    if (cursor->leaf == NULL)
        *cursor = kvg_tree_seek(&engine->aliases, (kvg_bytes){0});
    return next_named(cursor, (kvg_bytes){0});
}

bool kvg_catalog_list(kvg_session *session, kvg_bytes prefix, kvg_bytes after, size_t limit,
                      kvg_arena *arena, const kvg_collection_info ***out, size_t *count,
                      kvg_error *err)
{
    kvg_engine *engine = session->engine;
    *out = NULL;
    *count = 0;
    bool ok = true;
    pthread_mutex_lock(&engine->aliases_lock);
    kvg_tree_cursor cursor =
        kvg_tree_seek(&engine->aliases, kvg_bytes_compare(after, prefix) > 0 ? after : prefix);
    for (const kvg_layout *layout;
         ok && *count < limit && (layout = next_named(&cursor, prefix));) {
        if (kvg_bytes_equal(layout->info.name, after))
            continue;
        *out = kvg_arena_extend(arena, *out, *count, sizeof **out, err);
        ok = *out != NULL;
        if (ok)
            (*out)[(*count)++] = lend(session, layout);
    }
    pthread_mutex_unlock(&engine->aliases_lock);
    lend(session, NULL);
    return ok;
}

uint64_t kvg_catalog_version(kvg_session *session)
{
    const uint64_t version = session->model->catalog_version;
    kvg_session_saw_catalog(session, session->model->changed_at);
    return version;
}

bool kvg_catalog_measure(kvg_session *session, kvg_collection *collection, kvg_table_size *out,
                         kvg_error *err)
{
    const kvg_layout *layout = collection->layout;
    if (!kvg_session_authorize(session, layout, KVG_RIGHT_READ, err) ||
        !kvg_layout_store(layout)->calls->measure(layout->table, out, err))
        return false;
    kvg_session_saw(session, layout, kvg_layout_changed_at(layout));
    return true;
}

uint64_t kvg_catalog_ttl_us(kvg_session *session, kvg_bytes name)
{
    const kvg_route *route = kvg_routing_find(session->engine->routing, name);
    return route == NULL ? 0 : route->ttl_us;
}

/* ---- Layouts ---- */

bool kvg_compile(const kvg_model_state *state, kvg_bytes definition, kvg_compiled **out,
                 kvg_error *err)
{
    *out = NULL;
    if (definition.size == 0)
        return true;
    if (state == NULL || state->model->compile == NULL)
        return kvg_fail(err, KVG_INVALID, "such a collection takes no definition");
    kvg_compiled *compiled = malloc(sizeof *compiled + definition.size);
    if (compiled == NULL)
        return kvg_fail_memory(err);
    atomic_init(&compiled->users, 1);
    compiled->model = state->model;
    kvg_bytes_copy(compiled->definition, definition);
    definition.data = compiled->definition;
    if (!state->model->compile(definition, &compiled->schema, err)) {
        free(compiled);
        return false;
    }
    compiled->schema->definition = definition;
    *out = compiled;
    return true;
}

void kvg_compiled_release(kvg_compiled *compiled)
{
    if (compiled != NULL && --compiled->users == 0) {
        compiled->model->release(compiled->schema);
        free(compiled);
    }
}

static kvg_layout *copy_layout(const kvg_layout *like)
{
    kvg_layout *layout = malloc(sizeof *layout);
    if (layout == NULL)
        return NULL;
    *layout = *like;
    layout->info.schema = layout->compiled == NULL ? NULL : layout->compiled->schema;
    if (layout->compiled != NULL)
        layout->compiled->users++;
    if (layout->building != NULL)
        layout->building->users++;
    return layout;
}

static void free_layout(void *object)
{
    kvg_layout *layout = object;
    if (layout != NULL) {
        kvg_compiled_release(layout->compiled);
        kvg_compiled_release(layout->building);
    }
    free(layout);
}

static void free_collection(void *object)
{
    kvg_collection *collection = object;
    free_layout(collection->layout);
    free(collection->activity);
    free(collection);
}

static void drop_table(void *object)
{
    kvg_table *table = object;
    table->store->calls->drop_table(table);
}

static bool name_layout(kvg_engine *engine, kvg_layout *layout, kvg_bytes name, kvg_error *err)
{
    layout->name = add_alias(engine, layout->info.collection, name, err);
    if (layout->name != NULL)
        layout->info.name = kvg_keyed_bytes(&layout->name->key);
    return layout->name != NULL;
}

/* Takes a collection out of every structure of the engine, under the commit lock. */
static void unlist(kvg_engine *engine, const kvg_layout *layout, bool numbered)
{
    kvg_collection *collection = layout->info.collection;
    collection->dropped = true;
    if (layout->name != NULL)
        remove_alias(engine, layout->info.name);
    if (numbered) {
        const number_key key = key_for_number(engine, layout->model, layout->info.number);
        remove_alias(engine, kvg_bytes_of(&key, sizeof key));
    }
    kvg_activity *activity = collection->activity;
    if (activity != NULL) {
        kvg_history_reset(engine, activity, engine->last_version, true);
        kvg_watches_fire_all(activity);
        kvg_sweep_cancel(engine, activity);
    }
    kvg_reclaimer_retire(&engine->reclaimer, collection, free_collection);
}

/* Commits the layout, under the commit lock. `visible` is whether clients can tell the change. */
static bool save_layout(kvg_session *session, kvg_layout *layout, bool dropped, bool visible,
                        kvg_arena *arena, uint64_t *version, kvg_error *err)
{
    kvg_engine *engine = session->engine;
    kvg_model_state *model = visible ? layout->model : NULL;
    kvg_catalog_batch batch = {.arena = arena};
    kvg_batch_add_layout(&batch, layout, dropped);
    if (layout->table_id == engine->last_id)
        kvg_batch_add_number(&batch, KVG_CATALOG_LAST_ID, (kvg_bytes){0}, engine->last_id);
    if (model != NULL)
        kvg_batch_add_number(&batch, KVG_CATALOG_MODEL, kvg_text(model->model->name),
                             model->catalog_version + 1);
    if (!kvg_batch_commit(engine, &batch, version, err))
        return false;
    if (model != NULL)
        model->changed_at = *version;
    if (layout->table != NULL)
        kvg_session_saw(session, layout, *version);
    return true;
}

/* After the new layout is in place, so that whoever sees the new number finds it. */
static void raise_catalog_version(const kvg_layout *layout)
{
    if (layout->model != NULL)
        layout->model->catalog_version++;
}

static bool find_model(kvg_engine *engine, kvg_bytes name, kvg_model_state **out, kvg_error *err)
{
    *out = NULL;
    if (name.size > KVG_MAX_NAME_BYTES)
        return kvg_fail(err, KVG_TOO_LARGE, "the collection's name is longer than %d bytes",
                        KVG_MAX_NAME_BYTES);
    for (size_t i = 0; i < engine->options.model_count; i++) {
        if (kvg_model_owns(engine->models[i].model, name))
            *out = &engine->models[i];
    }
    return *out != NULL || kvg_bytes_start_with(name, KVG_SYSTEM_PREFIX) ||
           kvg_fail(err, KVG_UNSUPPORTED, "no protocol of this kvgate has the collection %.*s",
                    KVG_PRINT(name));
}

/* Makes a collection findable, after committing it for `session` unless that is NULL. */
static bool add_collection(kvg_engine *engine, kvg_session *session,
                           const kvg_definition *definition, kvg_layout like, kvg_arena *arena,
                           const kvg_collection_info **out, kvg_error *err)
{
    if (!find_model(engine, definition->name, &like.model, err) ||
        !kvg_compile(like.model, definition->definition, &like.compiled, err))
        return false;
    kvg_collection *collection = like.info.collection = calloc(1, sizeof *collection);
    like.info.number = like.model == NULL ? 0 : definition->number;
    kvg_layout *layout = collection == NULL ? NULL : copy_layout(&like);
    kvg_compiled_release(like.compiled);
    if (layout == NULL) {
        free(collection);
        return kvg_fail_memory(err);
    }
    if (session != NULL)
        collection->ttl_us = kvg_catalog_ttl_us(session, definition->name);

    pthread_mutex_lock(&engine->commit_lock);
    bool ok = name_layout(engine, layout, definition->name, err);
    if (ok && like.info.number != 0) {
        const number_key key = key_for_number(engine, like.model, like.info.number);
        ok = add_alias(engine, collection, kvg_bytes_of(&key, sizeof key), err) != NULL;
    }
    ok = ok && kvg_history_start_window(engine, layout, err) &&
         (!session || save_layout(session, layout, false, true, arena, &layout->version, err));
    if (ok) {
        collection->layout = layout;
        if (session != NULL)
            raise_catalog_version(layout);
        *out = &layout->info;
    } else {
        unlist(engine, layout, like.info.number != 0);
        free_layout(layout);
    }
    pthread_mutex_unlock(&engine->commit_lock);
    return ok;
}

bool kvg_catalog_adopt(kvg_engine *engine, const kvg_definition *definition, const kvg_layout *like,
                       kvg_error *err)
{
    const kvg_collection_info *adopted;
    return add_collection(engine, NULL, definition, *like, NULL, &adopted, err);
}

bool kvg_catalog_replace(kvg_session *session, const kvg_layout *wanted, kvg_bytes name,
                         kvg_arena *arena, kvg_error *err)
{
    kvg_engine *engine = session->engine;
    kvg_collection *collection = wanted->info.collection;
    kvg_layout *old = collection->layout, *layout = copy_layout(wanted);
    if (layout == NULL)
        return kvg_fail_memory(err);
    const bool renamed = !kvg_bytes_equal(name, old->info.name);
    const bool redefined = layout->compiled != old->compiled,
               truncated = layout->table != old->table;

    pthread_mutex_lock(&engine->commit_lock);
    const bool named = !renamed || name_layout(engine, layout, name, err);
    const bool ok = named && save_layout(session, layout, false, renamed || redefined, arena,
                                         &layout->version, err);
    if (ok) {
        if (renamed && layout->model != NULL)
            layout->model->removed_at = layout->version;
        collection->ttl_us = kvg_catalog_ttl_us(session, name);
        collection->layout = layout;
        if (renamed || redefined)
            raise_catalog_version(layout);
        if (redefined || truncated)
            kvg_history_reset(engine, collection->activity, layout->version, false);
        if (truncated && collection->activity != NULL)
            kvg_watches_fire_all(collection->activity);
        if (truncated)
            kvg_reclaimer_retire(&engine->reclaimer, old->table, drop_table);
    }
    if (renamed && named)
        remove_alias(engine, ok ? old->info.name : name);
    kvg_reclaimer_retire(&engine->reclaimer, ok ? old : layout, free_layout);
    pthread_mutex_unlock(&engine->commit_lock);
    return ok;
}

bool kvg_catalog_remove(kvg_session *session, kvg_collection *collection, kvg_arena *arena,
                        kvg_error *err)
{
    kvg_engine *engine = session->engine;
    kvg_layout *layout = collection->layout;
    uint64_t version;
    pthread_mutex_lock(&engine->commit_lock);
    const bool ok = save_layout(session, layout, true, true, arena, &version, err);
    if (ok) {
        if (layout->model != NULL)
            layout->model->removed_at = version;
        if (layout->table != NULL)
            kvg_reclaimer_retire(&engine->reclaimer, layout->table, drop_table);
        unlist(engine, layout, layout->info.number != 0);
        raise_catalog_version(layout);
    }
    pthread_mutex_unlock(&engine->commit_lock);
    return ok;
}

/* ---- Creating, truncating and dropping ---- */

static bool place(const kvg_engine *engine, kvg_bytes name, kvg_known_store **out, kvg_error *err)
{
    const kvg_routing *routing = engine->routing;
    const kvg_route *route = kvg_routing_find(routing, name);
    *out = route != NULL ? routing->stores[route->store] : (kvg_known_store *)&engine->home;
    return route != NULL || kvg_bytes_start_with(name, KVG_SYSTEM_PREFIX) ||
           kvg_fail(err, KVG_NO_ROUTE, "no route matches the collection %.*s", KVG_PRINT(name));
}

static bool check_name_is_free(kvg_session *session, kvg_bytes name, kvg_error *err)
{
    return kvg_catalog_find(session, name) == NULL ||
           kvg_fail(err, KVG_EXISTS, "the collection %.*s exists", KVG_PRINT(name));
}

bool kvg_catalog_check_rename(kvg_session *session, const kvg_layout *layout, kvg_bytes name,
                              kvg_error *err)
{
    if (kvg_bytes_equal(name, layout->info.name))
        return true;
    kvg_model_state *model;
    kvg_known_store *home;
    if (!find_model(session->engine, name, &model, err) ||
        !kvg_session_require(session, name, KVG_RIGHT_ADMIN, err) ||
        !check_name_is_free(session, name, err) || !place(session->engine, name, &home, err))
        return false;
    return (model == layout->model && home == layout->home) ||
           kvg_fail(err, KVG_INVALID,
                    "%.*s lives in the store '%s', and the routes send its new name, %.*s, to '%s'",
                    KVG_PRINT(layout->info.name), layout->home->identity.name, KVG_PRINT(name),
                    home->identity.name);
}

/* Gives the layout a new, empty table. The catalog commit that follows records the id as used. */
static bool open_new_table(kvg_engine *engine, kvg_layout *layout, kvg_error *err)
{
    kvg_store *store = layout->home->store;
    layout->table_id = ++engine->last_id;
    return store->calls->open_table(store, layout->table_id, &layout->table, err);
}

static bool create(kvg_session *session, const kvg_definition *definition, kvg_arena *arena,
                   const kvg_collection_info **out, kvg_error *err)
{
    kvg_engine *engine = session->engine;
    if (definition->number != 0 && kvg_catalog_find_number(session, definition->number) != NULL)
        return kvg_fail(err, KVG_EXISTS, "a collection has the number %u", definition->number);
    kvg_layout layout = {0};
    if (!check_name_is_free(session, definition->name, err) ||
        !place(engine, definition->name, &layout.home, err) ||
        !open_new_table(engine, &layout, err))
        return false;
    layout.info.id = layout.table_id;
    if (add_collection(engine, session, definition, layout, arena, out, err))
        return true;
    drop_table(layout.table);
    return false;
}

bool kvg_catalog_create(kvg_session *session, const kvg_definition *definition, kvg_arena *arena,
                        const kvg_collection_info **out, kvg_error *err)
{
    const kvg_collection_info *unwanted;
    if (!kvg_session_require(session, definition->name, KVG_RIGHT_ADMIN, err))
        return false;
    kvg_fiber_mutex_lock(&session->engine->catalog_mutex);
    const bool ok = create(session, definition, arena, out != NULL ? out : &unwanted, err);
    kvg_fiber_mutex_unlock(&session->engine->catalog_mutex);
    return ok;
}

bool kvg_catalog_ensure(kvg_session *session, kvg_bytes name, kvg_arena *arena,
                        const kvg_collection_info **out, kvg_error *err)
{
    if ((*out = kvg_catalog_find(session, name)) != NULL)
        return true;
    if (!kvg_session_require(session, name, KVG_RIGHT_WRITE, err))
        return false;
    kvg_fiber_mutex_lock(&session->engine->catalog_mutex);
    const bool ok = (*out = kvg_catalog_find(session, name)) != NULL ||
                    create(session, &(kvg_definition){.name = name}, arena, out, err);
    kvg_fiber_mutex_unlock(&session->engine->catalog_mutex);
    return ok;
}

bool kvg_catalog_may_change(kvg_session *session, const kvg_collection *collection, uint32_t right,
                            kvg_error *err)
{
    return kvg_session_authorize(session, collection->layout, right, err) &&
           (!collection->dropped || kvg_fail_redefined(collection->layout, err));
}

bool kvg_catalog_truncate(kvg_session *session, kvg_collection *collection, kvg_arena *arena,
                          kvg_error *err)
{
    kvg_fiber_mutex_lock(&session->engine->catalog_mutex);
    kvg_layout emptied = *collection->layout;
    bool ok = kvg_catalog_may_change(session, collection, KVG_RIGHT_WRITE, err) &&
              open_new_table(session->engine, &emptied, err);
    if (ok && !kvg_catalog_replace(session, &emptied, emptied.info.name, arena, err)) {
        drop_table(emptied.table);
        ok = false;
    }
    kvg_fiber_mutex_unlock(&session->engine->catalog_mutex);
    return ok;
}

bool kvg_catalog_drop(kvg_session *session, kvg_collection *collection, kvg_arena *arena,
                      kvg_error *err)
{
    kvg_fiber_mutex_lock(&session->engine->catalog_mutex);
    const bool ok = kvg_catalog_may_change(session, collection, KVG_RIGHT_ADMIN, err) &&
                    kvg_catalog_remove(session, collection, arena, err);
    kvg_fiber_mutex_unlock(&session->engine->catalog_mutex);
    return ok;
}

/* ---- The whole ---- */

bool kvg_catalog_init(kvg_engine *engine, kvg_error *err)
{
    return kvg_hash_set_init(&engine->aliases_by_hash, &engine->reclaimer, hash_of_alias, err);
}

static void free_alias(kvg_keyed *key)
{
    kvg_alias *alias = KVG_CONTAINER(key, kvg_alias, key);
    if (kvg_keyed_bytes(key).data[0] != 0)
        free_collection(alias->collection);
    free(alias);
}

void kvg_catalog_free(kvg_engine *engine)
{
    while (!LIST_EMPTY(&engine->keeping_undo))
        kvg_history_reset(engine, LIST_FIRST(&engine->keeping_undo), engine->last_version, true);
    kvg_tree_clear(&engine->sweeps, NULL);
    kvg_tree_clear(&engine->aliases, free_alias);
    kvg_hash_set_free(&engine->aliases_by_hash);
}
