/* Deletes the rows of dropped tables, a few at a time. A table's rows in `sizes` go last, so it is
 * listed until nothing else of it is left. */
#include "backends/postgres/postgres_internal.h"

enum { MOST_ROWS_AT_ONCE = 1024, RETRY_US = 100 * 1000, LOOK_AGAIN_US = 1000 };

/* Deletes up to $3 rows from the head $2 on, and returns the last head. Going on from there spares
 * the walk over index entries that are dead and not yet vacuumed. */
#define DELETE_SOME(table)                                                                         \
    "WITH gone AS (DELETE FROM " table " WHERE ctid = ANY (ARRAY(SELECT ctid FROM " table          \
    "    WHERE table_id = $1::bigint AND head >= $2::bytea ORDER BY head LIMIT $3::bigint"         \
    "    FOR UPDATE SKIP LOCKED)) RETURNING head) "                                                \
    "SELECT head FROM gone ORDER BY head DESC LIMIT 1"

static bool delete_all(kvg_pg_store *store, const kvg_pg_statement *statement, uint64_t table_id,
                       size_t rows_at_once)
{
    kvg_arena *arena = kvg_fiber_arena();
    PGresult *last = NULL;
    bool ok;
    do {
        kvg_arena_reset(arena);
        kvg_pg_params params = {.arena = arena};
        kvg_pg_add_number(&params, table_id);
        kvg_pg_add_bytes(&params, last == NULL ? (kvg_bytes){0} : kvg_pg_cell_bytes(last, 0, 0));
        kvg_pg_add_number(&params, rows_at_once);
        PQclear(last);
        kvg_error err;
        kvg_pg_call call = {statement, &err, .params = &params};
        ok = !store->sweeper.stopping && kvg_pg_run(&store->base, KVG_PG_CHORES, &call);
        last = call.result;
    } while (ok && PQntuples(last) > 0);
    PQclear(last);
    return ok;
}

static bool sweep_table(kvg_pg_store *store, uint64_t table_id, size_t rows_at_once)
{
    static const kvg_pg_statement POSTINGS = {.sql = DELETE_SOME("postings")},
                                  RECORDS = {.sql = DELETE_SOME("records")},
                                  SIZES = {.sql = "DELETE FROM sizes WHERE table_id = $1::bigint"};
    if (!delete_all(store, &POSTINGS, table_id, rows_at_once) ||
        !delete_all(store, &RECORDS, table_id, rows_at_once))
        return false;
    kvg_pg_params params = {.arena = kvg_fiber_arena()};
    kvg_pg_add_number(&params, table_id);
    kvg_error err;
    kvg_pg_call call = {&SIZES, &err, .params = &params};
    const bool ok = kvg_pg_run(&store->base, KVG_PG_CHORES, &call);
    PQclear(call.result);
    return ok;
}

/* After it returns false the sweeper may be freed. */
static bool take_table(kvg_pg_sweeper *self, uint64_t *table_id)
{
    pthread_mutex_lock(&self->lock);
    const bool found = self->running = self->table_ids.size > 0 && !self->stopping;
    if (found) {
        self->table_ids.size -= sizeof *table_id;
        *table_id = kvg_load_le64(self->table_ids.data + self->table_ids.size);
    }
    pthread_mutex_unlock(&self->lock);
    return found;
}

static void sweep(void *sweeper)
{
    kvg_pg_store *store = KVG_CONTAINER(sweeper, kvg_pg_store, sweeper);
    for (uint64_t table_id; take_table(sweeper, &table_id);) {
        /* Fewer rows after each failure, in case they were too large to delete in time. */
        for (size_t rows = MOST_ROWS_AT_ONCE;
             !sweep_table(store, table_id, rows) && !store->sweeper.stopping;
             rows = KVG_MAX(rows / 2, (size_t)16))
            kvg_fiber_sleep(RETRY_US);
    }
}

static void start(kvg_task *task)
{
    kvg_pg_sweeper *self = KVG_CONTAINER(task, kvg_pg_sweeper, start);
    kvg_error no_fiber;
    if (kvg_fiber_start(sweep, self, &no_fiber))
        return;
    pthread_mutex_lock(&self->lock);
    self->running = false; /* The next drop tries again. */
    pthread_mutex_unlock(&self->lock);
}

/* Should memory run out, the table stays until the next start finds it orphaned. */
void kvg_pg_drop_table(kvg_table *table)
{
    kvg_pg_store *store = (kvg_pg_store *)table->store;
    kvg_pg_sweeper *self = &store->sweeper;
    pthread_mutex_lock(&self->lock);
    kvg_buffer_put_le64(&self->table_ids, table->id);
    if (!self->running)
        kvg_loop_post(self->loop, &self->start);
    self->running = true;
    pthread_mutex_unlock(&self->lock);
    kvg_table_set_remove(&store->tables, table);
}

void kvg_pg_sweeper_open(kvg_pg_sweeper *sweeper)
{
    *sweeper =
        (kvg_pg_sweeper){kvg_loop_current(), {.run = start}, .lock = PTHREAD_MUTEX_INITIALIZER};
}

static bool is_running(kvg_pg_sweeper *self)
{
    pthread_mutex_lock(&self->lock);
    const bool running = self->running;
    pthread_mutex_unlock(&self->lock);
    return running;
}

void kvg_pg_sweeper_close(kvg_pg_sweeper *sweeper)
{
    sweeper->stopping = true;
    while (is_running(sweeper))
        kvg_fiber_sleep(LOOK_AGAIN_US);
    kvg_buffer_free(&sweeper->table_ids);
    pthread_mutex_destroy(&sweeper->lock);
}
