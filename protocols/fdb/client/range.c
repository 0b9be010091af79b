/* Key selectors and range reads, each a series of walks.
 *
 * A selector has an anchor, the edge just below its key or (with or_equal) just above it. It names
 * the first key from the anchor on if its offset is 1, and others by counting keys from there. So a
 * range read walks from each anchor to find its two bounds, and then between those for its rows.
 * What the walks passed over is exactly what the result depends on, and so is the read conflict. */
#include "protocols/fdb/client/range.h"

#include <stdlib.h>

#include "protocols/fdb/client/special.h"
#include "protocols/fdb/client/walk.h"

typedef struct {
    kvg_bytes anchor;
    int64_t offset;
} selector;

/* A get_key has only the stage KEY. */
typedef enum { BEGIN, END, ROWS, KEY } stage;

typedef struct {
    kvg_fdb_read read;
    bool snapshot, frozen, refuses_own_writes;
    kvg_fdb_view view;
    uint64_t write_count; /* Of the draft, when the view was taken. */
    kvg_bytes start_edge; /* Of the last walk, before it skipped what is vacant. */
    kvg_bytes last_edge;  /* Of the keys that it may see. */
    selector selectors[2];
    kvg_range counted[2]; /* What finding each bound passed over. */
    uint64_t max_rows, max_bytes;
    bool reverse;
    stage stage;
    kvg_fdb_walk walk;
} range_read;

static kvg_bytes lower(kvg_bytes a, kvg_bytes b)
{
    return kvg_bytes_compare(a, b) < 0 ? a : b;
}

static kvg_bytes higher(kvg_bytes a, kvg_bytes b)
{
    return kvg_bytes_compare(a, b) < 0 ? b : a;
}

static kvg_bytes bound(const range_read *self, stage which)
{
    return self->selectors[which].offset > 0 ? self->counted[which].end
                                             : self->counted[which].begin;
}

/* NULL if they would be of no help, or describe other writes than this read sees. */
static kvg_fdb_spans *vacant_ranges(const range_read *self)
{
    kvg_fdb_draft *draft = &self->read.operation.tr->attempt.draft;
    return self->view.writes != NULL && !self->refuses_own_writes &&
                   self->write_count == draft->write_count
               ? &draft->vacant[self->snapshot]
               : NULL;
}

static void skip_vacant(range_read *self)
{
    kvg_range *range = &self->walk.range;
    const bool reverse = self->walk.reverse;
    self->start_edge = reverse ? range->end : range->begin;
    const kvg_fdb_spans *vacant = vacant_ranges(self);
    const kvg_fdb_span *span =
        vacant == NULL ? NULL : kvg_fdb_spans_first(vacant->root, *range, reverse);
    if (span != NULL && reverse && kvg_bytes_compare(span->end, range->end) >= 0)
        range->end = higher(span->begin, range->begin);
    else if (span != NULL && !reverse && kvg_bytes_compare(span->begin, range->begin) <= 0)
        range->begin = lower(span->end, range->end);
}

static bool remember_vacant(range_read *self)
{
    kvg_fdb_spans *vacant = vacant_ranges(self);
    kvg_range range = self->walk.vacant;
    *(self->walk.reverse ? &range.end : &range.begin) = self->start_edge;
    return vacant == NULL || kvg_fdb_spans_assign(vacant, self->walk.arena, range, vacant);
}

static void plan_walk(range_read *self, stage next)
{
    kvg_fdb_walk *walk = &self->walk;
    self->stage = next;
    *walk = (kvg_fdb_walk){.arena = &self->read.operation.tr->arena, .view = self->view};
    if (next == ROWS) {
        walk->range = (kvg_range){.begin = bound(self, BEGIN), .end = bound(self, END)};
        walk->reverse = self->reverse;
        walk->rows_left = self->max_rows;
        walk->bytes_left = self->max_bytes;
        walk->rows = &self->read.operation.future.bytes;
        return;
    }
    /* A bound ahead of the anchor is the edge after the key before the one that is named. */
    const selector from = self->selectors[next == END];
    walk->reverse = from.offset <= 0;
    walk->rows_left = (uint64_t)(walk->reverse ? 1 - from.offset : from.offset - (next != KEY));
    walk->bytes_left = KVG_FDB_NO_LIMIT;
    walk->range = walk->reverse
                      ? (kvg_range){.end = from.anchor}
                      : (kvg_range){.begin = from.anchor,
                                    .end = walk->rows_left > 0 ? self->last_edge : from.anchor};
}

static void begin_stage(range_read *self, stage next)
{
    plan_walk(self, next);
    if (next >= ROWS)
        skip_vacant(self);
}

static fdb_error_t add_conflicts(range_read *self)
{
    kvg_range passed[] = {self->counted[BEGIN], self->counted[END], self->walk.passed};
    /* If a limit came first, counting outwards for the far bound matters only up to there. */
    if (self->stage == ROWS && self->walk.full) {
        if (!self->reverse && self->selectors[END].offset > 0)
            passed[END].end = lower(passed[END].end, passed[ROWS].end);
        else if (self->reverse && self->selectors[BEGIN].offset <= 0)
            passed[BEGIN].begin = higher(passed[BEGIN].begin, passed[ROWS].begin);
    }
    fdb_error_t error = 0;
    for (size_t i = 0; i < KVG_COUNT(passed) && error == 0; i++) {
        if (self->refuses_own_writes && !kvg_range_is_empty(&passed[i]) &&
            kvg_fdb_spans_first(self->view.writes, passed[i], false) != NULL)
            return KVG_FDB_MAPPED_OWN_WRITES;
        error =
            kvg_fdb_draft_add_read(&self->read.operation.tr->attempt.draft, self->view, passed[i]);
    }
    return error;
}

fdb_error_t kvg_fdb_index_rows(FDBFuture *future, size_t count)
{
    FDBKeyValue *rows = future->array = malloc((count + 1) * sizeof *rows);
    if (rows == NULL)
        return KVG_FDB_NO_MEMORY;
    kvg_bytes rest = kvg_buffer_bytes(&future->bytes);
    for (kvg_fdb_row row; kvg_fdb_row_next(&rest, &row);)
        rows[future->number++] =
            (FDBKeyValue){row.key.data, (int)row.key.size, row.value.data, (int)row.value.size};
    return 0;
}

static fdb_error_t conclude(range_read *self)
{
    FDBFuture *future = &self->read.operation.future;
    const kvg_fdb_walk *walk = &self->walk;
    const fdb_error_t error = self->snapshot ? 0 : add_conflicts(self);
    if (error != 0)
        return error;
    if (!remember_vacant(self))
        return KVG_FDB_NO_MEMORY;
    if (self->stage == ROWS) {
        future->flag = walk->full;
        return kvg_fdb_index_rows(future, self->max_rows - walk->rows_left);
    }
    if (walk->full || !walk->reverse)
        kvg_buffer_put(&future->bytes, walk->full ? walk->last_key : self->last_edge);
    return 0;
}

static void advance(kvg_fdb_read *read, const kvg_fdb_reply *page)
{
    range_read *self = (range_read *)read;
    fdb_error_t error;
    while ((error = kvg_fdb_walk_step(&self->walk, page)) == 0 && self->walk.done &&
           self->stage < ROWS) {
        self->counted[self->stage] = self->walk.passed;
        begin_stage(self, self->stage + 1);
        page = NULL;
    }
    if (error == 0 && !self->walk.done)
        kvg_fdb_read_fetch(read, kvg_fdb_walk_request(&self->walk));
    else
        kvg_fdb_read_finish(read, error != 0 ? error : conclude(self));
}

static void ended(kvg_fdb_read *read)
{
    if (((range_read *)read)->frozen)
        kvg_fdb_draft_thaw(&read->operation.tr->attempt.draft);
}

static range_read *new_read(FDBTransaction *tr, bool snapshot)
{
    static const kvg_fdb_read_kind kind = {advance, ended};
    range_read *self = kvg_fdb_read_new(sizeof *self, tr, &kind);
    self->snapshot = snapshot;
    self->last_edge = kvg_fdb_transaction_read_end(tr);
    self->frozen = kvg_fdb_sees_own_writes(tr, snapshot);
    if (self->frozen)
        self->view = kvg_fdb_draft_freeze(&tr->attempt.draft);
    self->write_count = tr->attempt.draft.write_count;
    tr->attempt.has_read = true;
    return self;
}

static bool set_selector(range_read *self, stage which, kvg_fdb_selector given)
{
    kvg_range around;
    if (!kvg_fdb_range_of_key(kvg_fdb_shorten_key(given.key), &self->read.operation.tr->arena,
                              &around))
        return false;
    self->selectors[which] = (selector){
        lower(given.or_equal ? around.end : around.begin, self->last_edge), given.offset};
    return true;
}

static FDBFuture *start(range_read *self, stage first, bool has_selectors)
{
    if (has_selectors) {
        begin_stage(self, first);
        advance(&self->read, NULL);
    } else {
        kvg_fdb_read_finish(&self->read, KVG_FDB_NO_MEMORY);
    }
    return &self->read.operation.future;
}

static fdb_error_t admit(FDBTransaction *tr, kvg_bytes begin, kvg_bytes end)
{
    const fdb_error_t error = kvg_fdb_transaction_admit(tr);
    return error != 0 || kvg_fdb_transaction_may_read(tr, begin, end) ? error
                                                                      : KVG_FDB_KEY_OUTSIDE_RANGE;
}

FDBFuture *fdb_transaction_get_key(FDBTransaction *tr, const uint8_t *key, int key_length,
                                   fdb_bool_t or_equal, int offset, fdb_bool_t snapshot)
{
    const kvg_bytes name = kvg_fdb_argument(key, key_length);
    kvg_fdb_lock();
    const fdb_error_t error = admit(tr, name, name);
    if (error != 0)
        return kvg_fdb_unlock_with_future(kvg_fdb_future_ready(error));
    range_read *self = new_read(tr, snapshot);
    return kvg_fdb_unlock_with_future(
        start(self, KEY, set_selector(self, BEGIN, (kvg_fdb_selector){name, or_equal, offset})));
}

/* How many bytes the streaming mode wants in this batch. */
static fdb_error_t mode_bytes(FDBStreamingMode mode, int iteration, uint64_t *out)
{
    enum { SMALL = 256, MEDIUM = 1000, LARGE = 4096, SERIAL = 120000 };
    switch (mode) {
    case FDB_STREAMING_MODE_EXACT:
        *out = KVG_FDB_NO_LIMIT;
        return 0;
    case FDB_STREAMING_MODE_SMALL:
        *out = SMALL;
        return 0;
    case FDB_STREAMING_MODE_MEDIUM:
        *out = MEDIUM;
        return 0;
    case FDB_STREAMING_MODE_LARGE:
        *out = LARGE;
        return 0;
    case FDB_STREAMING_MODE_SERIAL:
    case FDB_STREAMING_MODE_WANT_ALL:
        *out = SERIAL;
        return 0;
    case FDB_STREAMING_MODE_ITERATOR:
        *out = LARGE;
        for (int i = 1; i < iteration && *out < SERIAL; i++)
            *out = KVG_MIN(*out * 3 / 2, SERIAL);
        return iteration >= 1 ? 0 : KVG_FDB_INVALID_OPERATION;
    }
    return KVG_FDB_INVALID_OPERATION;
}

static uint64_t limit_of(int limit)
{
    return limit > 0 ? (uint64_t)limit : KVG_FDB_NO_LIMIT;
}

fdb_error_t kvg_fdb_query_limit(kvg_fdb_query *query, int limit, int target_bytes,
                                FDBStreamingMode mode, int iteration)
{
    if (limit < -1 || target_bytes < -1)
        return KVG_FDB_RANGE_LIMITS_INVALID;
    if (mode == FDB_STREAMING_MODE_EXACT && limit <= 0 && target_bytes <= 0)
        return KVG_FDB_EXACT_WITHOUT_LIMITS;
    uint64_t batch_bytes = 0;
    const fdb_error_t error = mode_bytes(mode, iteration, &batch_bytes);
    query->max_rows = limit_of(limit);
    query->max_bytes = KVG_MIN(limit_of(target_bytes), batch_bytes);
    return error;
}

FDBFuture *kvg_fdb_range(FDBTransaction *tr, const kvg_fdb_query *query, kvg_fdb_observer *observer)
{
    range_read *self = new_read(tr, query->snapshot);
    self->read.observer = observer;
    self->max_rows = query->max_rows;
    self->max_bytes = query->max_bytes;
    self->reverse = query->reverse;
    self->refuses_own_writes = query->refuses_own_writes;
    if (kvg_bytes_equal(query->end.key, KVG_FDB_METADATA_VERSION_END))
        self->last_edge = higher(self->last_edge, KVG_FDB_METADATA_VERSION_END);
    const bool has_selectors =
        set_selector(self, BEGIN, query->begin) && set_selector(self, END, query->end);
    /* Such a range is empty whatever the database holds, so it goes straight to no rows. */
    const bool inverted =
        query->begin.offset >= query->end.offset &&
        kvg_bytes_compare(self->selectors[BEGIN].anchor, self->selectors[END].anchor) >= 0;
    return start(self, inverted ? ROWS : BEGIN, has_selectors);
}

FDBFuture *fdb_transaction_get_range(FDBTransaction *tr, const uint8_t *begin_key, int begin_length,
                                     fdb_bool_t begin_or_equal, int begin_offset,
                                     const uint8_t *end_key, int end_length,
                                     fdb_bool_t end_or_equal, int end_offset, int limit,
                                     int target_bytes, FDBStreamingMode mode, int iteration,
                                     fdb_bool_t snapshot, fdb_bool_t reverse)
{
    const kvg_bytes begin = kvg_fdb_argument(begin_key, begin_length);
    const kvg_bytes end = kvg_fdb_argument(end_key, end_length);
    kvg_fdb_query query = {{begin, begin_or_equal, begin_offset},
                           {end, end_or_equal, end_offset},
                           .snapshot = snapshot,
                           .reverse = reverse};
    fdb_error_t error = kvg_fdb_query_limit(&query, limit, target_bytes, mode, iteration);
    kvg_fdb_lock();
    if (error == 0 && kvg_fdb_special_answers(tr, begin, end))
        return kvg_fdb_unlock_with_future(kvg_fdb_special_range(tr, &query));
    if (error != 0 || (error = admit(tr, begin, end)) != 0)
        return kvg_fdb_unlock_with_future(kvg_fdb_future_ready(error));
    return kvg_fdb_unlock_with_future(kvg_fdb_range(tr, &query, NULL));
}
