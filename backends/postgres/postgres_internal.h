/* postgres_internal.h: what the store's files share. */
#pragma once

#include "backends/partition/table_set.h"
#include "backends/postgres/link.h"

/* Each loop has a link for each kind of work that it has done, so none waits behind another. */
typedef enum {
    KVG_PG_READS,
    KVG_PG_STALE_READS,
    KVG_PG_COMMITS,
    KVG_PG_CHORES,
    KVG_PG_LANES
} kvg_pg_lane;

typedef struct kvg_pg_worker kvg_pg_worker;

typedef struct {
    kvg_loop *loop; /* Where its fiber runs. */
    kvg_task start;
    pthread_mutex_t lock;
    kvg_buffer table_ids;
    bool running;
    atomic_bool stopping;
} kvg_pg_sweeper;

typedef struct {
    kvg_store base;
    kvg_pg_server server;
    kvg_table_set tables;
    kvg_pg_worker *_Atomic workers;
    kvg_pg_sweeper sweeper;
} kvg_pg_store;

/* kvg_pg_link_run, on this loop's link for `lane`. */
bool kvg_pg_run(kvg_store *store, kvg_pg_lane lane, kvg_pg_call *call);

static inline bool kvg_pg_fail_fenced(kvg_error *err)
{
    return kvg_fail(err, KVG_FENCED, "the PostgreSQL store has moved to another epoch");
}

/* read.c */
bool kvg_pg_get(kvg_table *table, kvg_bytes key, kvg_get_request request, kvg_arena *arena,
                kvg_record *out, kvg_error *err);
bool kvg_pg_scan(kvg_table *table, const kvg_page_request *request, kvg_arena *arena, kvg_page *out,
                 kvg_error *err);

/* commit.c */
bool kvg_pg_commit(kvg_store *store, kvg_commit *commit, kvg_arena *arena, kvg_error *err);

/* sweeper.c, which deletes the rows of dropped tables. It runs on the loop that opens it. Closing
 * parks, and leaves what is not yet deleted to be listed, and dropped, again. */
void kvg_pg_sweeper_open(kvg_pg_sweeper *sweeper);
void kvg_pg_sweeper_close(kvg_pg_sweeper *sweeper);
void kvg_pg_drop_table(kvg_table *table);
