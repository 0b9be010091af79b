/* query.h: listings and index queries, a page at a time, in constant memory.
 *
 * Hits come in order. Each page is read at one moment, and a key that exists throughout the query
 * is never missed. Deleted keys, and buckets with no live key, are left out. Between pages a query
 * holds nothing of the engine's, so the caller may leave its session. */
#pragma once

#include "protocols/riak/bucket.h"

enum { KVG_RIAK_MAX_PATTERN_BYTES = 4096 };

typedef struct {
    kvg_bytes key;  /* Or a bucket's name. */
    kvg_bytes term; /* In a secondary index. */
} kvg_riak_hit;

typedef struct {
    kvg_riak_bucket *bucket; /* A type as a whole lists its buckets. */
    kvg_bytes index;         /* Empty when it goes through keys. */
    kvg_range range;
    uint64_t wanted; /* How many more hits to give. The caller may lower it at the start. */
    bool started;
    bool done;
    struct URegularExpression *pattern;
    kvg_buffer position; /* Of the last row that it looked at. */
} kvg_riak_query;

/* All of a bucket's keys, or of a type's buckets that the user may read. End every query with
 * kvg_riak_query_close. */
kvg_riak_query kvg_riak_query_all(kvg_riak_bucket *bucket);

/* Narrows it to an index's terms from `first` to `last`. The index may be `$key` or `$bucket`.
 * Fails as kvg_riak_entry_check does. */
bool kvg_riak_query_index(kvg_riak_query *query, kvg_bytes index, kvg_bytes first, kvg_bytes last,
                          kvg_error *err);
/* Then to the terms, or else keys, in which a regular expression is found. Fails with KVG_INVALID.
 */
bool kvg_riak_query_match(kvg_riak_query *query, kvg_bytes pattern, kvg_error *err);
/* Then to what follows the `position` at which an earlier query had all that it wanted. */
bool kvg_riak_query_resume(kvg_riak_query *query, kvg_bytes position, kvg_error *err);

/* The next hits, in the bucket's arena, which the caller may rewind before the next call. There may
 * be none though the query is not done. */
bool kvg_riak_query_next(kvg_riak_query *query, kvg_riak_hit **hits, size_t *count, kvg_error *err);

void kvg_riak_query_close(kvg_riak_query *query);
