/* search.h: finds a page of a query in a site's indexes.
 *
 * A *plan* is some ranges of one index that between them hold every match. Where a range is in the
 * query's order, it is read only as far as the page reaches. Otherwise all of it is. No statistics
 * say which plan is best, so they take turns, a batch each, and pool what they find, until one is
 * through. A page thus costs a small multiple of the best plan. */
#pragma once

#include "gateway/engine/catalog.h"
#include "protocols/things/model/query.h"

enum {
    KVG_SEARCH_MAX_PAGE_BYTES = 8 * 1024 * 1024,
    KVG_SEARCH_MAX_EXAMINED = 250000, /* A thing counts once more for each 4 KiB. */
};

/* The page, and the first match beyond it if there is one. */
typedef struct {
    kvg_row **rows; /* Their positions are places. */
    size_t count;
    bool has_more;     /* The last row is that match. */
    uint64_t examined; /* Index entries. */
} kvg_found;

/* `site` may be NULL, for one that has no things. The caller ends *out with kvg_found_free, however
 * this ends. Fails with KVG_TOO_LARGE once it has examined too much, and with KVG_SCHEMA_CHANGED.
 */
bool kvg_things_search(kvg_session *session, const kvg_collection_info *site,
                       const kvg_query *query, kvg_arena *arena, kvg_found *out, kvg_error *err);
void kvg_found_free(kvg_found *found);
