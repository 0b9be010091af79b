/* Migrations and twins as records of the catalog. twin.h has the formats. */
#include <stdlib.h>

#include "gateway/base/msgpack.h"
#include "gateway/engine/twin.h"
#include "gateway/ir/key.h"

/* ---- Writing ---- */

static void add_by_pair(kvg_catalog_batch *batch, uint8_t kind, uint64_t first, uint64_t second,
                        const kvg_buffer *value)
{
    uint8_t name[2 * KVG_KEY_INTEGER_BYTES];
    size_t size = kvg_key_encode_uint(name, first);
    size += kvg_key_encode_uint(name + size, second);
    kvg_batch_add(batch, kind, kvg_bytes_of(name, size), value);
}

void kvg_batch_add_migration(kvg_catalog_batch *batch, const kvg_migration *migration,
                             kvg_phase phase, bool detached, bool is_over)
{
    kvg_buffer value = kvg_buffer_in(batch->arena);
    kvg_mp_put_array(&value, 6);
    kvg_mp_put_str(&value, kvg_text(migration->match));
    kvg_mp_put_uint(&value, migration->source->identity.number);
    kvg_mp_put_uint(&value, migration->target->identity.number);
    kvg_mp_put_uint(&value, phase);
    kvg_mp_put_bool(&value, detached);
    kvg_mp_put_bool(&value, is_over);
    kvg_batch_add_by_number(batch, KVG_CATALOG_MIGRATION, migration->id, &value);
}

void kvg_batch_add_migrator(kvg_catalog_batch *batch, uint64_t id, uint64_t swaps)
{
    kvg_buffer value = kvg_buffer_in(batch->arena);
    kvg_mp_put_array(&value, 2);
    kvg_mp_put_uint(&value, id);
    kvg_mp_put_uint(&value, swaps);
    kvg_batch_add(batch, KVG_CATALOG_MIGRATOR, (kvg_bytes){0}, &value);
}

void kvg_batch_add_twin(kvg_catalog_batch *batch, const kvg_twin *like, bool removed)
{
    kvg_buffer value = kvg_buffer_in(batch->arena);
    kvg_mp_put_array(&value, 5);
    kvg_mp_put_uint(&value, like->store->identity.number);
    kvg_mp_put_uint(&value, like->is_remote);
    kvg_mp_put_uint(&value, like->table_id);
    kvg_mp_put_uint(&value, like->stage);
    kvg_mp_put_uint(&value, like->layout_version);
    add_by_pair(batch, KVG_CATALOG_TWIN, like->migration->id, kvg_twin_collection_id(like),
                removed ? NULL : &value);
}

void kvg_batch_add_left_table(kvg_catalog_batch *batch, kvg_left_table table, bool removed)
{
    kvg_buffer value = kvg_buffer_in(batch->arena);
    kvg_mp_put_array(&value, 2);
    kvg_mp_put_uint(&value, table.collection_id);
    kvg_mp_put_uint(&value, table.is_remote);
    add_by_pair(batch, KVG_CATALOG_LEFT_TABLE, table.store_number, table.table_id,
                removed ? NULL : &value);
}

/* ---- Reading ---- */

static bool load_migrator(void *context, kvg_bytes key, const kvg_record *record, kvg_error *err)
{
    kvg_engine *engine = context;
    uint64_t fields[2];
    if (!kvg_mp_read_numbers(record->value, fields, KVG_COUNT(fields)))
        return kvg_fail_catalog("the gateway's id", err);
    engine->migrator_id = fields[0];
    engine->swaps = fields[1];
    engine->durable_swaps = fields[1];
    return true;
}

static bool load_migration(void *context, kvg_bytes key, const kvg_record *record, kvg_error *err)
{
    kvg_engine *engine = context;
    kvg_bytes value = record->value, match;
    uint64_t id, source, target, phase;
    uint32_t count;
    bool detached, is_over;
    if (!kvg_key_read_uint(&key, &id) || !kvg_mp_read_array(&value, &count) ||
        !kvg_mp_read_str(&value, &match) || !kvg_mp_read_uint(&value, &source) ||
        !kvg_mp_read_uint(&value, &target) || !kvg_mp_read_uint(&value, &phase) ||
        !kvg_mp_read_bool(&value, &detached) || !kvg_mp_read_bool(&value, &is_over))
        return kvg_fail_catalog("a migration", err);
    const kvg_migration like = {.id = id,
                                .source = kvg_known_store_numbered(engine, (uint32_t)source),
                                .target = kvg_known_store_numbered(engine, (uint32_t)target),
                                .phase = (kvg_phase)phase,
                                .detached = detached,
                                .is_over = is_over,
                                .has_claimed_target = phase != KVG_PHASE_COPYING};
    if (like.source == NULL || like.target == NULL || phase > KVG_PHASE_DONE)
        return kvg_fail_catalog("a migration's stores or phase", err);
    pthread_mutex_lock(&engine->commit_lock);
    const bool ok = kvg_migration_add(engine, &like, match, err) != NULL;
    pthread_mutex_unlock(&engine->commit_lock);
    return ok;
}

typedef struct {
    uint64_t id;
    kvg_collection *collection;
} identified;

typedef struct {
    kvg_engine *engine;
    kvg_buffer collections; /* Of `identified`, in order. */
} twin_loader;

static bool load_twin(void *context, kvg_bytes key, const kvg_record *record, kvg_error *err)
{
    const twin_loader *self = context;
    kvg_engine *engine = self->engine;
    enum { STORE, IS_REMOTE, TABLE, STAGE, LAYOUT_VERSION, FIELDS };
    uint64_t migration_id, collection_id, fields[FIELDS];
    if (!kvg_key_read_uint(&key, &migration_id) || !kvg_key_read_uint(&key, &collection_id) ||
        !kvg_mp_read_numbers(record->value, fields, FIELDS))
        return kvg_fail_catalog("a twin", err);
    kvg_migration *migration = engine->migrations;
    while (migration != NULL && migration->id != migration_id)
        migration = migration->next;
    kvg_known_store *store = kvg_known_store_numbered(engine, (uint32_t)fields[STORE]);
    if (migration == NULL || store == NULL || fields[STAGE] >= KVG_TWIN_STAGES)
        return kvg_fail_catalog("a twin's migration", err);
    const identified *found =
        !kvg_migration_is_live(migration) || self->collections.size == 0
            ? NULL
            : bsearch(&collection_id, self->collections.data,
                      self->collections.size / sizeof *found, sizeof *found, kvg_by_uint64);

    pthread_mutex_lock(&engine->commit_lock);
    kvg_twin *twin = kvg_twin_add(migration, collection_id, found ? found->collection : NULL, err);
    if (twin != NULL) {
        twin->store = store;
        twin->table_id = fields[TABLE];
        twin->is_remote = fields[IS_REMOTE];
        migration->has_claimed_target = true;
        twin->stage = (kvg_stage)fields[STAGE];
        twin->layout_version = fields[LAYOUT_VERSION] ? fields[LAYOUT_VERSION] : record->version;
    }
    pthread_mutex_unlock(&engine->commit_lock);
    return twin != NULL;
}

static bool load_twins(kvg_engine *engine, kvg_error *err)
{
    twin_loader self = {engine, {0}};
    kvg_tree_cursor cursor = {0};
    for (const kvg_layout *layout; (layout = kvg_catalog_next(engine, &cursor)) != NULL;) {
        const identified entry = {layout->info.id, layout->info.collection};
        kvg_buffer_put(&self.collections, kvg_bytes_of(&entry, sizeof entry));
    }
    if (self.collections.size > 0)
        qsort(self.collections.data, self.collections.size / sizeof(identified), sizeof(identified),
              kvg_by_uint64);
    const bool ok = (!self.collections.failed || kvg_fail_memory(err)) &&
                    kvg_catalog_visit(engine, KVG_CATALOG_TWIN, load_twin, &self, err);
    kvg_buffer_free(&self.collections);
    return ok;
}

bool kvg_migrations_load(kvg_engine *engine, kvg_error *err)
{
    pthread_mutex_lock(&engine->commit_lock);
    while (engine->migrations != NULL)
        kvg_migration_remove(engine, engine->migrations);
    pthread_mutex_unlock(&engine->commit_lock);
    return kvg_catalog_visit(engine, KVG_CATALOG_MIGRATOR, load_migrator, engine, err) &&
           kvg_catalog_visit(engine, KVG_CATALOG_MIGRATION, load_migration, engine, err) &&
           (engine->migrations == NULL || load_twins(engine, err));
}

static bool list_left_table(void *out, kvg_bytes key, const kvg_record *record, kvg_error *err)
{
    kvg_left_table table;
    uint64_t fields[2];
    if (!kvg_key_read_uint(&key, &table.store_number) ||
        !kvg_key_read_uint(&key, &table.table_id) ||
        !kvg_mp_read_numbers(record->value, fields, KVG_COUNT(fields)))
        return kvg_fail_catalog("a table that was left behind", err);
    table.collection_id = fields[0];
    table.is_remote = fields[1];
    kvg_buffer_put(out, kvg_bytes_of(&table, sizeof table));
    return !((kvg_buffer *)out)->failed || kvg_fail_memory(err);
}

bool kvg_left_tables_list(kvg_engine *engine, kvg_buffer *out, kvg_error *err)
{
    return kvg_catalog_visit(engine, KVG_CATALOG_LEFT_TABLE, list_left_table, out, err);
}

bool kvg_migrations_list_tables(kvg_engine *engine, kvg_buffer *out, kvg_error *err)
{
    for (const kvg_migration *at = engine->migrations; at != NULL; at = at->next) {
        kvg_tree_cursor cursor = kvg_twins_from(at, 0);
        /* A plan can lack the follower only if it calls the migration off, or that is done. */
        for (const kvg_twin *twin; (twin = kvg_twin_next(&cursor)) != NULL;) {
            if (twin->store->store != NULL || at->phase == KVG_PHASE_DONE)
                kvg_buffer_put(out, kvg_bytes_of(&twin->table_id, sizeof twin->table_id));
        }
    }
    kvg_buffer left = {0};
    const bool ok = kvg_left_tables_list(engine, &left, err);
    const kvg_left_table *tables = (const kvg_left_table *)left.data;
    for (size_t i = 0; i < left.size / sizeof *tables; i++)
        kvg_buffer_put(out, kvg_bytes_of(&tables[i].table_id, sizeof tables[i].table_id));
    kvg_buffer_free(&left);
    return ok && (!out->failed || kvg_fail_memory(err));
}
