/* query.h: a query as a client words it, and what it asks of one thing.
 *
 * A thing's *place* in a query's order is the value that is sorted by, its date and its name. A
 * position in any index that is in that order ends with the same bytes, so a page can begin after a
 * place whichever index serves it. */
#pragma once

#include "protocols/things/model/index.h"

enum {
    KVG_QUERY_MAX_CONDITIONS = 16,
    KVG_QUERY_MAX_CHOICES = 100, /* The values that one condition lists. */
    KVG_QUERY_MAX_LIMIT = 1000,
};

/* The field has a value in one of the ranges. */
typedef struct {
    kvg_field field;
    const kvg_range *ranges;
    size_t range_count;
    bool is_equality; /* Each range is one value, its `begin`. */
} kvg_condition;

typedef struct {
    kvg_condition conditions[KVG_QUERY_MAX_CONDITIONS];
    size_t condition_count;
    uint64_t since_us, until_us; /* Of the date. Both count. */
    kvg_field sort;
    bool descending;
    size_t limit;
    kvg_bytes after; /* A place, or empty. */
} kvg_query;

/* *out borrows from `given`, and lives in `arena`. Fails with KVG_INVALID or KVG_TOO_LARGE. */
bool kvg_query_read(const json_t *given, kvg_arena *arena, kvg_query *out, kvg_error *err);

/* If the thing meets every condition, and has what is sorted by, leaves its place in *place. */
bool kvg_query_matches(const kvg_query *query, kvg_bytes name, const kvg_thing *thing,
                       kvg_buffer *place);

/* ---- Declared indexes, which are worded like the queries that they serve ---- */

/* Makes a site's definition from a list of {where, sort}. */
bool kvg_indexes_read(const json_t *given, kvg_arena *arena, kvg_bytes *out, kvg_error *err);
/* `schema` may be NULL. */
json_t *kvg_indexes_show(const kvg_things_schema *schema);
