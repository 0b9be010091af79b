/* Going through a twin beside its collection, a page at a time. Copying, verifying and rechecking
 * are one walk over the keys of both sides, so each also finds the keys that only the twin has. */
#include "gateway/ir/key.h"
#include "gateway/migration/drive.h"

enum { PAGE_ROWS = 256, PAGE_BYTES = 1024 * 1024 };

typedef enum {
    COPY,    /* Writes every record, as its terms may have changed though it has not. */
    VERIFY,  /* Compares whole records. */
    RECHECK, /* Compares headers. */
} purpose;

typedef struct {
    kvg_parcel *parcels; /* To write, or that differ. They have the records of the lead. */
    size_t parcel_count;
    kvg_table_size seen; /* In the lead. */
    uint64_t read_us;
    bool more;
    kvg_bytes reached;
} findings;

static void merge(purpose why, kvg_parcel like, const kvg_page *led, const kvg_page *followed,
                  findings *out)
{
    const kvg_row *a = led->rows, *b = followed->rows;
    for (size_t a_left = led->count, b_left = followed->count;
         b_left > 0 || (a_left > 0 && !followed->more);) {
        const int order = a_left == 0 ? 1 : b_left == 0 ? -1 : kvg_bytes_compare(a->key, b->key);
        like.key = order <= 0 ? a->key : b->key;
        like.record = order <= 0 ? a->record : (kvg_record){0};
        if (why == COPY || order != 0 || !kvg_records_equal(&a->record, &b->record))
            out->parcels[out->parcel_count++] = like;
        out->reached = like.key;
        if (order <= 0) {
            out->seen.records++;
            out->seen.bytes += a->key.size + a->record.value.size;
            a++, a_left--;
        }
        if (order >= 0)
            b++, b_left--;
    }
    out->more = led->more || followed->more;
}

static bool read_page(kvg_drive *drive, purpose why, kvg_twin *twin, const kvg_layout *layout,
                      kvg_range range, kvg_arena *arena, findings *out, kvg_error *err)
{
    const kvg_page_request whole = {KVG_PRIMARY_INDEX, range, .max_rows = PAGE_ROWS,
                                    .max_bytes = PAGE_BYTES};
    kvg_page_request of_lead = whole, of_twin = whole;
    of_lead.with_values = why != RECHECK;
    of_twin.with_values = why == VERIFY;
    if (why != RECHECK && !drive->migration->paused)
        kvg_pace_limit_page(&drive->wish, &of_lead);

    kvg_page led, followed;
    const uint64_t began_us = kvg_monotonic_us();
    if (!kvg_transfer_scan(&drive->session, twin, layout, KVG_SIDE_LEAD, of_lead, arena, &led, err))
        return false;
    *out = (findings){.read_us = kvg_monotonic_us() - began_us};
    of_twin.range.endless &= !led.more;
    if ((led.more &&
         !kvg_key_successor(led.rows[led.count - 1].key, arena, &of_twin.range.end, err)) ||
        !kvg_transfer_scan(&drive->session, twin, layout, KVG_SIDE_TWIN, of_twin, arena, &followed,
                           err))
        return false;
    out->parcels = kvg_arena_alloc(arena, (led.count + followed.count) * sizeof *out->parcels, err);
    if (out->parcels != NULL)
        merge(why, (kvg_parcel){twin, .layout = layout}, &led, &followed, out);
    return out->parcels != NULL;
}

/* Leaves `from` as it was if that fails. */
static bool move_past(kvg_buffer *from, const findings *page, kvg_error *err)
{
    kvg_buffer next = {0};
    if (page->more) {
        kvg_buffer_put(&next, page->reached);
        kvg_buffer_put_byte(&next, 0);
    }
    const bool ok = !next.failed || kvg_fail_memory(err);
    kvg_buffer_free(ok ? from : &next);
    if (ok)
        *from = next;
    return ok;
}

static void spend(kvg_drive *drive, kvg_table_size moved, const findings *page)
{
    kvg_pace_spend(&drive->pace, &drive->wish, moved, page->read_us, kvg_monotonic_us());
    drive->moved.records += moved.records;
    drive->moved.bytes += moved.bytes;
    drive->worked = true;
}

/* ---- Rechecking ---- */

void kvg_drive_start_recheck(kvg_drive *drive)
{
    if (drive->recheck.due_since_us == 0)
        drive->recheck.due_since_us = kvg_monotonic_us();
    drive->recheck.collection_id = 0;
    drive->recheck.from.size = 0;
    kvg_backlog_free(&drive->backlog);
}

static bool recheck_page(kvg_drive *drive, kvg_arena *arena, kvg_error *err)
{
    pthread_mutex_lock(&drive->engine->commit_lock);
    kvg_tree_cursor cursor = kvg_twins_from(drive->migration, drive->recheck.collection_id);
    kvg_twin *twin = kvg_twin_next(&cursor);
    pthread_mutex_unlock(&drive->engine->commit_lock);
    drive->worked = true;
    if (twin == NULL) {
        drive->recheck.due_since_us = 0;
        return true;
    }
    if (kvg_twin_collection_id(twin) != drive->recheck.collection_id)
        drive->recheck.from.size = 0;

    kvg_range range = {.begin = kvg_buffer_bytes(&drive->recheck.from),
                       .endless = twin->stage != KVG_TWIN_UNCOPIED};
    if (twin == drive->pass.twin)
        range.end = kvg_buffer_bytes(&drive->pass.from);
    const kvg_collection *collection = twin->collection;
    findings page = {0};
    if (collection != NULL && !kvg_range_is_empty(&range)) {
        kvg_table_size moved = {0};
        if (!read_page(drive, RECHECK, twin, collection->layout, range, arena, &page, err) ||
            !kvg_drive_carry(drive, page.parcels, page.parcel_count, &moved, arena, err))
            return false;
        spend(drive, moved, &page);
    }
    if (!move_past(&drive->recheck.from, &page, err))
        return false;
    drive->recheck.collection_id = kvg_twin_collection_id(twin) + !page.more;
    return true;
}

/* ---- Copying and verifying ---- */

/* A collection that is being redefined would have to be copied again, so it goes to the back. */
static kvg_twin *choose_twin(kvg_drive *drive, kvg_stage goal)
{
    for (kvg_stage stage = KVG_TWIN_UNCOPIED; stage < goal; stage++) {
        kvg_twin_queue *queue = &drive->queues[stage];
        kvg_twin *twin = TAILQ_FIRST(queue);
        const kvg_collection *collection = twin == NULL ? NULL : twin->collection;
        if (collection != NULL && !collection->being_redefined)
            return twin;
        if (twin != NULL) {
            TAILQ_REMOVE(queue, twin, queue_link);
            TAILQ_INSERT_TAIL(queue, twin, queue_link);
        }
    }
    return NULL;
}

static bool next_page(kvg_drive *drive, kvg_arena *arena, kvg_error *err)
{
    kvg_pass *pass = &drive->pass;
    const kvg_stage goal =
        drive->wish.until == KVG_PHASE_COPYING ? KVG_TWIN_COPIED : KVG_TWIN_VERIFIED;
    if (pass->twin == NULL || pass->twin->stage >= goal) {
        kvg_buffer_free(&pass->from);
        *pass = (kvg_pass){.twin = choose_twin(drive, goal)};
    }
    kvg_twin *twin = pass->twin;
    const kvg_collection *collection = twin == NULL ? NULL : twin->collection;
    if (collection == NULL)
        return true;

    const purpose why = twin->stage == KVG_TWIN_UNCOPIED ? COPY : VERIFY;
    const kvg_range rest = {kvg_buffer_bytes(&pass->from), .endless = true};
    findings page;
    if (!read_page(drive, why, twin, collection->layout, rest, arena, &page, err) ||
        !(why == COPY
              ? kvg_transfer_write(&drive->session, page.parcels, page.parcel_count, arena, err)
              : kvg_drive_examine(drive, page.parcels, page.parcel_count, arena, err)))
        return false;
    spend(drive, page.seen, &page);
    if (!page.more)
        return kvg_drive_restage(drive, &twin, 1, twin->stage + 1, arena, err);
    pass->done.records += page.seen.records;
    pass->done.bytes += page.seen.bytes;
    return move_past(&pass->from, &page, err);
}

bool kvg_drive_pass(kvg_drive *drive, kvg_arena *arena, kvg_error *err)
{
    const bool is_urgent = drive->migration->paused;
    if (!is_urgent && kvg_monotonic_us() < drive->pace.next_page_us)
        return true;
    if (drive->recheck.due_since_us != 0)
        return recheck_page(drive, arena, err);
    return drive->wish.paused || next_page(drive, arena, err);
}
