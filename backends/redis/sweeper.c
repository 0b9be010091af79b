#include "backends/redis/sweeper.h"

#include <stdlib.h>

enum {
    RECORDS_A_STEP = 256,
    BYTES_A_STEP = 1024 * 1024,
    RETRY_US = 1000 * 1000,
    STOP_POLL_US = 1000,
};

typedef struct kvg_redis_dropped {
    kvg_table table;
    STAILQ_ENTRY(kvg_redis_dropped) link;
} dropped;

/* An id is never reused, so no epoch is needed to keep this from another gateway's records. */
static bool delete_some(kvg_table *table, kvg_arena *arena, bool *more, kvg_error *err)
{
    const kvg_page_request first = {
        .range = KVG_WHOLE_RANGE, .max_rows = RECORDS_A_STEP, .max_bytes = BYTES_A_STEP};
    kvg_page page;
    if (!kvg_redis_scan(table, &first, arena, &page, err))
        return false;
    kvg_write writes[RECORDS_A_STEP];
    kvg_commit commit = {.writes = writes, .write_count = KVG_MIN(page.count, KVG_COUNT(writes))};
    for (size_t i = 0; i < commit.write_count; i++)
        writes[i] = (kvg_write){.kind = KVG_WRITE_DELETE,
                                .table = table,
                                .key = page.rows[i].key,
                                .expected_version = KVG_ANY_VERSION};
    *more = page.more;
    return page.count == 0 || kvg_redis_commit(table->store, &commit, arena, err);
}

static dropped *take(kvg_redis_sweeper *sweeper)
{
    pthread_mutex_lock(&sweeper->lock);
    dropped *first = STAILQ_FIRST(&sweeper->tables);
    if (first != NULL)
        STAILQ_REMOVE_HEAD(&sweeper->tables, link);
    pthread_mutex_unlock(&sweeper->lock);
    return first;
}

static void put_last(kvg_redis_sweeper *sweeper, dropped *table)
{
    pthread_mutex_lock(&sweeper->lock);
    STAILQ_INSERT_TAIL(&sweeper->tables, table, link);
    pthread_mutex_unlock(&sweeper->lock);
}

static void sweep(void *argument)
{
    kvg_redis_sweeper *sweeper = argument;
    while (!sweeper->stopping) {
        dropped *next = take(sweeper);
        bool more = false;
        kvg_error passing;
        const bool ok =
            next == NULL || delete_some(&next->table, kvg_fiber_arena(), &more, &passing);
        kvg_arena_reset(kvg_fiber_arena());
        if (ok && !more)
            free(next);
        else
            put_last(sweeper, next);
        if ((next == NULL || !ok) && !sweeper->stopping)
            kvg_redis_bell_wait(&sweeper->bell, ok ? KVG_REDIS_FOREVER : RETRY_US);
    }
    for (dropped *left; (left = take(sweeper)) != NULL;)
        free(left);
    sweeper->running = false;
}

bool kvg_redis_sweeper_start(kvg_redis_sweeper *sweeper, kvg_error *err)
{
    sweeper->lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    STAILQ_INIT(&sweeper->tables);
    return sweeper->running = kvg_fiber_start(sweep, sweeper, err);
}

void kvg_redis_sweeper_stop(kvg_redis_sweeper *sweeper)
{
    sweeper->stopping = true;
    kvg_redis_bell_ring(&sweeper->bell);
    while (sweeper->running)
        kvg_fiber_sleep(STOP_POLL_US);
}

void kvg_redis_sweeper_drop(kvg_redis_sweeper *sweeper, kvg_table *table)
{
    dropped *copy = malloc(sizeof *copy);
    if (copy != NULL) {
        *copy = (dropped){.table = {.store = table->store, .id = table->id}};
        put_last(sweeper, copy);
        kvg_redis_bell_ring(&sweeper->bell);
    }
    kvg_table_set_remove(&kvg_redis_part_of(table)->tables, table);
}
