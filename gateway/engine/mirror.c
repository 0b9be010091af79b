/* Carries catalog changes to a remote store, and those of other gateways back. See remote.h. */
#include <inttypes.h>
#include <stdlib.h>

#include "gateway/base/log.h"
#include "gateway/base/msgpack.h"
#include "gateway/engine/catalog_store.h"
#include "gateway/engine/remote.h"
#include "gateway/ir/key.h"

enum { STAMP_INDEX = KVG_FIRST_INDEX, PAGE_ROWS = 256, PAGE_BYTES = 1024 * 1024 };

/* ---- Pushing ---- */

static bool push(kvg_remote *remote, const kvg_buffer *key, const kvg_buffer *value,
                 kvg_arena *arena, kvg_error *err)
{
    kvg_engine *engine = remote->engine;
    kvg_store *store = remote->known->store;
    kvg_head next = remote->head;
    const uint64_t version = engine->last_version;
    next.stamp = KVG_MAX(next.stamp + 1, version);
    uint8_t stamp[sizeof next.stamp];
    kvg_store_be64(stamp, next.stamp);
    const kvg_term term = {STAMP_INDEX, false, kvg_bytes_of(stamp, sizeof stamp)};
    kvg_write change = {.expected_version = KVG_ANY_VERSION, .terms = &term, .term_count = 1};
    if (!kvg_buffer_finish(key, &change.key, err) ||
        !kvg_buffer_finish(value, &change.record.value, err))
        return false;

    kvg_fiber_mutex_unlock(&engine->catalog_mutex);
    bool ok = kvg_remote_write_head(remote, next, &change, arena, err);
    if (ok && remote->shared && !store->calls->fence(store, next.stamp, err))
        ok = kvg_fail(err, KVG_OUTCOME_UNKNOWN, "the change is saved, but not yet in force: %s",
                      err->message);
    kvg_fiber_mutex_lock(&engine->catalog_mutex);
    return ok;
}

static kvg_bytes definition_of(const kvg_compiled *compiled)
{
    return compiled == NULL ? (kvg_bytes){0} : compiled->schema->definition;
}

bool kvg_mirror_push_layout(kvg_remote *remote, const kvg_layout *layout, kvg_bytes name,
                            bool dropped, kvg_arena *arena, kvg_error *err)
{
    if (remote == NULL)
        return true;
    kvg_buffer key = kvg_buffer_in(arena), value = kvg_buffer_in(arena);
    kvg_buffer_put_byte(&key, KVG_CATALOG_COLLECTION);
    kvg_key_put_uint(&key, layout->info.id);
    if (!dropped) {
        kvg_mp_put_array(&value, 6);
        kvg_mp_put_bin(&value, name);
        kvg_mp_put_uint(&value, layout->info.number);
        kvg_mp_put_bin(&value, definition_of(layout->compiled));
        kvg_mp_put_uint(&value, layout->table_id);
        kvg_mp_put_bool(&value, layout->untidy);
    }
    if (!dropped && layout->is_building)
        kvg_mp_put_bin(&value, definition_of(layout->building));
    else
        kvg_mp_put_nil(&value);
    return push(remote, &key, &value, arena, err);
}

bool kvg_mirror_push_user(kvg_remote *remote, const kvg_model *model, kvg_bytes name,
                          const kvg_buffer *value, kvg_arena *arena, kvg_error *err)
{
    if (remote == NULL)
        return true;
    kvg_buffer key = kvg_buffer_in(arena), nil = kvg_buffer_in(arena);
    kvg_buffer_printf(&key, "%c%s%c", KVG_CATALOG_USER, model->name, 0);
    kvg_buffer_put(&key, name);
    kvg_mp_put_nil(&nil);
    return push(remote, &key, value != NULL ? value : &nil, arena, err);
}

/* ---- Pulling ---- */

typedef struct {
    uint64_t id;
    kvg_collection *collection;
} mirrored;

typedef struct {
    kvg_remote *remote;
    kvg_session session;
    kvg_arena *arena; /* For one page. */
    kvg_buffer ours;  /* Of `mirrored`, by id, once `ours_listed`. */
    bool ours_listed;
    kvg_buffer tables; /* Of the ids that the store's catalog has. */
} puller;

static bool is_nil(kvg_bytes value)
{
    kvg_mp_item item;
    return kvg_mp_next(&value, &item) && item.type == KVG_MP_NIL;
}

/* Most changes keep the name. For the others the collections are listed, once a pull. */
static kvg_collection *find_by_id(puller *self, uint64_t id, kvg_bytes name)
{
    kvg_engine *engine = self->remote->engine;
    const kvg_layout *layout = kvg_catalog_look_up(engine, name);
    if (layout != NULL && layout->info.id == id && layout->home == self->remote->known)
        return layout->info.collection;
    kvg_tree_cursor cursor = {0};
    while (!self->ours_listed && (layout = kvg_catalog_next(engine, &cursor)) != NULL) {
        if (layout->home == self->remote->known)
            kvg_buffer_put(&self->ours,
                           kvg_bytes_of(&(mirrored){layout->info.id, layout->info.collection},
                                        sizeof(mirrored)));
    }
    const size_t count = self->ours.size / sizeof(mirrored);
    if (!self->ours_listed && count > 0)
        qsort(self->ours.data, count, sizeof(mirrored), kvg_by_uint64);
    self->ours_listed = true;
    const mirrored *found =
        count == 0 ? NULL : bsearch(&id, self->ours.data, count, sizeof *found, kvg_by_uint64);
    return found == NULL || found->collection->dropped ? NULL : found->collection;
}

/* Changes arrive as they stand now, not step by step, so a name may still be on a collection that
 * has since given it up. That one's own change is yet to come. */
static bool vacate(puller *self, const kvg_layout *holder, const kvg_definition *wanted,
                   kvg_error *err)
{
    if (wanted->number != 0 && holder->info.number == wanted->number)
        return kvg_layout_remove(&self->session, holder->info.collection, self->arena, err);
    const char *aside =
        kvg_arena_printf(self->arena, err, "%s/renamed %" PRIu64,
                         holder->model ? holder->model->model->name : "system", holder->info.id);
    return aside != NULL &&
           kvg_layout_replace(&self->session, holder, kvg_text(aside), self->arena, err);
}

/* Whether this gateway's routes and other collections leave room for it. */
static bool make_room(puller *self, const kvg_collection *collection, const kvg_definition *wanted,
                      bool *fits, kvg_error *err)
{
    kvg_engine *engine = self->remote->engine;
    kvg_known_store *home = NULL;
    kvg_model_state *model;
    *fits = kvg_catalog_model_of(engine, wanted->name, &model, err) &&
            kvg_catalog_place(engine, wanted->name, &home, err) && home == self->remote->known;
    for (int by_number = 0; *fits && by_number <= (model != NULL && wanted->number != 0);
         by_number++) {
        const kvg_layout *holder = by_number
                                       ? kvg_catalog_look_up_number(engine, model, wanted->number)
                                       : kvg_catalog_look_up(engine, wanted->name);
        if (holder == NULL || holder->info.collection == collection)
            continue;
        *fits = holder->home == home;
        if (*fits && !vacate(self, holder, wanted, err))
            return false;
    }
    return true;
}

static bool recompile(const kvg_layout *layout, kvg_compiled *const had[2], kvg_bytes definition,
                      kvg_compiled **out, kvg_error *err)
{
    for (size_t i = 0; i < 2; i++) {
        if (had[i] != NULL && kvg_bytes_equal(definition_of(had[i]), definition)) {
            (*out = had[i])->users++;
            return true;
        }
    }
    return kvg_compile(layout->model, definition, out, err);
}

static bool update(puller *self, kvg_collection *collection, const kvg_definition *wanted,
                   const kvg_layout *stored, kvg_bytes building, kvg_error *err)
{
    const kvg_layout *old = collection->layout;
    kvg_layout next = *old;
    kvg_compiled *const had[] = {old->compiled, old->building};
    kvg_store *store = old->home->store;
    next.table_id = stored->table_id;
    next.untidy = stored->untidy;
    /* A build ends with its gateway, and an exclusive store has had no other running. */
    next.is_building = stored->is_building && (self->remote->shared || collection->being_redefined);
    next.compiled = next.building = NULL;
    bool ok = recompile(old, had, wanted->definition, &next.compiled, err) &&
              (!next.is_building || recompile(old, had, building, &next.building, err)) &&
              store->calls->open_table(store, next.table_id, &next.table, err);
    if (ok && (next.table != old->table || next.compiled != old->compiled ||
               next.building != old->building || next.is_building != old->is_building ||
               next.untidy != old->untidy || !kvg_bytes_equal(wanted->name, old->info.name)))
        ok = kvg_layout_replace(&self->session, &next, wanted->name, self->arena, err);
    kvg_compiled_release(next.compiled);
    kvg_compiled_release(next.building);
    return ok;
}

static bool pull_collection(puller *self, kvg_bytes key, kvg_bytes value, kvg_error *err)
{
    kvg_known_store *known = self->remote->known;
    kvg_layout stored = {.home = known};
    kvg_definition wanted = {0};
    kvg_bytes building = {0};
    uint64_t number = 0;
    uint32_t count;
    const bool dropped = is_nil(value);
    if (!kvg_key_read_uint(&key, &stored.info.id) ||
        (!dropped &&
         (!kvg_mp_read_array(&value, &count) || !kvg_mp_read_bin(&value, &wanted.name) ||
          !kvg_mp_read_uint(&value, &number) || !kvg_mp_read_bin(&value, &wanted.definition) ||
          !kvg_mp_read_uint(&value, &stored.table_id) ||
          !kvg_mp_read_bool(&value, &stored.untidy))))
        return kvg_fail_catalog("a collection", err);
    wanted.number = (uint32_t)number;
    stored.is_building = !dropped && kvg_mp_read_bin(&value, &building);
    kvg_collection *collection = find_by_id(self, stored.info.id, wanted.name);
    if (self->ours.failed)
        return kvg_fail_memory(err);
    if (dropped)
        return collection == NULL ||
               kvg_layout_remove(&self->session, collection, self->arena, err);

    kvg_buffer_put(&self->tables, kvg_bytes_of(&stored.table_id, sizeof stored.table_id));
    bool fits = collection != NULL && kvg_bytes_equal(collection->layout->info.name, wanted.name);
    if (!fits && !make_room(self, collection, &wanted, &fits, err))
        return false;
    if (!fits && collection == NULL) {
        kvg_log(KVG_LOG_WARNING,
                "the store '%s' holds %.*s, which this gateway's routes or collections leave no "
                "place for; it is not served here, and is left as it is",
                known->identity.name, KVG_PRINT(wanted.name));
        return true;
    }
    if (!fits)
        wanted.name = collection->layout->info.name;
    if (collection == NULL) {
        const kvg_collection_info *added;
        if (!known->store->calls->open_table(known->store, stored.table_id, &stored.table, err) ||
            !kvg_layout_add(&self->session, &wanted, &stored, self->arena, &added, err))
            return false;
        collection = added->collection;
    }
    return update(self, collection, &wanted, &stored, building, err);
}

static bool pull_user(puller *self, kvg_bytes key, kvg_bytes value, kvg_error *err)
{
    kvg_engine *engine = self->remote->engine;
    for (size_t i = 0; i < engine->options.model_count; i++) {
        const kvg_model *model = engine->models[i].model;
        const kvg_bytes prefix = kvg_bytes_of(model->name, strlen(model->name) + 1);
        if (kvg_bytes_start_with(key, prefix) &&
            kvg_catalog_home_of(engine, model) == self->remote->known)
            return kvg_users_adopt(engine, model, kvg_bytes_after(key, prefix.size),
                                   is_nil(value) ? NULL : &value, self->arena, err);
    }
    return true;
}

static bool pull_page(puller *self, const kvg_page *page, kvg_error *err)
{
    kvg_remote *remote = self->remote;
    kvg_store *store = remote->known->store;
    const uint64_t last_stamp = kvg_load_be64(page->rows[page->count - 1].position.data);
    /* Nobody may still be working by the old state once this gateway works by the new. */
    if (remote->shared && last_stamp > remote->head.stamp &&
        !store->calls->fence(store, last_stamp, err))
        return false;
    bool ok = true;
    kvg_fiber_mutex_lock(&remote->engine->catalog_mutex);
    for (const kvg_row *row = page->rows; ok && row < page->rows + page->count; row++) {
        const kvg_bytes rest = kvg_bytes_after(row->key, KVG_MIN(row->key.size, 1U));
        if (row->key.size > 0 && row->key.data[0] == KVG_CATALOG_COLLECTION)
            ok = pull_collection(self, rest, row->record.value, err);
        else if (row->key.size > 0 && row->key.data[0] == KVG_CATALOG_USER)
            ok = pull_user(self, rest, row->record.value, err);
    }
    kvg_fiber_mutex_unlock(&remote->engine->catalog_mutex);
    remote->engine->pulled_pages++;
    if (ok)
        remote->mirrored_stamp = last_stamp;
    return ok;
}

static bool pull_changes(puller *self, kvg_error *err)
{
    kvg_remote *remote = self->remote;
    for (kvg_page page = {.more = true}; page.more; kvg_arena_reset(self->arena)) {
        uint8_t from[sizeof(uint64_t)];
        kvg_store_be64(from, remote->mirrored_stamp + 1);
        const kvg_page_request request = {STAMP_INDEX,
                                          {kvg_bytes_of(from, sizeof from), .endless = true},
                                          false,
                                          true,
                                          PAGE_ROWS,
                                          PAGE_BYTES,
                                          0};
        if (!remote->known->store->calls->scan(remote->catalog, &request, self->arena, &page,
                                               err) ||
            (page.count > 0 && !pull_page(self, &page, err)))
            return false;
    }
    remote->mirrored_stamp = KVG_MAX(remote->mirrored_stamp, remote->head.stamp);
    return true;
}

/* Our own collections' tables are the reclaimer's to drop, if the pull ends them. */
static void note_our_tables(puller *self)
{
    kvg_engine *engine = self->remote->engine;
    kvg_buffer_put(&self->tables, kvg_bytes_of(&self->remote->catalog->id, sizeof(uint64_t)));
    kvg_fiber_mutex_lock(&engine->catalog_mutex);
    kvg_tree_cursor cursor = {0};
    for (const kvg_layout *layout; (layout = kvg_catalog_next(engine, &cursor)) != NULL;) {
        if (layout->home == self->remote->known)
            kvg_buffer_put(&self->tables, kvg_bytes_of(&layout->table_id, sizeof(uint64_t)));
    }
    kvg_fiber_mutex_unlock(&engine->catalog_mutex);
}

/* A table gets records only after the catalog has it. So among those that were listed before the
 * catalog was read, one that it lacks was left behind by a crash. */
static bool pull_and_drop_orphans(puller *self, kvg_arena *arena, kvg_error *err)
{
    kvg_store *store = self->remote->known->store;
    kvg_table **tables;
    size_t count;
    if (!store->calls->list_tables(store, arena, &tables, &count, err))
        return false;
    note_our_tables(self);
    self->remote->has_pulled = true;
    if (!pull_changes(self, err))
        return false;
    if (!self->tables.failed)
        kvg_drop_orphans(tables, count, (uint64_t *)self->tables.data,
                         self->tables.size / sizeof(uint64_t));
    return true;
}

bool kvg_mirror_pull(kvg_remote *remote, kvg_error *err)
{
    kvg_arena pages = {0}, lists = {0};
    kvg_hold the_store_has_it = {0};
    puller self = {remote, kvg_own_session(remote->engine, &the_store_has_it), &pages,
                   .ours = kvg_buffer_in(&lists), .tables = kvg_buffer_in(&lists)};
    kvg_session_enter(&self.session);
    const bool ok =
        remote->has_pulled ? pull_changes(&self, err) : pull_and_drop_orphans(&self, &lists, err);
    kvg_session_leave(&self.session);
    kvg_arena_free(&pages);
    kvg_arena_free(&lists);
    return ok;
}
