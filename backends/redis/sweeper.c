#include "backends/redis/sweeper.h"

#include <stdlib.h>

#include "gateway/base/clock.h"

enum {
    /* A record may have thousands of index entries, so a step that was slow is made smaller. */
    FIRST_STEP_RECORDS = 4,
    MOST_STEP_RECORDS = 256,
    SLOW_STEP_US = 100 * 1000,
    BYTES_A_STEP = 1024 * 1024,
    RETRY_US = 1000 * 1000,
    STOP_POLL_US = 1000,
};

typedef struct kvg_redis_dropped {
    kvg_table table;
    size_t step_records;
    STAILQ_ENTRY(kvg_redis_dropped) link;
} dropped;

/* An id is never reused, so no epoch is needed to keep this from another gateway's records. */
static bool delete_some(dropped *self, kvg_arena *arena, bool *more, kvg_error *err)
{
    kvg_table *table = &self->table;
    const kvg_page_request first = {
        .range = KVG_WHOLE_RANGE, .max_rows = self->step_records, .max_bytes = BYTES_A_STEP};
    kvg_page page;
    if (!kvg_redis_scan(table, &first, arena, &page, err))
        return false;
    kvg_write writes[MOST_STEP_RECORDS];
    kvg_commit commit = {.writes = writes, .write_count = KVG_MIN(page.count, KVG_COUNT(writes))};
    for (size_t i = 0; i < commit.write_count; i++)
        writes[i] = (kvg_write){.kind = KVG_WRITE_DELETE,
                                .table = table,
                                .key = page.rows[i].key,
                                .expected_version = KVG_ANY_VERSION};
    *more = page.more;
    const uint64_t begun_us = kvg_monotonic_us();
    const bool ok = page.count == 0 || kvg_redis_commit(table->store, &commit, arena, err);
    self->step_records = kvg_monotonic_us() - begun_us > SLOW_STEP_US
                             ? (self->step_records + 1) / 2
                             : KVG_MIN(2 * self->step_records, (size_t)MOST_STEP_RECORDS);
    return ok;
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
        const bool ok = next == NULL || delete_some(next, kvg_fiber_arena(), &more, &passing);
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
        *copy = (dropped){.table = {.store = table->store, .id = table->id},
                          .step_records = FIRST_STEP_RECORDS};
        put_last(sweeper, copy);
        kvg_redis_bell_ring(&sweeper->bell);
    }
    kvg_table_set_remove(&kvg_redis_part_of(table)->tables, table);
}
