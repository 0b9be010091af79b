#include "protocols/fdb/client/walk.h"

/* All here is in the walk's direction. An "edge" is a range's bound: the place just below that key.
 * walk->range is what is still ahead, and shrinks as the walk passes edges. */

enum { MAX_DOUBLINGS = 20 };

/* The rows of a page that have yet to be merged. */
typedef struct {
    bool has_row;
    kvg_fdb_row row;
    kvg_bytes rest;
    kvg_bytes known_edge; /* The page tells of every stored key before this. */
} cursor;

static bool precedes(const kvg_fdb_walk *walk, kvg_bytes edge, kvg_bytes other)
{
    const int order = kvg_bytes_compare(edge, other);
    return walk->reverse ? order > 0 : order < 0;
}

static bool row_precedes(const kvg_fdb_walk *walk, const cursor *page, kvg_bytes edge)
{
    return page->has_row && (kvg_bytes_compare(page->row.key, edge) < 0) != walk->reverse;
}

static kvg_bytes near_edge(const kvg_fdb_walk *walk, kvg_range range)
{
    return walk->reverse ? range.end : range.begin;
}

static kvg_bytes far_edge(const kvg_fdb_walk *walk, kvg_range range)
{
    return walk->reverse ? range.begin : range.end;
}

/* Moves on to `edge`, but never back or out of the range. */
static void pass(kvg_fdb_walk *walk, kvg_bytes edge)
{
    if (precedes(walk, far_edge(walk, walk->range), edge))
        edge = far_edge(walk, walk->range);
    if (!precedes(walk, near_edge(walk, walk->range), edge))
        return;
    if (walk->reverse)
        walk->range.end = walk->passed.begin = edge;
    else
        walk->range.begin = walk->passed.end = edge;
}

static void next_row(cursor *page)
{
    page->has_row = kvg_fdb_row_next(&page->rest, &page->row);
}

static fdb_error_t open_page(kvg_fdb_walk *walk, const kvg_fdb_reply *reply, cursor *out)
{
    *out = (cursor){.rest = reply->data, .known_edge = far_edge(walk, walk->range)};
    walk->pages++;
    next_row(out);
    if (!reply->flag)
        return 0;
    kvg_bytes last = out->row.key;
    for (cursor ahead = *out; ahead.has_row; next_row(&ahead))
        last = ahead.row.key;
    kvg_range around;
    if (!kvg_fdb_range_of_key(last, walk->arena, &around))
        return KVG_FDB_NO_MEMORY;
    out->known_edge = far_edge(walk, around);
    return 0;
}

static fdb_error_t take(kvg_fdb_walk *walk, kvg_fdb_row row)
{
    if (walk->rows != NULL)
        kvg_fdb_row_put(walk->rows, row);
    walk->rows_left--;
    walk->bytes_left -= KVG_MIN(walk->bytes_left, row.key.size + row.value.size);
    walk->full = walk->rows_left == 0 || walk->bytes_left == 0;
    if (walk->has_rows && !walk->full)
        return 0;

    kvg_range around;
    if (!kvg_fdb_range_of_key(row.key, walk->arena, &around))
        return KVG_FDB_NO_MEMORY;
    if (!walk->has_rows) {
        walk->has_rows = true;
        walk->vacant = walk->reverse
                           ? (kvg_range){.begin = around.end, .end = walk->passed.end}
                           : (kvg_range){.begin = walk->passed.begin, .end = around.begin};
    }
    walk->last_key = around.begin;
    pass(walk, far_edge(walk, around));
    return 0;
}

/* Takes the write that the walk has come to, in place of the stored rows that it covers. */
static fdb_error_t take_write(kvg_fdb_walk *walk, cursor *page, kvg_fdb_write *write,
                              kvg_range span)
{
    if (kvg_fdb_write_is_unreadable(write))
        return KVG_FDB_UNREADABLE;
    kvg_fdb_value value = {0};
    for (; row_precedes(walk, page, far_edge(walk, span)); next_row(page))
        value = (kvg_fdb_value){true, page->row.value};
    const fdb_error_t error = kvg_fdb_write_value(write, value, walk->arena, &value);
    pass(walk, far_edge(walk, span));
    return error != 0 || !value.present ? error
                                        : take(walk, (kvg_fdb_row){span.begin, value.bytes});
}

/* Returns when the walk is full, at its end, or in need of another page. */
static fdb_error_t merge(kvg_fdb_walk *walk, cursor *page)
{
    fdb_error_t error = 0;
    while (error == 0 && !walk->full) {
        const kvg_fdb_span *next =
            kvg_fdb_spans_first(walk->view.writes, walk->range, walk->reverse);
        const kvg_range span =
            next == NULL ? (kvg_range){0} : (kvg_range){.begin = next->begin, .end = next->end};
        const kvg_bytes stop = next == NULL ? far_edge(walk, walk->range) : near_edge(walk, span);
        for (; row_precedes(walk, page, stop); next_row(page))
            if ((error = take(walk, page->row)) != 0 || walk->full)
                return error;

        pass(walk, precedes(walk, page->known_edge, stop) ? page->known_edge : stop);
        if (next == NULL || precedes(walk, near_edge(walk, walk->range), stop))
            break;
        if (kvg_fdb_write_needs_stored(next->value) &&
            precedes(walk, page->known_edge, far_edge(walk, span)))
            break;
        error = take_write(walk, page, next->value, span);
    }
    return error;
}

fdb_error_t kvg_fdb_walk_step(kvg_fdb_walk *walk, const kvg_fdb_reply *page)
{
    cursor rows = {.known_edge = near_edge(walk, walk->range)};
    fdb_error_t error = 0;
    if (page == NULL)
        walk->passed = (kvg_range){.begin = rows.known_edge, .end = rows.known_edge};
    else
        error = open_page(walk, page, &rows);
    if (error == 0)
        error = merge(walk, &rows);
    if (!walk->has_rows)
        walk->vacant = walk->passed;
    walk->done = walk->full || kvg_range_is_empty(&walk->range);
    if (error == 0 && kvg_fdb_spans_first(walk->view.unreadable, walk->passed, false) != NULL)
        return KVG_FDB_UNREADABLE;
    return error;
}

/* Own writes may hide any number of stored rows, so each further page asks for twice as much. */
static uint32_t page_limit(const kvg_fdb_walk *walk, uint64_t left, uint64_t most)
{
    return (uint32_t)KVG_MIN(KVG_MIN(left, most) << KVG_MIN(walk->pages, MAX_DOUBLINGS), most);
}

kvg_fdb_request kvg_fdb_walk_request(const kvg_fdb_walk *walk)
{
    return (kvg_fdb_request){
        .kind = KVG_FDB_RANGE,
        .range = walk->range,
        .reverse = walk->reverse,
        /* An atomic operation needs the stored value even to tell whether its key is there. */
        .keys_only = walk->rows == NULL && walk->view.writes == NULL,
        .max_rows = page_limit(walk, walk->rows_left, KVG_FDB_MAX_PAGE_ROWS),
        .max_bytes = page_limit(walk, walk->bytes_left, KVG_FDB_MAX_PAGE_BYTES),
    };
}
