/* The collections of a remote store that this gateway's routes or collections leave no place for.
 * They are remembered so that nobody is told that they do not exist, or makes a namesake. */
#include <stdlib.h>

#include "gateway/engine/remote.h"

typedef struct {
    uint64_t id;
    const kvg_model_state *model;
    uint32_t number;
    kvg_keyed name;
} unserved;

typedef struct {
    unserved *entry;
    kvg_keyed key;
    uint8_t id[sizeof(uint64_t)];
} by_id;

static void free_entry(kvg_keyed *name)
{
    free(KVG_CONTAINER(name, unserved, name));
}

static void free_by_id(kvg_keyed *key)
{
    free(KVG_CONTAINER(key, by_id, key));
}

void kvg_unserved_clear(kvg_remote *remote)
{
    pthread_mutex_lock(&remote->engine->aliases_lock);
    kvg_tree_clear(&remote->unserved_by_id, free_by_id);
    kvg_tree_clear(&remote->unserved_by_name, free_entry);
    pthread_mutex_unlock(&remote->engine->aliases_lock);
}

static void remove_locked(kvg_remote *remote, uint64_t id)
{
    uint8_t key[sizeof id];
    kvg_store_be64(key, id);
    kvg_keyed *found = kvg_tree_remove(&remote->unserved_by_id, kvg_bytes_of(key, sizeof key));
    if (found == NULL)
        return;
    unserved *entry = KVG_CONTAINER(found, by_id, key)->entry;
    kvg_tree_remove(&remote->unserved_by_name, kvg_keyed_bytes(&entry->name));
    free(entry);
    free_by_id(found);
}

void kvg_unserved_remove(kvg_remote *remote, uint64_t id)
{
    pthread_mutex_lock(&remote->engine->aliases_lock);
    remove_locked(remote, id);
    pthread_mutex_unlock(&remote->engine->aliases_lock);
}

bool kvg_unserved_add(kvg_remote *remote, uint64_t id, const kvg_model_state *model,
                      const kvg_definition *definition, kvg_error *err)
{
    unserved *entry = malloc(KVG_KEYED_SIZE(unserved, name, definition->name.size));
    by_id *link = malloc(sizeof *link);
    bool ok = (entry != NULL && link != NULL) || kvg_fail_memory(err);
    if (ok) {
        *entry = (unserved){.id = id, .model = model, .number = definition->number};
        kvg_keyed_set(&entry->name, definition->name, (kvg_bytes){0});
        *link = (by_id){entry, {sizeof link->id}, {0}};
        kvg_store_be64(link->id, id);

        pthread_mutex_lock(&remote->engine->aliases_lock);
        const kvg_keyed *former = kvg_tree_find(&remote->unserved_by_name, definition->name);
        if (former != NULL) /* It has been renamed, and its own change is yet to come. */
            remove_locked(remote, KVG_CONTAINER(former, unserved, name)->id);
        ok = kvg_tree_insert(&remote->unserved_by_name, &entry->name, err) &&
             kvg_tree_insert(&remote->unserved_by_id, &link->key, err);
        if (!ok)
            kvg_tree_remove(&remote->unserved_by_name, definition->name);
        pthread_mutex_unlock(&remote->engine->aliases_lock);
    }
    if (!ok) {
        free(entry);
        free(link);
    }
    return ok;
}

/* Few collections have numbers, and they are made seldom, so a number is looked for one by one. */
static const unserved *find(const kvg_remote *remote, const kvg_model_state *model,
                            const kvg_definition *wanted)
{
    const kvg_keyed *name = kvg_tree_find(&remote->unserved_by_name, wanted->name);
    if (name != NULL || wanted->number == 0)
        return name == NULL ? NULL : KVG_CONTAINER(name, unserved, name);
    kvg_tree_cursor cursor = kvg_tree_seek(&remote->unserved_by_name, kvg_text(model->prefix));
    while ((name = kvg_tree_next(&cursor)) != NULL) {
        const unserved *entry = KVG_CONTAINER(name, unserved, name);
        if (entry->model != model || entry->number == wanted->number)
            return entry->model == model ? entry : NULL;
    }
    return NULL;
}

bool kvg_unserved_check(kvg_engine *engine, const kvg_model_state *model,
                        const kvg_definition *wanted, kvg_error *err)
{
    const kvg_routing *routing = engine->routing;
    bool ok = true;
    for (size_t i = 0; ok && routing != NULL && i < routing->store_count; i++) {
        const kvg_remote *remote = routing->stores[i]->remote;
        if (remote == NULL)
            continue;
        pthread_mutex_lock(&engine->aliases_lock);
        const unserved *entry = find(remote, model, wanted);
        ok =
            entry == NULL ||
            kvg_fail(err, KVG_NO_ROUTE,
                     "%.*s%s lives in the store '%s', but this gateway's routes send it elsewhere, "
                     "or one of its collections has the same number",
                     KVG_PRINT(kvg_keyed_bytes(&entry->name)),
                     kvg_bytes_equal(kvg_keyed_bytes(&entry->name), wanted->name)
                         ? ""
                         : ", which has that number,",
                     remote->known->identity.name);
        pthread_mutex_unlock(&engine->aliases_lock);
    }
    return ok;
}

bool kvg_catalog_check_served(kvg_session *session, kvg_bytes prefix, kvg_error *err)
{
    const kvg_routing *routing = session->engine->routing;
    bool ok = true;
    pthread_mutex_lock(&session->engine->aliases_lock);
    for (size_t i = 0; ok && i < routing->store_count; i++) {
        const kvg_remote *remote = routing->stores[i]->remote;
        if (remote == NULL)
            continue;
        kvg_tree_cursor cursor = kvg_tree_seek(&remote->unserved_by_name, prefix);
        const kvg_keyed *name = kvg_tree_next(&cursor);
        ok = name == NULL || !kvg_bytes_start_with(kvg_keyed_bytes(name), prefix) ||
             kvg_fail(err, KVG_NO_ROUTE,
                      "%.*s lives in the store '%s', but this gateway's routes send it elsewhere",
                      KVG_PRINT(kvg_keyed_bytes(name)), remote->known->identity.name);
    }
    pthread_mutex_unlock(&session->engine->aliases_lock);
    return ok;
}
