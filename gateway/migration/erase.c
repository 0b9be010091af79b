/* Erasing what finished migrations have left in their sources. Only an operator asks for this. */
#include <stdlib.h>

#include "gateway/engine/remote.h"
#include "gateway/migration/migrator_internal.h"

typedef struct {
    kvg_catalog_step base;
    kvg_left_table table;
    bool is_ours; /* No other gateway has taken it into use since. */
} unlisting;

static bool unlist(kvg_session *session, kvg_catalog_step *step, kvg_arena *arena, kvg_error *err)
{
    unlisting *self = (unlisting *)step;
    return kvg_mirror_push_erased(step->home->remote, self->table.collection_id,
                                  self->table.table_id, &self->is_ours, arena, err);
}

static int id_against_table(const void *id, const void *table)
{
    return kvg_by_uint64(id, &(*(kvg_table *const *)table)->id);
}

static int by_id(const void *a, const void *b)
{
    return id_against_table(&(*(kvg_table *const *)a)->id, b);
}

typedef struct {
    kvg_session session;
    kvg_known_store *store;
    kvg_table **tables; /* Of the store's domain, by id. */
    size_t table_count;
} eraser;

static bool erase_table(eraser *self, kvg_left_table left, kvg_arena *arena, kvg_error *err)
{
    kvg_engine *engine = self->session.engine;
    unlisting step = {{unlist, .store = self->store}, left, true};
    if (self->store->remote != NULL && !kvg_catalog_change(&self->session, &step.base, arena, err))
        return false;
    kvg_table **table = self->table_count == 0
                            ? NULL
                            : bsearch(&left.table_id, self->tables, self->table_count,
                                      sizeof *table, id_against_table);
    kvg_catalog_batch batch = {.arena = arena};
    kvg_batch_add_left_table(&batch, left, true);
    uint64_t version;
    pthread_mutex_lock(&engine->commit_lock);
    const bool ok = kvg_batch_commit(engine, &batch, &version, err);
    if (ok && table != NULL && step.is_ours)
        kvg_reclaimer_retire(&engine->reclaimer, *table, kvg_table_drop);
    pthread_mutex_unlock(&engine->commit_lock);
    if (ok)
        kvg_session_saw_catalog(&self->session, version);
    return ok;
}

/* A local store's tables are loaded whether or not the plan has it. */
static bool list_tables(eraser *self, bool is_remote, kvg_arena *arena, kvg_error *err)
{
    const kvg_remote *remote = self->store->remote;
    if (is_remote && (remote == NULL || !remote->planned))
        return kvg_fail(err, KVG_INVALID,
                        "no route leads to the store '%s' any more, so this gateway leaves it "
                        "alone; empty it with its server's own tools",
                        self->store->identity.name);
    kvg_store *store = is_remote ? self->store->store : self->session.engine->options.home;
    if (!store->calls->list_tables(store, arena, &self->tables, &self->table_count, err))
        return false;
    if (self->table_count > 0)
        qsort(self->tables, self->table_count, sizeof *self->tables, by_id);
    return true;
}

static bool erase_tables(kvg_engine *engine, const kvg_left_table *tables, size_t total,
                         kvg_bytes store_name, bool dry_run, size_t *count, kvg_arena *arena,
                         kvg_error *err)
{
    kvg_hold hold = {0};
    eraser self = {.session = kvg_own_session(engine, &hold)};
    bool ok = true;
    kvg_session_enter(&self.session);
    for (const kvg_left_table *left = tables; ok && left < tables + total; left++) {
        kvg_known_store *store = kvg_known_store_numbered(engine, (uint32_t)left->store_number);
        if (store == NULL || !kvg_bytes_equal(kvg_text(store->identity.name), store_name))
            continue;
        if (store != self.store) {
            self.store = store;
            ok = list_tables(&self, left->is_remote, arena, err);
        }
        const kvg_arena_mark mark = kvg_arena_save(arena);
        ok = ok && (dry_run || erase_table(&self, *left, arena, err));
        kvg_arena_rewind(arena, mark);
        ++*count;
    }
    kvg_session_leave(&self.session);
    return ok && kvg_fiber_await_durable(hold, err);
}

bool kvg_migrator_erase(kvg_migrator *migrator, kvg_bytes store_name, bool dry_run, size_t *count,
                        kvg_arena *arena, kvg_error *err)
{
    kvg_buffer left = kvg_buffer_in(arena);
    *count = 0;
    kvg_fiber_mutex_lock(&migrator->erasing);
    const bool ok = (kvg_cluster_is_primary(migrator->engine) ||
                     kvg_fail(err, KVG_UNAVAILABLE, "only the primary can erase anything")) &&
                    kvg_left_tables_list(migrator->engine, &left, err) &&
                    (left.size == 0 || erase_tables(migrator->engine, (kvg_left_table *)left.data,
                                                    left.size / sizeof(kvg_left_table), store_name,
                                                    dry_run, count, arena, err));
    kvg_fiber_mutex_unlock(&migrator->erasing);
    return ok && (*count > 0 ||
                  kvg_fail(err, KVG_ABSENT, "no finished migration has left anything in '%.*s'",
                           KVG_PRINT(store_name)));
}
