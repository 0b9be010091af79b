/* Makes room in a full store by deleting the records that are soonest to expire, from the
 * collections whose routes allow it. It is done by the write that found the store full, in that
 * write's session, so that the session's own locks do not stand in its way. */
#include "gateway/engine/txn.h"

enum {
    /* Each round for one write takes twice as many records as the one before. */
    FIRST_ROUND_RECORDS = 2,
    MOST_ROUNDS = 18,
    PAGE_ROWS = 128,
    PAGE_BYTES = 1024 * 1024,
};

/* The collection to evict from, and the time past which another has a better claim. */
typedef struct {
    const kvg_known_store *home;
    kvg_activity *best;
    uint64_t best_us, runner_up_us;
} choice;

/* A plan to sweep is never later than a collection's soonest expiry, but deletions leave it early.
 */
static void consider(choice *made, kvg_activity *activity)
{
    const kvg_collection *collection = activity->collection;
    const uint64_t soonest_us = KVG_MAX(activity->sweep_at_us, activity->none_expires_before_us);
    if (!collection->evicts || collection->dropped || collection->layout->home != made->home ||
        activity == made->best)
        return;
    made->runner_up_us = KVG_MIN(made->runner_up_us, KVG_MAX(soonest_us, made->best_us));
    if (soonest_us < made->best_us) {
        made->best = activity;
        made->best_us = soonest_us;
    }
}

static choice choose(kvg_engine *engine, const kvg_known_store *home)
{
    choice made = {home, NULL, UINT64_MAX, UINT64_MAX};
    pthread_mutex_lock(&engine->commit_lock);
    if (engine->being_swept != NULL)
        consider(&made, engine->being_swept);
    kvg_tree_cursor cursor = kvg_tree_seek(&engine->sweeps, (kvg_bytes){0});
    for (kvg_keyed *next; (next = kvg_tree_next(&cursor)) != NULL;) {
        kvg_activity *activity = KVG_CONTAINER(next, kvg_activity, sweep_key);
        if (activity->sweep_at_us >= made.runner_up_us)
            break;
        consider(&made, activity);
    }
    /* Writes lower it from here on, so that what the page shows is not taken for all there is. */
    if (made.best != NULL)
        made.best->expiry_written_us = UINT64_MAX;
    pthread_mutex_unlock(&engine->commit_lock);
    return made;
}

/* A record that has been written or deleted since it was read is passed over. */
static bool evict_row(kvg_session *session, kvg_collection *collection, const kvg_row *row,
                      kvg_arena *arena)
{
    const bool expired = kvg_record_expired(&row->record, session->now_us);
    kvg_op deletion = {
        .kind = KVG_OP_DELETE,
        .flags = KVG_OP_EVICT | (expired ? KVG_OP_REAP : 0),
        .collection = collection,
        .key = row->key,
        .guard = {.kind = KVG_GUARD_VERSION, .version = row->record.version},
    };
    if (!kvg_op_run(session, &deletion, arena))
        return deletion.result.error->code == KVG_OTHER_VERSION;
    session->engine->evicted_records += !expired;
    return true;
}

static bool evict_page(kvg_session *session, const choice *made, uint64_t *wanted, kvg_arena *arena)
{
    kvg_collection *collection = made->best->collection;
    const kvg_view view = {.session = session, .layout = collection->layout};
    const kvg_page_request soonest = {.index = KVG_EXPIRY_INDEX,
                                      .range = KVG_WHOLE_RANGE,
                                      .max_rows = KVG_MIN(*wanted + 1, PAGE_ROWS),
                                      .max_bytes = PAGE_BYTES};
    kvg_stretch found;
    kvg_error the_store_stays_full;
    if (!kvg_view_page(&view, &soonest, arena, &found, &the_store_stays_full))
        return false;

    uint64_t next_us = found.page.more ? made->best_us : UINT64_MAX;
    for (const kvg_row *row = found.page.rows; row < found.page.rows + found.page.count; row++) {
        if (*wanted == 0 || row->record.expires_at_us > made->runner_up_us) {
            next_us = row->record.expires_at_us;
            break;
        }
        if (!evict_row(session, collection, row, arena))
            return false;
        --*wanted;
    }
    pthread_mutex_lock(&session->engine->commit_lock);
    made->best->none_expires_before_us = KVG_MIN(next_us, made->best->expiry_written_us);
    pthread_mutex_unlock(&session->engine->commit_lock);
    return true;
}

bool kvg_evict(kvg_session *session, const kvg_known_store *home, unsigned round)
{
    if (round >= MOST_ROUNDS)
        return false;
    const uint64_t asked = (uint64_t)FIRST_ROUND_RECORDS << round;
    uint64_t wanted = asked;
    kvg_arena arena = {0};
    kvg_txn *const txn = session->txn;
    session->txn = NULL;
    while (wanted > 0) {
        const choice made = choose(session->engine, home);
        if (made.best == NULL || !evict_page(session, &made, &wanted, &arena))
            break;
        kvg_arena_reset(&arena);
        if (asked >= PAGE_ROWS)
            kvg_fiber_yield();
    }
    session->txn = txn;
    kvg_arena_free(&arena);
    return wanted < asked;
}
