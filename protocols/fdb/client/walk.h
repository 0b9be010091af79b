/* walk.h: a pass over a range of keys, either way, that merges the database's rows with the
 * transaction's own writes. It does no input or output: it says which page it needs next.
 *
 *   step(no page) -> done? -> fetch kvg_fdb_walk_request -> step(page) -> done? -> ... */
#pragma once

#include "protocols/fdb/client/draft.h"
#include "protocols/fdb/wire/wire.h"

#define KVG_FDB_NO_LIMIT UINT64_MAX

typedef struct {
    /* Given. The bounds must last as long as the arena. */
    kvg_arena *arena;
    kvg_fdb_view view;
    kvg_range range;
    bool reverse;
    uint64_t rows_left, bytes_left; /* It stops when either has run out. */
    kvg_buffer *rows; /* Gets the rows, as the wire has them. With NULL they are only counted. */

    /* Zero at the start. */
    bool done;
    bool full;          /* A limit ended it, at `last_key`. */
    kvg_bytes last_key; /* In the arena. */
    kvg_range passed;   /* Once it is done, the part of the range that decided its rows. */
    bool has_rows;
    kvg_range vacant; /* Once it is done, what it passed before the first of them. */
    unsigned pages;
} kvg_fdb_walk;

/* Goes as far as it can. `page` answers the last request, and is NULL the first time. */
fdb_error_t kvg_fdb_walk_step(kvg_fdb_walk *walk, const kvg_fdb_reply *page);
/* The RANGE that it needs next, but for the version. */
kvg_fdb_request kvg_fdb_walk_request(const kvg_fdb_walk *walk);
