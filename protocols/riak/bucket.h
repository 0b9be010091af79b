/* bucket.h: the objects and properties of a bucket, through the engine.
 *
 * A bucket is the collection `riak/TYPE/BUCKET`, which its first write creates. Properties that
 * were set through a request are layers (model/props.h) in `system/riak/types` and
 * `system/riak/buckets`, under the keys `TYPE` and `TYPE/BUCKET`. Nothing is cached: they are read
 * when a request needs them, and until the first is set there is no collection to read.
 *
 * On a replica, what only the primary can answer fails with KVG_READ_ONLY once its rights have been
 * checked: every change, and a get that has asked for `pr`, or for all of `r`. */
#pragma once

#include "gateway/engine/catalog.h"
#include "protocols/riak/client.h"
#include "protocols/riak/model/edit.h"

enum { KVG_RIAK_MAX_BUCKET_BYTES = 30000 };

#define KVG_RIAK_BUCKET_LAYERS KVG_LITERAL("system/riak/buckets")

/* What a request asks of a cluster beside its quorums, which only an upstream has a use for. */
typedef struct {
    uint64_t timeout_ms; /* 0 for none. */
    struct {
        bool given, value;
    } basic_quorum, notfound_ok;
} kvg_riak_tuning;

/* Lasts for one request. */
typedef struct {
    kvg_riak_client *client;
    kvg_arena *arena;
    const kvg_riak_type *type;
    kvg_bytes name;       /* Empty to stand for the type as a whole. */
    kvg_bytes collection; /* Its name, or for a type the start of its buckets' names. */
    kvg_store *upstream;  /* That has it, if the client is visiting (upstream/relay.h). */
    bool knows_props;
    kvg_riak_props props;
    bool reads_primary;
    unsigned asked; /* A bit for each of `quorums` that the request has given. */
    kvg_riak_quorum quorums[KVG_RIAK_QUORUMS];
    kvg_riak_tuning tuning;
} kvg_riak_bucket;

/* Only names the bucket, which need not exist. Fails with KVG_TOO_LARGE. */
bool kvg_riak_bucket_name(kvg_riak_client *client, const kvg_riak_type *type, kvg_bytes name,
                          kvg_arena *arena, kvg_riak_bucket *out, kvg_error *err);

static inline bool kvg_riak_bucket_is_untyped(const kvg_riak_bucket *bucket)
{
    return bucket->type == bucket->client->settings->types;
}

/* Takes the right to read. *out is NULL if the bucket was never written. */
bool kvg_riak_bucket_find(const kvg_riak_bucket *bucket, kvg_collection **out, kvg_error *err);

/* ---- Properties. Showing takes the right to read, and changing takes `admin`. ---- */

/* Fills bucket->props, for a user who has any right on the bucket. */
bool kvg_riak_load_props(kvg_riak_bucket *bucket, kvg_error *err);
/* All the properties, as a JSON object that the caller owns; or NULL. */
json_t *kvg_riak_show_props(kvg_riak_bucket *bucket, kvg_error *err);
bool kvg_riak_set_props(kvg_riak_bucket *bucket, json_t *changes, kvg_error *err);
bool kvg_riak_reset_props(kvg_riak_bucket *bucket, kvg_error *err);
/* Runs `op` on the record of its own layer. Checks no right. */
bool kvg_riak_run_on_own_layer(const kvg_riak_bucket *bucket, kvg_op *op, kvg_error *err);

/* ---- Objects ---- */

/* Takes one of the request's quorums, in place of the bucket's. A write then waits for `w` and `dw`
 * among the nodes that keep up, and for `pw` and `node_confirms` among those that exist. Fails with
 * KVG_RIAK_BAD_QUORUM. */
bool kvg_riak_ask_quorum(kvg_riak_bucket *bucket, kvg_riak_quorum_id id, kvg_riak_quorum quorum,
                         kvg_error *err);

/* The object as the bucket shows it, which is zeroed if there is none. */
bool kvg_riak_get(kvg_riak_bucket *bucket, kvg_bytes key, kvg_riak_object *out, kvg_error *err);

/* The same for a bucket and key that an object or a job names, and that may be ones which cannot
 * exist. */
bool kvg_riak_follow(kvg_riak_client *client, const kvg_riak_type *type, kvg_bytes name,
                     kvg_bytes key, kvg_arena *arena, kvg_riak_bucket *bucket, kvg_riak_object *out,
                     kvg_error *err);

/* For a caller that judges a write by the properties, of which a replica may have an old copy.
 * Fails with KVG_READ_ONLY there. */
bool kvg_riak_check_writable(const kvg_riak_bucket *bucket, kvg_error *err);

/* Both fill in the rest of the edit. `out` is optional, and gets the object as they leave it, which
 * takes the right to read too. They fail with KVG_UNSUPPORTED in a bucket with commit hooks. */
bool kvg_riak_store(kvg_riak_bucket *bucket, kvg_bytes key, kvg_riak_put *put, kvg_riak_object *out,
                    kvg_error *err);
/* Not for a bucket that an upstream has. */
bool kvg_riak_change_datatype(kvg_riak_bucket *bucket, kvg_bytes key, kvg_riak_update *update,
                              kvg_riak_object *out, kvg_error *err);

/* Such a write would store a client's clock, which model/clock.h rules out. */
static inline bool kvg_riak_refuse_as_is(kvg_error *err)
{
    return kvg_fail(err, KVG_UNSUPPORTED, "asis writes are not implemented");
}

static inline bool kvg_riak_check_key(kvg_bytes key, kvg_error *err)
{
    return key.size <= KVG_MAX_KEY_BYTES ||
           kvg_fail(err, KVG_TOO_LARGE, "a key may have %d bytes", KVG_MAX_KEY_BYTES);
}

/* Makes up what nobody can guess, for a new key or a multipart boundary. */
bool kvg_riak_random_token(kvg_arena *arena, kvg_bytes *out, kvg_error *err);
