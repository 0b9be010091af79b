/* Going through a twin beside its collection, a page at a time. Copying, verifying and rechecking
 * are one walk over the keys of both sides, so each also finds the keys that only the twin has. */
#include "gateway/base/log.h"
#include "gateway/ir/key.h"
#include "gateway/migration/drive.h"

enum { PAGE_ROWS = 256, PAGE_BYTES = 1024 * 1024, TWINS_AT_ONCE = 64, PRUNE_EVERY_S = 5 };

typedef enum {
    COPY,    /* Writes every record, as its terms may have changed though it has not. */
    VERIFY,  /* Compares whole records. */
    RECHECK, /* Compares headers. */
    PRUNE,   /* Finds only the keys that the lead lacks. */
} purpose;

typedef struct {
    kvg_parcel *parcels; /* To write, or that differ. They have the records of the lead. */
    size_t parcel_count;
    kvg_table_size seen; /* In the lead. */
    size_t newer_in_twin;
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
        if (why == PRUNE ? order > 0
                         : why == COPY || order != 0 || !kvg_records_equal(&a->record, &b->record))
            out->parcels[out->parcel_count++] = like;
        out->reached = like.key;
        out->newer_in_twin += order == 0 && b->record.version > a->record.version;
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
    of_lead.with_values = why == COPY || why == VERIFY;
    of_twin.with_values = why == VERIFY;
    if (of_lead.with_values && !drive->migration->paused)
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

/* ---- Many small twins at once ---- */

/* A twin's first page, and whether that settled it. */
typedef struct {
    kvg_twin *twin;
    findings page;
    bool is_settled;
} glance;

typedef struct {
    kvg_drive *drive;
    purpose why;
    kvg_arena *arena;
    glance twins[TWINS_AT_ONCE];
    size_t count;
    kvg_table_size size;
} skim;

/* Takes it along if all together still make about a page. */
static bool add_to_skim(skim *self, kvg_twin *twin)
{
    kvg_page_request page = {.max_rows = 4 * PAGE_ROWS, .max_bytes = PAGE_BYTES};
    if (self->why != RECHECK)
        kvg_pace_limit_page(&self->drive->wish, &page);
    self->size.records += twin->size.records;
    self->size.bytes += twin->size.bytes;
    if (self->count == TWINS_AT_ONCE || twin->size.records >= PAGE_ROWS ||
        self->size.records > page.max_rows || self->size.bytes > page.max_bytes)
        return false;
    self->twins[self->count++] = (glance){.twin = twin};
    return true;
}

static bool glance_at(void *context, size_t position, kvg_error *err)
{
    skim *self = context;
    glance *it = &self->twins[position];
    const kvg_collection *collection = it->twin->collection;
    if (collection == NULL)
        return true;
    if (!read_page(self->drive, self->why, it->twin, collection->layout, KVG_WHOLE_RANGE,
                   self->arena, &it->page, err))
        return false;
    it->is_settled = !it->page.more && (self->why == COPY || it->page.parcel_count == 0);
    return !it->is_settled || kvg_transfer_write(&self->drive->session, it->page.parcels,
                                                 it->page.parcel_count, self->arena, err);
}

/* On a remote store, one round trip after another would take hours for a million buckets. */
static bool run_skim(skim *self, kvg_error *err)
{
    return kvg_fiber_each(self->count, self->count, glance_at, self, err);
}

/* ---- Rechecking ---- */

static void rewind_recheck(kvg_drive *drive)
{
    drive->recheck.collection_id = 0;
    drive->recheck.from.size = 0;
}

void kvg_drive_start_recheck(kvg_drive *drive)
{
    if (drive->recheck.due_since_us == 0)
        drive->recheck.due_since_us = kvg_monotonic_us();
    drive->recheck.owed = KVG_MAX(drive->recheck.owed + drive->backlog.keys.count, 1U);
    drive->recheck.is_new = true;
    rewind_recheck(drive);
    kvg_backlog_free(&drive->backlog);
}

void kvg_drive_start_pruning(kvg_drive *drive)
{
    if (drive->recheck.prunes ||
        (drive->recheck.pruned_at_us != 0 &&
         kvg_monotonic_us() - drive->recheck.pruned_at_us < PRUNE_EVERY_S * KVG_SECOND_US))
        return;
    kvg_drive_start_recheck(drive);
    drive->recheck.prunes = true;
}

static void end_recheck(kvg_drive *drive)
{
    if (drive->recheck.prunes)
        drive->recheck.pruned_at_us = kvg_monotonic_us();
    else
        drive->recheck.due_since_us = drive->recheck.owed = 0;
    drive->recheck.prunes = false;
    rewind_recheck(drive);
}

/* What the copy has yet to reach needs no recheck. */
static kvg_range range_to_recheck(const kvg_drive *drive, const kvg_twin *twin)
{
    kvg_range range = {.endless = twin->stage != KVG_TWIN_UNCOPIED || drive->recheck.prunes};
    if (twin == drive->pass.twin)
        range.end = kvg_buffer_bytes(&drive->pass.from);
    return twin->collection != NULL && twin->table != NULL ? range : (kvg_range){0};
}

/* The next twin that needs it, or NULL. It starts `small`, with those after it, if it is such. */
static kvg_twin *next_to_recheck(kvg_drive *drive, skim *small)
{
    kvg_twin *first = NULL;
    pthread_mutex_lock(&drive->engine->commit_lock);
    kvg_tree_cursor cursor = kvg_twins_from(drive->migration, drive->recheck.collection_id);
    for (kvg_twin *twin; (twin = kvg_twin_next(&cursor)) != NULL;) {
        const kvg_range range = range_to_recheck(drive, twin);
        if (kvg_range_is_empty(&range))
            continue;
        first = first != NULL ? first : twin;
        if (!range.endless || drive->recheck.from.size > 0 || !add_to_skim(small, twin))
            break;
    }
    pthread_mutex_unlock(&drive->engine->commit_lock);
    return first;
}

/* A remote store answers only for what it has, so its twin is never ahead unless it lost some. */
static void note_losses(kvg_drive *drive, const kvg_layout *layout, const findings *page)
{
    if (page->newer_in_twin == 0 || layout->home->remote == NULL)
        return;
    drive->mismatches += page->newer_in_twin;
    kvg_log(KVG_LOG_ERROR, "the store '%s' has lost the last writes to %zu records of %.*s",
            layout->home->identity.name, page->newer_in_twin, KVG_PRINT(layout->info.name));
}

static bool recheck_page(kvg_drive *drive, kvg_arena *arena, kvg_error *err)
{
    skim small = {drive, drive->recheck.prunes ? PRUNE : RECHECK, arena, .count = 0};
    kvg_twin *twin = next_to_recheck(drive, &small);
    drive->worked = true;
    if (twin == NULL) {
        end_recheck(drive);
        return true;
    }
    if (!run_skim(&small, err))
        return false;
    for (const glance *it = small.twins; it < small.twins + small.count; it++) {
        twin = it->twin;
        if (!it->is_settled)
            break;
        drive->recheck.collection_id = kvg_twin_collection_id(twin) + 1;
        twin = NULL;
    }
    const kvg_collection *collection = twin == NULL ? NULL : twin->collection;
    if (collection == NULL)
        return true;

    if (kvg_twin_collection_id(twin) != drive->recheck.collection_id)
        drive->recheck.from.size = 0;
    kvg_range range = range_to_recheck(drive, twin);
    range.begin = kvg_buffer_bytes(&drive->recheck.from);
    const kvg_layout *layout = collection->layout;
    findings page = {0};
    kvg_table_size moved = {0};
    if (!kvg_range_is_empty(&range)) {
        if (!read_page(drive, small.why, twin, layout, range, arena, &page, err) ||
            !(small.why == PRUNE
                  ? kvg_transfer_write(&drive->session, page.parcels, page.parcel_count, arena, err)
                  : kvg_drive_carry(drive, page.parcels, page.parcel_count, &moved, arena, err)))
            return false;
        if (small.why == RECHECK)
            note_losses(drive, layout, &page);
        spend(drive, moved, &page);
    }
    if (!move_past(&drive->recheck.from, &page, err))
        return false;
    drive->recheck.collection_id = kvg_twin_collection_id(twin) + !page.more;
    return true;
}

/* ---- Copying and verifying ---- */

/* One that is being redefined would have to be copied again. */
static bool is_ready(const kvg_twin *twin)
{
    const kvg_collection *collection = twin->collection;
    return collection != NULL && twin->table != NULL && !collection->being_redefined;
}

/* One that is not ready goes to the back. */
static kvg_twin *choose_twin(kvg_drive *drive, kvg_stage goal)
{
    for (kvg_stage stage = KVG_TWIN_UNCOPIED; stage < goal; stage++) {
        kvg_twin_queue *queue = &drive->queues[stage];
        kvg_twin *twin = TAILQ_FIRST(queue);
        if (twin != NULL && is_ready(twin))
            return twin;
        if (twin != NULL) {
            TAILQ_REMOVE(queue, twin, queue_link);
            TAILQ_INSERT_TAIL(queue, twin, queue_link);
        }
    }
    return NULL;
}

/* Takes the pass's twin, which has yet to begin, to its next stage with the small ones behind it.
 */
static bool skim_queue(kvg_drive *drive, kvg_arena *arena, kvg_error *err)
{
    const kvg_stage stage = drive->pass.twin->stage;
    skim small = {drive, stage == KVG_TWIN_UNCOPIED ? COPY : VERIFY, arena, .count = 0};
    for (kvg_twin *twin = drive->pass.twin;
         twin != NULL && twin->stage == stage && is_ready(twin) && add_to_skim(&small, twin);)
        twin = TAILQ_NEXT(twin, queue_link);
    if (!run_skim(&small, err))
        return false;
    kvg_twin *settled[TWINS_AT_ONCE];
    size_t count = 0;
    findings all = {0};
    for (const glance *it = small.twins; it < small.twins + small.count; it++) {
        if (!it->is_settled)
            continue;
        settled[count++] = it->twin;
        all.seen.records += it->page.seen.records;
        all.seen.bytes += it->page.seen.bytes;
        all.read_us = KVG_MAX(all.read_us, it->page.read_us);
    }
    if (count > 0)
        spend(drive, all.seen, &all);
    return count == 0 || kvg_drive_restage(drive, settled, count, stage + 1, arena, err);
}

static bool next_page(kvg_drive *drive, kvg_arena *arena, kvg_error *err)
{
    kvg_pass *pass = &drive->pass;
    const kvg_stage goal =
        drive->wish.until == KVG_PHASE_COPYING ? KVG_TWIN_COPIED : KVG_TWIN_VERIFIED;
    if (pass->twin == NULL || pass->twin->stage >= goal) {
        kvg_buffer_free(&pass->from);
        *pass = (kvg_pass){.twin = choose_twin(drive, goal)};
        if (pass->twin != NULL && !skim_queue(drive, arena, err))
            return false;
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
