/* Stores on a node whose data began on another: a replica, or what was promoted or restored.
 *
 * Its catalog names the other node's stores, and its own file may differ. A local store is matched
 * by name, whichever of the two types it has, and one that the file lacks is opened like the store
 * of the last route. A store that only the file has stays out of a replica's catalog until the
 * primary names it too, or the replica is promoted. */
#include "gateway/base/log.h"
#include "gateway/base/text.h"
#include "gateway/engine/catalog_store.h"

static bool names_local_type(kvg_bytes name)
{
    return kvg_text_is(name, "memory") || kvg_text_is(name, "log");
}

static bool is_local_type(const char *name)
{
    return names_local_type(kvg_text(name));
}

bool kvg_plan_is_for_replica(const kvg_engine *engine, const kvg_plan *plan)
{
    return !kvg_cluster_is_primary(engine) || (plan->follows && engine->routing == NULL);
}

static bool inherits(const kvg_engine *engine, const kvg_plan *plan)
{
    return kvg_plan_is_for_replica(engine, plan) || kvg_lineage_reign(&engine->lineage).epoch > 1;
}

void kvg_stores_match_inherited(kvg_engine *engine, const kvg_plan *plan)
{
    for (kvg_known_store *known = engine->home.next; known != NULL; known = known->next) {
        const kvg_planned_store *planned = kvg_plan_find_store(plan, known->identity.name);
        if (inherits(engine, plan) && (known->store == NULL || known->stands_in) &&
            planned != NULL && is_local_type(known->type_name) &&
            is_local_type(planned->type->name))
            known->type_name = planned->type->name;
    }
}

bool kvg_store_is_inherited(const kvg_engine *engine, const kvg_plan *plan,
                            const kvg_known_store *known)
{
    return is_local_type(known->type_name) &&
           (kvg_plan_is_for_replica(engine, plan) ||
            (inherits(engine, plan) && kvg_plan_find_store(plan, known->identity.name) == NULL));
}

static bool stand_in(kvg_engine *engine, const kvg_routing *routing, kvg_known_store *known,
                     kvg_error *err)
{
    const kvg_known_store *last =
        routing->route_count == 0
            ? NULL
            : routing->stores[routing->routes[routing->route_count - 1].store];
    kvg_store *like = last != NULL && last->remote == NULL ? last->store : engine->options.home;
    return known->stands_in =
               like->calls->open_sibling(like, known->identity.number, &known->store, err);
}

bool kvg_stores_open_inherited(kvg_engine *engine, const kvg_plan *plan, const kvg_routing *routing,
                               kvg_error *err)
{
    for (kvg_known_store *known = engine->home.next; known != NULL; known = known->next) {
        const kvg_planned_store *planned = kvg_plan_find_store(plan, known->identity.name);
        const kvg_store_env env = {known->identity.name, known->identity.number,
                                   engine->options.home, NULL};
        if (known->store == NULL && is_local_type(known->type_name) && inherits(engine, plan) &&
            !stand_in(engine, routing, known, err))
            return false;
        if (known->stands_in && planned != NULL && kvg_store_is_planned_as(known, planned)) {
            if (!planned->type->open(&env, planned->settings, &known->store, err))
                return false;
            known->stands_in = false;
        }
    }
    return true;
}

/* A local store is opened under its number. */
static bool renumber(kvg_known_store *known, uint32_t number, kvg_error *err)
{
    if (known->store != NULL && is_local_type(known->type_name) &&
        !known->store->calls->open_sibling(known->store, number, &known->store, err))
        return false;
    known->identity.number = number;
    return true;
}

bool kvg_stores_adopt(kvg_engine *engine, const kvg_store_record *record, kvg_error *err)
{
    kvg_known_store *known = kvg_known_store_numbered(engine, record->number);
    kvg_store_identity identity = {.number = record->number};
    kvg_bytes_copy(identity.uuid, record->uuid);
    const bool is_local = names_local_type(record->type_name);
    for (kvg_known_store *own = engine->home.next; known == NULL && own != NULL; own = own->next) {
        if (kvg_store_is_unsaved(own) &&
            kvg_bytes_equal(record->name, kvg_text(own->identity.name)) &&
            (is_local ? is_local_type(own->type_name)
                      : kvg_bytes_equal(record->type_name, kvg_text(own->type_name))))
            known = own;
    }
    if (known != NULL) {
        memcpy(known->identity.uuid, identity.uuid, sizeof identity.uuid);
        return !kvg_store_is_unsaved(known) || renumber(known, record->number, err);
    }
    known = kvg_known_store_add(engine, &identity, record->name, record->type_name, err);
    return known != NULL && (!is_local || stand_in(engine, engine->routing, known, err));
}

void kvg_stores_save_own(kvg_engine *engine, kvg_arena *arena)
{
    for (kvg_known_store *known = engine->home.next; known != NULL; known = known->next) {
        kvg_error err;
        if (kvg_store_is_unsaved(known) &&
            !(renumber(known, kvg_store_next_number(engine, false), &err) &&
              kvg_known_store_save(engine, known, arena, &err)))
            kvg_log(KVG_LOG_ERROR, "cannot record the store '%s': %s", known->identity.name,
                    err.message);
    }
}
