/* translate.h: what bucket.h and query.h do, for a bucket that an upstream has. Each call becomes a
 * request in Protocol Buffers, and each refusal a failure such as the engine's path would give. */
#pragma once

#include "protocols/riak/query.h"

/* ---- objects.c ---- */

/* Gives the upstream's refusal the code that fits its words. */
bool kvg_riak_fail_as_upstream(bool was_write, kvg_error *err);

bool kvg_riak_upstream_get(kvg_riak_bucket *bucket, kvg_bytes key, kvg_riak_object *out,
                           kvg_error *err);
/* A condition is tested by a read, as Riak does it. */
bool kvg_riak_upstream_store(kvg_riak_bucket *bucket, kvg_bytes key, const kvg_riak_put *put,
                             kvg_riak_object *out, kvg_error *err);

/* A data type as a client is shown it. */
typedef struct {
    bool found;
    kvg_riak_crdt state;
    kvg_bytes token; /* An upstream's context, which stands for the state's clock. */
} kvg_riak_view;

bool kvg_riak_upstream_fetch(kvg_riak_bucket *bucket, kvg_bytes key, kvg_riak_kind kind,
                             kvg_riak_view *out, kvg_error *err);
/* `out` is optional. */
bool kvg_riak_upstream_update(kvg_riak_bucket *bucket, kvg_bytes key, const kvg_riak_update *update,
                              kvg_riak_view *out, kvg_error *err);

/* Sets in `props` those that Protocol Buffers carry. Checks no right. */
bool kvg_riak_upstream_read_props(const kvg_riak_bucket *bucket, json_t *props, kvg_error *err);
/* Takes checked changes, and leaves in them those that are the application's own. Fails with
 * KVG_UNSUPPORTED if it would change one of Riak's that Protocol Buffers lack. */
bool kvg_riak_upstream_set_props(kvg_riak_bucket *bucket, json_t *changes, kvg_error *err);
bool kvg_riak_upstream_reset_props(kvg_riak_bucket *bucket, kvg_error *err);

/* ---- queries.c ---- */

/* Runs a query of keys to its end. */
bool kvg_riak_upstream_query(kvg_riak_query *query, uint64_t timeout_ms, kvg_riak_reader *reader,
                             kvg_error *err);
/* Gives the reader the type's buckets that upstreams have, and leaves the query to go on. */
bool kvg_riak_upstream_buckets(kvg_riak_query *query, kvg_riak_reader *reader, kvg_error *err);
