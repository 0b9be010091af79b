/* Holds a plan to where the collections live, and takes it on. */
#include <stdlib.h>

#include "gateway/engine/catalog_store.h"
#include "gateway/routing/pattern.h"

const kvg_route *kvg_routing_find(const kvg_routing *routing, kvg_bytes name)
{
    return kvg_bytes_start_with(name, KVG_SYSTEM_PREFIX)
               ? NULL
               : kvg_route_find(routing->routes, routing->route_count, name);
}

void kvg_routing_free(void *object)
{
    kvg_routing *routing = object;
    if (routing != NULL)
        kvg_arena_free(&routing->arena);
    free(routing);
}

kvg_known_store *kvg_known_store_add(kvg_engine *engine, const kvg_store_identity *identity,
                                     kvg_bytes name, kvg_bytes type_name, kvg_error *err)
{
    kvg_known_store *known = calloc(1, sizeof *known + name.size + 1 + type_name.size + 1);
    if (known == NULL) {
        kvg_fail_memory(err);
        return NULL;
    }
    known->identity = *identity;
    known->identity.name = (const char *)(known + 1);
    known->type_name = (const char *)kvg_bytes_copy(known + 1, name) + 1;
    kvg_bytes_copy((char *)known->type_name, type_name);
    known->next = engine->home.next;
    return engine->home.next = known;
}

/* ---- Judging ---- */

static bool is_planned_as(const kvg_known_store *known, const kvg_planned_store *planned)
{
    return strcmp(known->identity.name, planned->name) == 0 &&
           strcmp(known->type_name, planned->type->name) == 0;
}

/* Appends text in YAML's double quotes. A byte that those cannot hold becomes a star, which makes a
 * pattern that still matches. */
static void put_quoted(kvg_buffer *out, kvg_bytes text)
{
    enum { LONGEST_BYTES = 120 };
    kvg_buffer_put_byte(out, '"');
    for (size_t i = 0; i < KVG_MIN(text.size, (size_t)LONGEST_BYTES); i++) {
        const uint8_t byte = text.data[i];
        if (byte == '"' || byte == '\\')
            kvg_buffer_put_byte(out, '\\');
        if (byte >= ' ' && byte <= '~' && byte != '$')
            kvg_buffer_put_byte(out, byte);
        else if (out->size > 0 && out->data[out->size - 1] != '*')
            kvg_buffer_put_byte(out, '*');
    }
    kvg_buffer_printf(out, "%s\"", text.size > LONGEST_BYTES ? "*" : "");
}

static bool refuse(const kvg_plan *plan, const kvg_layout *layout, size_t others, kvg_arena *arena,
                   kvg_error *err)
{
    const kvg_known_store *home = layout->home;
    const kvg_route *route = kvg_route_find(plan->routes, plan->route_count, layout->info.name);
    const kvg_planned_store *namesake = NULL;
    for (size_t i = 0; i < plan->store_count; i++) {
        if (strcmp(plan->stores[i].name, home->identity.name) == 0)
            namesake = &plan->stores[i];
    }
    const bool retyped = namesake != NULL && !is_planned_as(home, namesake);
    const bool rerouted = route == NULL || &plan->stores[route->store] != namesake;

    kvg_buffer text = kvg_buffer_in(arena);
    put_quoted(&text, layout->info.name);
    kvg_buffer_printf(&text, " lives in the %s store '%s', but ", home->type_name,
                      home->identity.name);
    if (retyped)
        kvg_buffer_printf(&text, "that store now has the type %s", namesake->type->name);
    else if (route == NULL)
        kvg_buffer_printf(&text, "no route matches it");
    else
        kvg_buffer_printf(&text, "this route sends it to '%s'", plan->stores[route->store].name);
    if (others > 0)
        kvg_buffer_printf(&text, " (and %zu more collections disagree)", others);
    kvg_buffer_printf(&text, ". That would hide its data. Write this instead:\n");
    if (namesake == NULL || retyped)
        kvg_buffer_printf(&text, "stores:\n  %s: { type: %s }\n", home->identity.name,
                          home->type_name);
    if (rerouted) {
        kvg_buffer_printf(&text, "routes:   # before the others\n  - { match: ");
        put_quoted(&text, layout->info.name);
        kvg_buffer_printf(&text, ", store: %s }\n", home->identity.name);
    }
    kvg_buffer_printf(&text, "To give the data up instead, see `kvgate forget`.");
    if (text.failed)
        return kvg_fail_memory(err);
    const kvg_setting *at = retyped ? namesake->written : route != NULL ? route->written : NULL;
    return at != NULL ? kvg_setting_fail(at, err, "%s", text.data)
                      : kvg_fail(err, KVG_INVALID, "%s", text.data);
}

static bool judge(kvg_engine *engine, void *argument, kvg_arena *arena, kvg_error *err)
{
    const kvg_plan *plan = argument;
    const kvg_layout *first = NULL;
    size_t misplaced = 0;
    kvg_tree_cursor cursor = {0};
    for (const kvg_layout *layout; (layout = kvg_catalog_next(engine, &cursor)) != NULL;) {
        if (layout->home == &engine->home)
            continue;
        const kvg_route *route = kvg_route_find(plan->routes, plan->route_count, layout->info.name);
        if ((route == NULL || !is_planned_as(layout->home, &plan->stores[route->store])) &&
            misplaced++ == 0)
            first = layout;
    }
    return first == NULL || refuse(plan, first, misplaced - 1, arena, err);
}

bool kvg_engine_check(kvg_engine *engine, const kvg_plan *plan, kvg_error *err)
{
    return kvg_engine_run_job(engine, judge, (void *)plan, err);
}

/* ---- Taking it on ---- */

static kvg_known_store *register_store(kvg_engine *engine, const kvg_planned_store *planned,
                                       kvg_arena *arena, kvg_error *err)
{
    kvg_known_store fresh = {.identity.name = planned->name, .type_name = planned->type->name};
    for (kvg_known_store *known = &engine->home; known != NULL; known = known->next) {
        if (known != &engine->home && is_planned_as(known, planned))
            return known;
        fresh.identity.number = KVG_MAX(fresh.identity.number, known->identity.number + 1);
    }
    arc4random_buf(fresh.identity.uuid, sizeof fresh.identity.uuid);
    kvg_catalog_batch batch = {.arena = arena};
    kvg_batch_add_store(&batch, &fresh);
    uint64_t version;
    pthread_mutex_lock(&engine->commit_lock);
    const bool saved = kvg_batch_commit(engine, &batch, &version, err);
    pthread_mutex_unlock(&engine->commit_lock);
    return saved ? kvg_known_store_add(engine, &fresh.identity, kvg_text(planned->name),
                                       kvg_text(planned->type->name), err)
                 : NULL;
}

static bool build_routing(kvg_engine *engine, const kvg_plan *plan, kvg_routing *routing,
                          kvg_arena *arena, kvg_error *err)
{
    routing->routes = KVG_NEW(&routing->arena, kvg_route, plan->route_count, err);
    routing->stores = KVG_NEW(&routing->arena, kvg_known_store *, plan->store_count, err);
    if (routing->routes == NULL || routing->stores == NULL)
        return false;
    for (; routing->route_count < plan->route_count; routing->route_count++) {
        kvg_route *route = &routing->routes[routing->route_count];
        *route = plan->routes[routing->route_count];
        route->written = NULL;
        if ((route->match = kvg_arena_printf(&routing->arena, err, "%s", route->match)) == NULL)
            return false;
    }
    for (size_t i = 0; i < plan->store_count; i++) {
        const kvg_planned_store *planned = &plan->stores[i];
        kvg_known_store *known = routing->stores[i] = register_store(engine, planned, arena, err);
        if (known == NULL)
            return false;
        if (known->store == NULL &&
            !planned->type->open(
                &(kvg_store_env){planned->name, known->identity.number, engine->options.home, NULL},
                planned->settings, &known->store, err))
            return kvg_fail(err, err->code, "cannot open the store '%s': %s", planned->name,
                            err->message);
    }
    return true;
}

static int by_value(const void *a, const void *b)
{
    return (*(const uint64_t *)a > *(const uint64_t *)b) -
           (*(const uint64_t *)a < *(const uint64_t *)b);
}

/* Gives each collection its table, and drops the tables that a crash or `forget` left ownerless. */
static bool open_tables(kvg_engine *engine, kvg_arena *arena, kvg_error *err)
{
    uint64_t *owned = KVG_NEW(arena, uint64_t, engine->aliases.count + 1, err);
    if (owned == NULL)
        return false;
    size_t owned_count = 0;
    owned[owned_count++] = engine->catalog->id;
    kvg_tree_cursor cursor = {0};
    for (kvg_layout *layout; (layout = kvg_catalog_next(engine, &cursor)) != NULL;) {
        kvg_store *store = layout->home->store;
        if (!store->calls->open_table(store, layout->table_id, &layout->table, err))
            return false;
        owned[owned_count++] = layout->table_id;
    }
    qsort(owned, owned_count, sizeof *owned, by_value);

    kvg_store *home = engine->options.home;
    kvg_table **tables;
    size_t count;
    if (!home->calls->list_tables(home, arena, &tables, &count, err))
        return false;
    for (size_t i = 0; i < count; i++) {
        engine->last_id = KVG_MAX(engine->last_id, tables[i]->id);
        if (bsearch(&tables[i]->id, owned, owned_count, sizeof *owned, by_value) == NULL)
            tables[i]->store->calls->drop_table(tables[i]);
    }
    return true;
}

static void take_on(kvg_engine *engine, const kvg_plan *plan, kvg_routing *routing)
{
    for (size_t i = 0; i < plan->store_count; i++)
        routing->stores[i]->store->calls->reconfigure(routing->stores[i]->store,
                                                      plan->stores[i].settings);
    kvg_tree_cursor cursor = {0};
    for (const kvg_layout *layout; (layout = kvg_catalog_next(engine, &cursor)) != NULL;) {
        const kvg_route *route = kvg_routing_find(routing, layout->info.name);
        layout->info.collection->ttl_us = route == NULL ? 0 : route->ttl_us;
    }
    pthread_mutex_lock(&engine->commit_lock);
    kvg_reclaimer_retire(&engine->reclaimer, atomic_exchange(&engine->routing, routing),
                         kvg_routing_free);
    pthread_mutex_unlock(&engine->commit_lock);
}

static bool configure(kvg_engine *engine, void *argument, kvg_arena *arena, kvg_error *err)
{
    const kvg_plan *plan = argument;
    const bool first = engine->routing == NULL;
    kvg_user_table *users = NULL;
    kvg_routing *routing = calloc(1, sizeof *routing);
    if (!(routing != NULL || kvg_fail_memory(err)) || !judge(engine, argument, arena, err) ||
        !build_routing(engine, plan, routing, arena, err) ||
        !kvg_users_build(engine, plan, &users, err) ||
        (first && !open_tables(engine, arena, err))) {
        kvg_users_free(users);
        kvg_routing_free(routing);
        return false;
    }
    take_on(engine, plan, routing);
    kvg_users_publish(engine, users);
    return !first || kvg_engine_start_background(engine, err);
}

bool kvg_engine_configure(kvg_engine *engine, const kvg_plan *plan, kvg_error *err)
{
    return kvg_engine_run_job(engine, configure, (void *)plan, err);
}

/* ---- Forgetting ---- */

typedef struct {
    const char *pattern;
    bool dry_run;
    void (*report)(kvg_bytes name);
    size_t count;
} forgetting;

static bool forget(kvg_engine *engine, void *argument, kvg_arena *arena, kvg_error *err)
{
    forgetting *job = argument;
    kvg_collection **matched = NULL;
    kvg_tree_cursor cursor = {0};
    for (const kvg_layout *layout; (layout = kvg_catalog_next(engine, &cursor)) != NULL;) {
        if (layout->home == &engine->home ||
            !kvg_pattern_matches(kvg_text(job->pattern), layout->info.name))
            continue;
        if ((matched = kvg_arena_extend(arena, matched, job->count, sizeof *matched, err)) == NULL)
            return false;
        matched[job->count++] = layout->info.collection;
        job->report(layout->info.name);
    }
    kvg_hold synced_at_close = {0};
    kvg_session session = kvg_own_session(engine, &synced_at_close);
    for (size_t i = 0; matched != NULL && !job->dry_run && i < job->count; i++) {
        if (!kvg_catalog_remove(&session, matched[i], arena, err))
            return false;
    }
    return true;
}

bool kvg_engine_forget(kvg_engine *engine, const char *pattern, bool dry_run,
                       void (*report)(kvg_bytes name), size_t *forgotten, kvg_error *err)
{
    forgetting job = {pattern, dry_run, report, 0};
    const bool ok = kvg_engine_run_job(engine, forget, &job, err);
    *forgotten = job.count;
    return ok;
}
