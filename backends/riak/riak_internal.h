/* riak_internal.h: the calls of gateway/ir/upstream.h, by the file that has each. */
#pragma once

#include <stdio.h>

#include "backends/upstream/upstream.h"
#include "protocols/riak/wire/client_pb.h"

enum { KVG_RIAK_SPOOLS = 8 }; /* Listings that can be under way at once, one for each migration. */

/* A bucket's keys in a file with no name, each after its size in four bytes. */
typedef struct {
    FILE *file; /* NULL if it is not in use. */
    uint64_t id;
    uint64_t size_bytes;
    uint64_t used_us;
} kvg_riak_spool;

typedef struct {
    kvg_upstream base;
    atomic_bool was_away; /* At the last probe. */
    kvg_riak_spool spools[KVG_RIAK_SPOOLS];
} kvg_riak_upstream;

/* ---- listing.c ---- */

bool kvg_riak_upstream_list(kvg_store *store, const kvg_subject *subject, kvg_listing *listing,
                            kvg_arena *arena, kvg_error *err);
/* Whether the bucket's backend has secondary indexes, as Bitcask has not. */
bool kvg_riak_upstream_has_indexes(kvg_store *store, kvg_bytes collection, kvg_arena *arena,
                                   bool *out, kvg_error *err);
void kvg_riak_spool_close(kvg_riak_spool *spool);

/* ---- records.c ---- */

bool kvg_riak_upstream_read(kvg_store *store, const kvg_subject *subject, kvg_pair *pairs,
                            size_t count, kvg_arena *arena, kvg_error *err);
bool kvg_riak_upstream_write(kvg_store *store, const kvg_subject *subject, const kvg_pair *pairs,
                             size_t count, kvg_arena *arena, kvg_error *err);

/* ---- review.c ---- */

bool kvg_riak_upstream_review(kvg_store *store, kvg_review *review, kvg_arena *arena,
                              kvg_error *err);
