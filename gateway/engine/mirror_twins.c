/* What a migration needs of a remote store's catalog. See twin.h and remote.h. */
#include "gateway/base/msgpack.h"
#include "gateway/engine/remote.h"
#include "gateway/engine/twin.h"
#include "gateway/ir/key.h"

/* ---- Other data in the target ---- */

typedef struct {
    kvg_engine *engine;
    const kvg_known_store *known;
    kvg_table *catalog;
    const kvg_route *routes;
    size_t route_count;
    const char *match;
} search;

static bool is_ours(const search *self, const kvg_mirror_entry *entry)
{
    kvg_engine *engine = self->engine;
    kvg_fiber_mutex_lock(&engine->catalog_mutex);
    const kvg_layout *namesake = kvg_catalog_look_up(engine, entry->name);
    const bool ours = (entry->moved_by != 0 && entry->moved_by == engine->migrator_id) ||
                      (namesake != NULL && namesake->home == self->known) ||
                      kvg_twin_find(engine, self->known, entry->id) != NULL;
    kvg_fiber_mutex_unlock(&engine->catalog_mutex);
    return ours;
}

static bool check_entry(void *context, const kvg_row *row, kvg_arena *arena, kvg_error *err)
{
    const search *self = context;
    kvg_mirror_entry entry;
    if (!kvg_mirror_read_entry(row->key, row->record.value, &entry, err))
        return false;
    const kvg_route *route =
        entry.is_dropped ? NULL : kvg_route_governing(self->routes, self->route_count, entry.name);
    if (route == NULL || strcmp(route->match, self->match) != 0 || is_ours(self, &entry))
        return true;
    /* It may have been a twin, which has been removed since the page was read. */
    kvg_record now;
    return self->catalog->store->calls->get(self->catalog, row->key, (kvg_get_request){0}, arena,
                                            &now, err) &&
           (now.version != row->record.version ||
            kvg_fail(err, KVG_INVALID,
                     "the target of \"%s\" already holds other data, in %.*s. Migrate to an empty "
                     "store, or to another prefix or schema on that server",
                     self->match, KVG_PRINT(entry.name)));
}

bool kvg_mirror_check_no_rival(kvg_engine *engine, const kvg_known_store *known, kvg_table *catalog,
                               const kvg_route *routes, size_t route_count, const char *match,
                               kvg_error *err)
{
    search self = {engine, known, catalog, routes, route_count, match};
    return kvg_table_visit(catalog, kvg_bytes_of(&(uint8_t){KVG_CATALOG_COLLECTION}, 1),
                           check_entry, &self, err);
}

/* ---- What is left in the source ---- */

typedef struct {
    kvg_remote *remote;
    kvg_mirror_entry *entries;
    kvg_arena *arena;
} entry_reading;

/* One that is missing reads as dropped. */
static bool get_entry(void *context, size_t position, kvg_error *err)
{
    const entry_reading *self = context;
    kvg_mirror_entry *entry = &self->entries[position];
    kvg_table *catalog = self->remote->catalog;
    kvg_buffer spelt = kvg_buffer_in(self->arena);
    kvg_buffer_put_byte(&spelt, KVG_CATALOG_COLLECTION);
    kvg_key_put_uint(&spelt, entry->id);
    *entry = (kvg_mirror_entry){.id = entry->id, .is_dropped = true};
    kvg_bytes key;
    kvg_record record;
    return kvg_buffer_finish(&spelt, &key, err) &&
           catalog->store->calls->get(catalog, key, (kvg_get_request){.with_value = true},
                                      self->arena, &record, err) &&
           (record.version == 0 || kvg_mirror_read_entry(key, record.value, entry, err));
}

/* Fills in the entries, which have their ids. */
static bool get_entries(kvg_remote *remote, kvg_mirror_entry *entries, size_t count,
                        kvg_arena *arena, kvg_error *err)
{
    kvg_fiber_mutex_unlock(&remote->engine->catalog_mutex);
    const bool ok =
        kvg_fiber_each(count, count, get_entry, &(entry_reading){remote, entries, arena}, err);
    kvg_fiber_mutex_lock(&remote->engine->catalog_mutex);
    return ok;
}

bool kvg_mirror_push_moved(kvg_remote *remote, kvg_mirror_entry *entries, size_t count,
                           kvg_arena *arena, kvg_error *err)
{
    if (!get_entries(remote, entries, count, arena, err))
        return false;
    size_t listed = 0;
    for (size_t i = 0; i < count; i++) {
        entries[i].moved_by = remote->engine->migrator_id;
        if (!entries[i].is_dropped)
            entries[listed++] = entries[i];
    }
    return kvg_mirror_push_entries(remote, entries, listed, arena, err);
}

bool kvg_mirror_push_erased(kvg_remote *remote, uint64_t id, uint64_t table_id, bool *may_drop,
                            kvg_arena *arena, kvg_error *err)
{
    kvg_mirror_entry entry = {.id = id};
    if (!get_entries(remote, &entry, 1, arena, err))
        return false;
    const bool is_listed = !entry.is_dropped && entry.table_id == table_id;
    *may_drop = !is_listed || entry.moved_by == remote->engine->migrator_id;
    entry.is_dropped = true;
    return kvg_mirror_push_entries(remote, &entry, is_listed && *may_drop, arena, err);
}

/* ---- Saved users ---- */

typedef struct {
    kvg_remote *remote;
    const kvg_model *model;
    bool withdraw;
    kvg_bytes prefix; /* Of the protocol's users in the store. */
} user_push;

static bool is_of_protocol(kvg_bytes user, const kvg_model *model)
{
    kvg_bytes protocol;
    uint32_t count;
    return kvg_mp_read_array(&user, &count) && kvg_mp_skip(&user, 1) &&
           kvg_mp_read_str(&user, &protocol) && kvg_bytes_equal(protocol, kvg_text(model->name));
}

static bool get_user(kvg_table *table, kvg_bytes prefix, kvg_bytes name, kvg_arena *arena,
                     kvg_bytes *out, kvg_error *err)
{
    kvg_buffer key = kvg_buffer_in(arena);
    kvg_buffer_put(&key, prefix);
    kvg_buffer_put(&key, name);
    kvg_record record = {0};
    const bool ok = kvg_buffer_finish(&key, out, err) &&
                    table->store->calls->get(table, *out, (kvg_get_request){.with_value = true},
                                             arena, &record, err);
    *out = record.version != 0 ? record.value : (kvg_bytes){0};
    return ok;
}

/* With `value` NULL, the user's end. */
static bool push_user(const user_push *self, kvg_bytes name, const kvg_bytes *value,
                      kvg_arena *arena, kvg_error *err)
{
    kvg_buffer copy = kvg_buffer_in(arena);
    if (value != NULL)
        kvg_buffer_put(&copy, *value);
    kvg_fiber_mutex_lock(&self->remote->engine->catalog_mutex);
    const bool ok =
        kvg_mirror_push_user(self->remote, self->model, name, value ? &copy : NULL, arena, err);
    kvg_fiber_mutex_unlock(&self->remote->engine->catalog_mutex);
    return ok && kvg_remote_keep_lease(self->remote, arena, err);
}

static bool remove_if_gone(void *context, const kvg_row *theirs, kvg_arena *arena, kvg_error *err)
{
    const user_push *self = context;
    const kvg_bytes name = kvg_bytes_after(theirs->key, self->prefix.size);
    kvg_bytes ours;
    return !is_of_protocol(theirs->record.value, self->model) ||
           (get_user(self->remote->engine->catalog, kvg_bytes_of(self->prefix.data, 1), name, arena,
                     &ours, err) &&
            ((!self->withdraw && is_of_protocol(ours, self->model)) ||
             push_user(self, name, NULL, arena, err)));
}

static bool push_if_changed(void *context, const kvg_row *ours, kvg_arena *arena, kvg_error *err)
{
    const user_push *self = context;
    const kvg_bytes name = kvg_bytes_after(ours->key, 1);
    kvg_bytes theirs;
    return !is_of_protocol(ours->record.value, self->model) ||
           (get_user(self->remote->catalog, self->prefix, name, arena, &theirs, err) &&
            (kvg_bytes_equal(theirs, ours->record.value) ||
             push_user(self, name, &ours->record.value, arena, err)));
}

bool kvg_mirror_push_users(kvg_remote *remote, const kvg_model *model, bool withdraw,
                           kvg_arena *arena, kvg_error *err)
{
    kvg_engine *engine = remote->engine;
    kvg_buffer prefix = kvg_buffer_in(arena);
    kvg_mirror_put_user_prefix(&prefix, model);
    user_push self = {remote, model, withdraw, {0}};
    kvg_fiber_mutex_unlock(&engine->catalog_mutex);
    const bool ok = kvg_buffer_finish(&prefix, &self.prefix, err) &&
                    kvg_table_visit(remote->catalog, self.prefix, remove_if_gone, &self, err) &&
                    (withdraw || kvg_table_visit(engine->catalog, kvg_bytes_of(self.prefix.data, 1),
                                                 push_if_changed, &self, err));
    kvg_fiber_mutex_lock(&engine->catalog_mutex);
    return ok;
}
