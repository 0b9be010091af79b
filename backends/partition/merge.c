/* A scan of all the members, as one.
 *
 * Each member is asked for its likely share of the page, and a little more. The merge cannot pass
 * the last row of a member that has others to come, so there it ends the page if that is half full,
 * and otherwise asks that member again. What is fetched and not used is therefore about one page,
 * plus a row or two a member. */
#include <math.h>

#include "backends/partition/partition.h"
#include "gateway/ir/key.h"

typedef struct {
    kvg_table *part;
    kvg_page_request request;
    kvg_page page; /* The rows not yet merged. */
} source;

typedef struct {
    kvg_table *table;
    kvg_arena *arena;
    bool reverse;
    source *sources;
    source **heap; /* Those that have rows; the one with the next row is first. */
    size_t heap_count;
} merge;

static bool fetch(source *self, kvg_arena *arena, kvg_error *err)
{
    return self->part->store->calls->scan(self->part, &self->request, arena, &self->page, err);
}

static bool start_source(void *context, size_t position, kvg_error *err)
{
    merge *self = context;
    source *started = &self->sources[position];
    if (!kvg_partition_part(self->table, position, &started->part, err) ||
        !fetch(started, self->arena, err))
        return false;
    if (started->page.count > 0)
        self->heap[self->heap_count++] = started;
    return true;
}

static bool comes_before(const merge *self, const source *a, const source *b)
{
    return (kvg_bytes_compare(a->page.rows->position, b->page.rows->position) < 0) != self->reverse;
}

static void sift_down(merge *self, size_t at)
{
    source **heap = self->heap, *sinking = heap[at];
    for (size_t child; (child = 2 * at + 1) < self->heap_count; at = child) {
        child += child + 1 < self->heap_count && comes_before(self, heap[child + 1], heap[child]);
        if (!comes_before(self, heap[child], sinking))
            break;
        heap[at] = heap[child];
    }
    heap[at] = sinking;
}

/* A member's count of rows is binomial, so two deviations above the mean are seldom too few. */
static kvg_page_request share_of(kvg_page_request whole, size_t members)
{
    const size_t rows = whole.max_rows / members, bytes = whole.max_bytes / members;
    whole.max_rows = rows + KVG_MIN(2 * (size_t)sqrt((double)rows) + 1, whole.max_rows - rows);
    whole.max_bytes = bytes + KVG_MIN(bytes / 2 + 1, whole.max_bytes - bytes);
    return whole;
}

static bool fill_page(merge *self, const kvg_page_request *request, kvg_page *out, kvg_error *err)
{
    for (size_t i = self->heap_count / 2; i-- > 0;)
        sift_down(self, i);
    *out = (kvg_page){0};
    size_t bytes = 0;
    while (self->heap_count > 0) {
        source *next = self->heap[0];
        const kvg_row *row = next->page.rows++;
        out->rows = kvg_arena_extend(self->arena, out->rows, out->count, sizeof *row, err);
        if (out->rows == NULL)
            return false;
        out->rows[out->count++] = *row;
        bytes += row->position.size + row->record.value.size;

        if (--next->page.count == 0 && next->page.more) {
            if (out->count >= request->max_rows / 2 || bytes >= request->max_bytes / 2)
                break;
            if (!kvg_range_resume(&next->request.range, self->reverse, row->position, self->arena,
                                  err) ||
                !fetch(next, self->arena, err))
                return false;
        }
        if (next->page.count == 0)
            self->heap[0] = self->heap[--self->heap_count];
        sift_down(self, 0);
        if (out->count == request->max_rows || bytes >= request->max_bytes)
            break;
    }
    out->more = self->heap_count > 0;
    return true;
}

bool kvg_partition_scan(kvg_table *table, const kvg_page_request *request, kvg_arena *arena,
                        kvg_page *out, kvg_error *err)
{
    const kvg_partition *partition = (const kvg_partition *)table->store;
    const size_t count = partition->member_count;
    if (table->id == 0 || count == 1) {
        source whole = {.request = *request};
        const bool ok = kvg_partition_part(table, 0, &whole.part, err) && fetch(&whole, arena, err);
        *out = whole.page;
        return ok;
    }
    merge self = {table, arena, request->reverse, .sources = KVG_NEW(arena, source, count, err),
                  .heap = KVG_NEW(arena, source *, count, err)};
    if (self.sources == NULL || self.heap == NULL)
        return false;
    const kvg_page_request share = share_of(*request, count);
    for (size_t i = 0; i < count; i++)
        self.sources[i].request = share;
    return kvg_partition_each(partition, start_source, &self, err) &&
           fill_page(&self, request, out, err);
}
