/* predicate.h: what a query asks of a secondary index.
 *
 *   field   | 1 | name size | bin name | particle type | size: 4 | first | size: 4 | last | */
#pragma once

#include "protocols/aerospike/model/geo/cells.h"
#include "protocols/aerospike/model/index.h"

/* Borrows from the request. */
typedef struct {
    kvg_bytes index_name;   /* Empty if the index is known by its spec. */
    kvg_as_index_spec spec; /* Beside a name, only its type counts. */
    kvg_bytes string;
    kvg_as_shape shape;
    /* The numbers to look at, in ascending order. Both ends are included. */
    struct {
        int64_t first, last;
    } spans[KVG_AS_MAX_COVER_CELLS];
    size_t span_count;
} kvg_as_predicate;

bool kvg_as_predicate_read(const kvg_as_message *request, kvg_arena *arena, kvg_as_predicate *out,
                           kvg_error *err);

/* Whether the record has a value that matches, and if so the least number that it is found under,
 * or the first that is below `enough`. To take the record only under its least is to take it once,
 * with no memory of what was taken. */
bool kvg_as_predicate_test(const kvg_as_predicate *predicate, const kvg_as_index *index,
                           const kvg_as_subject *subject, int64_t enough, bool *matches,
                           int64_t *least, kvg_error *err);
