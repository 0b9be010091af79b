/* spans.h: a map from disjoint key ranges to pointers, whose past states can be kept.
 *
 * It is a treap in an arena. While a state is frozen, a change copies the nodes on its path rather
 * than overwriting them, which is how a read in flight is spared the writes that follow it. Each
 * call takes logarithmic time, however many spans it replaces. It needs no lock of its own. */
#pragma once

#include "gateway/base/arena.h"
#include "protocols/fdb/wire/wire.h"

/* A state of the map is its root, and NULL is the empty one. */
typedef struct kvg_fdb_span kvg_fdb_span;
struct kvg_fdb_span {
    kvg_bytes begin, end;
    void *value;
    kvg_fdb_span *left, *right;
    uint32_t priority, epoch;
};

/* Zeroed is empty. */
typedef struct {
    kvg_fdb_span *root;
    uint32_t epoch; /* Nodes of earlier ones may belong to a frozen state. */
    uint32_t frozen;
    uint64_t random;
} kvg_fdb_spans;

/* Maps the range to `value`, or with NULL to nothing. It borrows the bounds for good. If it runs
 * out of memory it is false, and no state of the map can be trusted. */
bool kvg_fdb_spans_assign(kvg_fdb_spans *spans, kvg_arena *arena, kvg_range range, void *value);

/* The present state, which stays as it is until the matching thaw. */
const kvg_fdb_span *kvg_fdb_spans_freeze(kvg_fdb_spans *spans);
void kvg_fdb_spans_thaw(kvg_fdb_spans *spans);

/* The first span, or with `reverse` the last, that overlaps the range. NULL if none does. */
const kvg_fdb_span *kvg_fdb_spans_first(const kvg_fdb_span *root, kvg_range range, bool reverse);
/* The span that holds the key, or NULL. */
const kvg_fdb_span *kvg_fdb_spans_at(const kvg_fdb_span *root, kvg_bytes key);

/* Visits, in order, the spans that overlap the range. */
#define KVG_FDB_EACH_SPAN(span, root, range)                                                       \
    for (const kvg_fdb_span *(span) = kvg_fdb_spans_first(root, range, false); (span) != NULL;     \
         (span) = kvg_fdb_spans_first(                                                             \
             root, (kvg_range){(span)->end, (range).end, (range).endless}, false))

/* The range that holds just `key`, both of whose bounds are in one copy in the arena. */
bool kvg_fdb_range_of_key(kvg_bytes key, kvg_arena *arena, kvg_range *out);
