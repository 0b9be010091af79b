/* Holds a plan to the migrations that are under way or done. */
#include "gateway/engine/twin.h"

#define refuse(route, err, ...)                                                                    \
    ((route) != NULL && (route)->written != NULL                                                   \
         ? kvg_setting_fail((route)->written, err, __VA_ARGS__)                                    \
         : kvg_fail(err, KVG_INVALID, __VA_ARGS__))

static const kvg_route *route_with_match(const kvg_plan *plan, const char *match)
{
    for (size_t i = 0; i < plan->route_count; i++) {
        if (strcmp(plan->routes[i].match, match) == 0)
            return &plan->routes[i];
    }
    return NULL;
}

static bool keeps_source(const kvg_migration *migration, const kvg_plan *plan,
                         const kvg_route *route)
{
    return route != NULL && kvg_store_is_planned_as(migration->source, &plan->stores[route->store]);
}

static bool keeps_target(const kvg_migration *migration, const kvg_plan *plan,
                         const kvg_route *route)
{
    return route != NULL && route->migrate.wanted &&
           kvg_store_is_planned_as(migration->target, &plan->stores[route->migrate.to]);
}

kvg_migration *kvg_migration_of_planned_route(const kvg_engine *engine, const kvg_plan *plan,
                                              const kvg_route *route)
{
    for (kvg_migration *at = engine->migrations; route != NULL && at != NULL; at = at->next) {
        if (strcmp(at->match, route->match) == 0 &&
            kvg_migration_answers_to(
                at, keeps_source(at, plan, route),
                kvg_store_is_planned_as(at->target, &plan->stores[route->store]),
                keeps_target(at, plan, route)))
            return at;
    }
    return NULL;
}

/* The target has writes that the source may lack, so both are needed until one has them all. */
static bool judge_switched(const kvg_migration *migration, const kvg_plan *plan,
                           const kvg_route *route, kvg_error *err)
{
    const char *source = migration->source->identity.name,
               *target = migration->target->identity.name;
    const kvg_planned_store *planned = kvg_plan_find_store(plan, target);
    if (planned == NULL || !kvg_store_is_planned_as(migration->target, planned) ||
        kvg_plan_find_whole(plan, planned) != NULL)
        return refuse(route, err,
                      "the route \"%s\" has switched to the %s store '%s', which has its latest "
                      "writes. Keep that store until the migration is done or has rolled back:\n"
                      "stores:\n  %s: { type: %s }",
                      migration->match, migration->target->type_name, target, target,
                      migration->target->type_name);
    return (keeps_source(migration, plan, route) &&
            (!route->migrate.wanted || keeps_target(migration, plan, route))) ||
           refuse(route, err,
                  "the route \"%s\" has switched from '%s' to '%s', and must finish or roll back "
                  "before it changes. To finish, write this, and wait for `done`:\n"
                  "  - { match: \"%s\", store: %s, migrate: { to: %s, until: done } }\n"
                  "To roll back:\n  - { match: \"%s\", store: %s }",
                  migration->match, source, target, migration->match, source, target,
                  migration->match, source);
}

/* An upstream's collections are in the target until they have been taken out of it. */
static bool judge_copy(const kvg_migration *migration, const kvg_plan *plan, kvg_error *err)
{
    const kvg_known_store *const sides[] = {migration->source, migration->target};
    for (size_t i = 0; i < KVG_COUNT(sides); i++) {
        const char *name = sides[i]->identity.name;
        const kvg_planned_store *planned = kvg_plan_find_store(plan, name);
        if (planned == NULL || !kvg_store_is_planned_as(sides[i], planned))
            return kvg_fail(err, KVG_INVALID,
                            "the migration of \"%s\" needs the %s store '%s'. Keep that until "
                            "`migrate` is gone and `kvgate migrate status` no longer shows it",
                            migration->match, sides[i]->type_name, name);
    }
    return true;
}

bool kvg_layout_is_copy(const kvg_engine *engine, const kvg_layout *layout,
                        const kvg_planned_store *upstream)
{
    for (const kvg_migration *at = engine->migrations; at != NULL; at = at->next) {
        if (at->proof != NULL && !at->is_over && at->phase < KVG_PHASE_SWITCHED &&
            layout->home == at->target && kvg_store_is_planned_as(at->source, upstream))
            return true;
    }
    return false;
}

static bool judge_done(const kvg_migration *migration, const kvg_plan *plan, const kvg_route *route,
                       kvg_error *err)
{
    const char *source = migration->source->identity.name,
               *target = migration->target->identity.name;
    return !keeps_source(migration, plan, route) ||
           (keeps_target(migration, plan, route) && route->migrate.until == KVG_PHASE_DONE) ||
           refuse(route, err,
                  "the migration of \"%s\" is done, and '%s' has missed the writes since. Write "
                  "this instead:\n  - { match: \"%s\", store: %s }\n"
                  "To move back, add `migrate: { to: %s }` to that.",
                  migration->match, source, migration->match, target, source);
}

/* An upstream's collection seems to live in the target, which has only a copy that lags. */
static bool judge_lead(const kvg_migration *migration, const kvg_plan *plan,
                       const kvg_layout *layout, const kvg_route *route, kvg_error *err)
{
    const char *source = migration->source->identity.name,
               *target = migration->target->identity.name;
    return migration->proof == NULL || migration->phase >= KVG_PHASE_SWITCHED ||
           keeps_source(migration, plan, route) ||
           refuse(route, err,
                  "%.*s is still on the server '%s', and any other route would hide its data. To "
                  "move it, write this, and wait for `done`:\n"
                  "  - { match: \"%s\", store: %s, migrate: { to: %s, until: done } }",
                  KVG_PRINT(layout->info.name), source, migration->match, source, target);
}

static bool judge_collection(const kvg_engine *engine, const kvg_plan *plan,
                             const kvg_layout *layout, kvg_error *err)
{
    const kvg_route *route =
        kvg_route_governing(plan->routes, plan->route_count, layout->info.name);
    const kvg_twin *twin = layout->info.collection->twin;
    const kvg_route *own = twin == NULL ? NULL : route_with_match(plan, twin->migration->match);
    if (own != route && own != NULL &&
        kvg_migration_of_planned_route(engine, plan, own) == twin->migration)
        return refuse(route, err,
                      "%.*s is being migrated by the route \"%s\", so no other may take it until "
                      "that is done or called off",
                      KVG_PRINT(layout->info.name), own->match);
    if (twin != NULL && !judge_lead(twin->migration, plan, layout, route, err))
        return false;
    if (route == NULL || !route->migrate.wanted)
        return true;
    const kvg_planned_store *target = &plan->stores[route->migrate.to];
    kvg_error lack;
    return kvg_layout_check_fits(layout, target->name, kvg_plan_abilities(plan, target),
                                 kvg_planned_traits(target)->shared, &lack) ||
           twin != NULL || refuse(route, err, "cannot migrate: %s", lack.message);
}

bool kvg_plan_judge_migrations(kvg_engine *engine, const kvg_plan *plan, kvg_error *err)
{
    bool any = engine->migrations != NULL;
    for (const kvg_migration *at = engine->migrations; at != NULL; at = at->next) {
        const kvg_route *route = route_with_match(plan, at->match);
        if (at->proof != NULL && !at->is_over && at->phase < KVG_PHASE_SWITCHED &&
            !judge_copy(at, plan, err))
            return false;
        if (!at->detached &&
            ((at->phase == KVG_PHASE_SWITCHED && !judge_switched(at, plan, route, err)) ||
             (at->phase == KVG_PHASE_DONE && !judge_done(at, plan, route, err))))
            return false;
    }
    for (const kvg_route *at = plan->routes; at < plan->routes + plan->route_count; at++) {
        any |= at->migrate.wanted;
        if (at->migrate.wanted && at->migrate.to == at->store &&
            kvg_migration_of_planned_route(engine, plan, at) == NULL)
            return refuse(
                at, err,
                "this route would migrate '%s' to itself; `store` is where the data is now, and "
                "`to` where it should go",
                plan->stores[at->store].name);
    }
    kvg_tree_cursor cursor = {0};
    for (const kvg_layout *layout; any && (layout = kvg_catalog_next(engine, &cursor)) != NULL;) {
        if (!judge_collection(engine, plan, layout, err))
            return false;
    }
    return true;
}
