/* ring.h: the node and the ring that clients are shown: those of a Riak that runs on one machine
 * with its default settings. They place nothing, since routes do that. */
#pragma once

#include "protocols/riak/bucket.h"

/* Of the Riak whose interfaces these are. Clients turn features on by it, and need three integers.
 */
#define KVG_RIAK_VERSION "3.2.3"

enum { KVG_RIAK_PARTITIONS = 64 };

/* The partitions that hold a key's copies. All are KVG_RIAK_NODE's. */
typedef struct {
    uint8_t partitions[KVG_RIAK_PARTITIONS];
    size_t count;
} kvg_riak_preflist;

/* For a user who has any right on the bucket. */
bool kvg_riak_preflist_of(kvg_riak_bucket *bucket, kvg_bytes key, kvg_riak_preflist *out,
                          kvg_error *err);
