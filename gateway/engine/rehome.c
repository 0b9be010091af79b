/* Moving the copy of an upstream's collections into a migration's target, and out again. They keep
 * their ids, so grants on them hold throughout. */
#include "gateway/engine/desk.h"
#include "gateway/engine/remote.h"

enum { LOOKS_A_CALL = 4096, MOVES_A_CALL = 64 };

typedef struct {
    kvg_catalog_step base;
    kvg_session *session;
    const kvg_layout *before;
    kvg_layout after;
} moving;

static bool copy_record(void *context, const kvg_row *row, kvg_arena *arena, kvg_error *err)
{
    const moving *self = context;
    const kvg_write write = {KVG_WRITE_PUT, self->after.table, row->key, KVG_ANY_VERSION,
                             .record = row->record};
    return kvg_twin_commit(self->session, self->after.home, &write, 1, arena, err);
}

/* Tells a remote store of a table of its own, and of no earlier one. */
static bool list_in_store(kvg_layout layout, bool dropped, kvg_arena *arena, kvg_error *err)
{
    layout.info.collection = NULL;
    return kvg_mirror_push_layout(layout.home->remote, &layout, layout.info.name, dropped, arena,
                                  err);
}

static bool move(kvg_session *session, kvg_catalog_step *step, kvg_arena *arena, kvg_error *err)
{
    const moving *self = (moving *)step;
    const kvg_layout before = *self->before;
    kvg_collection *collection = before.info.collection;
    if (collection->layout != self->before || collection->dropped)
        return kvg_fail_redefined(&before, err);
    if (!list_in_store(self->after, false, arena, err) ||
        !list_in_store(before, true, arena, err) ||
        !kvg_layout_replace(session, &self->after, before.info.name, arena, err))
        return false;
    if (self->after.home->remote != NULL)
        collection->found_in_reading = self->after.home->remote->readings;
    pthread_mutex_lock(&session->engine->commit_lock);
    kvg_reclaimer_retire(&session->engine->reclaimer, before.table, kvg_table_drop);
    pthread_mutex_unlock(&session->engine->commit_lock);
    return true;
}

static bool rehome(kvg_session *session, const kvg_layout *layout, kvg_known_store *home,
                   kvg_arena *arena, kvg_error *err)
{
    kvg_engine *engine = session->engine;
    moving self = {{move, .store = layout->home->remote != NULL ? layout->home : home},
                   session,
                   layout,
                   *layout};
    self.after.home = home;
    self.after.untidy = false;
    kvg_catalog_batch batch = {.arena = arena};
    kvg_fiber_mutex_lock(&engine->catalog_mutex);
    bool ok = kvg_catalog_take_table_id(engine, home, &self.after.table_id, err);
    kvg_batch_add_number(&batch, KVG_CATALOG_LAST_ID, (kvg_bytes){0}, engine->last_id);
    ok = ok && kvg_batch_commit_alone(engine, &batch, &(uint64_t){0}, err);
    kvg_fiber_mutex_unlock(&engine->catalog_mutex);
    return ok &&
           home->store->calls->open_table(home->store, self.after.table_id, &self.after.table,
                                          err) &&
           (layout->model != NULL ||
            kvg_table_visit(layout->table, (kvg_bytes){0}, copy_record, &self, err)) &&
           kvg_catalog_change(session, &self.base, arena, err);
}

/* Where a collection belongs that is no part of a copy. */
static kvg_known_store *outside_home(kvg_engine *engine, const kvg_migration *migration,
                                     const kvg_layout *layout)
{
    return layout->model != NULL ? migration->source : &engine->home;
}

static bool must_move(kvg_engine *engine, const kvg_migration *migration, bool back,
                      const kvg_layout *layout)
{
    const kvg_routing *routing = engine->routing;
    const kvg_route *route =
        kvg_route_governing(routing->routes, routing->route_count, layout->info.name);
    if (route == NULL || routing->stores[route->store] != migration->source)
        return false;
    const kvg_migration *owner = kvg_migration_with_copy(engine, migration->source, route->match);
    if (back)
        return layout->home == migration->target && (owner == NULL || owner == migration);
    const bool belongs = layout->model != NULL || migration->target->remote != NULL;
    return owner == migration && layout->home == outside_home(engine, migration, layout) && belongs;
}

bool kvg_migration_rehome(kvg_session *session, const kvg_migration *migration, bool back,
                          kvg_buffer *after, kvg_arena *arena, kvg_error *err)
{
    kvg_engine *engine = session->engine;
    const kvg_layout *due[MOVES_A_CALL], *layout = NULL;
    size_t count = 0;
    kvg_fiber_mutex_lock(&engine->catalog_mutex);
    kvg_tree_cursor cursor = after->size > 0
                                 ? kvg_tree_seek(&engine->aliases, kvg_buffer_bytes(after))
                                 : (kvg_tree_cursor){0};
    for (int looks = 0; looks < LOOKS_A_CALL && count < MOVES_A_CALL &&
                        (layout = kvg_catalog_next(engine, &cursor)) != NULL;
         looks++) {
        if (must_move(engine, migration, back, layout))
            due[count++] = layout;
    }
    kvg_fiber_mutex_unlock(&engine->catalog_mutex);
    for (size_t i = 0; i < count; i++) {
        kvg_known_store *home = back ? outside_home(engine, migration, due[i]) : migration->target;
        if (must_move(engine, migration, back, due[i]) &&
            !rehome(session, due[i], home, arena, err))
            return false;
    }
    kvg_buffer_free(after);
    if (layout != NULL)
        kvg_buffer_put(after, layout->info.name);
    return !after->failed || kvg_fail_memory(err);
}
