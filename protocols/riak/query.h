/* query.h: listings and index queries, a page at a time, in constant memory.
 *
 * Hits come in order. Each page is read at one moment, and a key that exists throughout the query
 * is never missed. Deleted keys, and buckets with no live key, are left out. Between pages a query
 * holds nothing of the engine's, and its worker serves others. */
#pragma once

#include "protocols/riak/bucket.h"
#include "protocols/riak/pattern.h"

/* Of a reply that has to be held whole, and of what a MapReduce job or a link walk gathers. */
enum { KVG_RIAK_MAX_GATHERED_BYTES = 256 * 1024 * 1024 };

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
    bool by_index; /* It was asked for as an index query, be that `$key` or `$bucket`. */
    kvg_riak_pattern *pattern;
    kvg_buffer position;     /* Of the last row that it looked at. */
    kvg_buffer continuation; /* Once it has had all that it wanted. */
    struct {
        kvg_bytes index, first, last, pattern, continuation;
        bool sorted;
    } asked; /* For an upstream. */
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
/* Then to what follows the continuation of an earlier query. Accepts an empty one. */
bool kvg_riak_query_resume(kvg_riak_query *query, kvg_bytes continuation, kvg_error *err);
/* For a query that has had all that it wanted. It is base64, on both interfaces, of the last hit
 * as Riak encodes that, so a client can go on paging when a migration switches. */
void kvg_riak_query_put_continuation(const kvg_riak_query *query, kvg_buffer *out);

/* Lowers `wanted`. */
bool kvg_riak_query_count_hit(kvg_riak_query *query, kvg_riak_hit hit, kvg_error *err);

typedef struct kvg_riak_reader kvg_riak_reader;
struct kvg_riak_reader {
    /* Takes a page, which may be empty. The query is `done` at the last. */
    bool (*take)(kvg_riak_reader *reader, const kvg_riak_hit *hits, size_t count, kvg_error *err);
    /* After any other page, and outside the session, so that a slow client does not keep
     * what the engine has dropped from being freed. False if the client has gone. */
    bool (*send)(kvg_riak_reader *reader);
};

/* Sends, and lets the worker serve others. For a reader whose page is much work. Fails with
 * KVG_UNAVAILABLE if the client has gone. */
bool kvg_riak_reader_pause(kvg_riak_reader *reader, kvg_riak_client *client, kvg_error *err);

/* Hands the reader every page. What either has put in the bucket's arena is freed before the next.
 * Fails as that and kvg_riak_client_check_time do. */
bool kvg_riak_query_run(kvg_riak_query *query, uint64_t timeout_ms, kvg_riak_reader *reader,
                        kvg_error *err);

void kvg_riak_query_close(kvg_riak_query *query);
