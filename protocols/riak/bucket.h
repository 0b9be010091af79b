/* bucket.h: the objects and properties of a bucket, through the engine.
 *
 * A bucket is the collection `riak/TYPE/BUCKET`, which its first write creates. Properties that
 * were set through a request are layers (model/props.h) in `system/riak/types` and
 * `system/riak/buckets`, under the keys `TYPE` and `TYPE/BUCKET`. Nothing is cached: they are read
 * when a request needs them, and until the first is set there is no collection to read. */
#pragma once

#include "gateway/engine/catalog.h"
#include "protocols/riak/client.h"
#include "protocols/riak/model/edit.h"

enum { KVG_RIAK_MAX_BUCKET_BYTES = 30000 };

/* Lasts for one request. */
typedef struct {
    kvg_riak_client *client;
    kvg_arena *arena;
    const kvg_riak_type *type;
    kvg_bytes name;       /* Empty to stand for the type as a whole. */
    kvg_bytes collection; /* Its name, or for a type the start of its buckets' names. */
    bool knows_props;
    kvg_riak_props props;
} kvg_riak_bucket;

/* Only names the bucket, which need not exist. Fails with KVG_TOO_LARGE. */
bool kvg_riak_bucket_name(kvg_riak_client *client, const kvg_riak_type *type, kvg_bytes name,
                          kvg_arena *arena, kvg_riak_bucket *out, kvg_error *err);

/* Takes the right to read. *out is NULL if the bucket was never written. */
bool kvg_riak_bucket_find(const kvg_riak_bucket *bucket, kvg_collection **out, kvg_error *err);

/* ---- Properties. Showing takes the right to read, and changing takes `admin`. ---- */

/* Fills bucket->props, for a user who has any right on the bucket. */
bool kvg_riak_load_props(kvg_riak_bucket *bucket, kvg_error *err);
/* Appends all the properties, as a JSON object. */
bool kvg_riak_show_props(kvg_riak_bucket *bucket, kvg_buffer *out, kvg_error *err);
bool kvg_riak_set_props(kvg_riak_bucket *bucket, json_t *changes, kvg_error *err);
bool kvg_riak_reset_props(kvg_riak_bucket *bucket, kvg_error *err);

/* ---- Objects ---- */

/* The object as the bucket shows it, which is zeroed if there is none. */
bool kvg_riak_get(kvg_riak_bucket *bucket, kvg_bytes key, kvg_riak_object *out, kvg_error *err);

/* Both fill in the rest of the edit. `out` is optional, and gets the object as they leave it, which
 * takes the right to read too. They fail with KVG_UNSUPPORTED in a bucket with commit hooks. */
bool kvg_riak_store(kvg_riak_bucket *bucket, kvg_bytes key, kvg_riak_put *put, kvg_riak_object *out,
                    kvg_error *err);
bool kvg_riak_change_datatype(kvg_riak_bucket *bucket, kvg_bytes key, kvg_riak_update *update,
                              kvg_riak_object *out, kvg_error *err);

/* Appends a token that nobody can guess, for a new key or a multipart boundary. */
void kvg_riak_put_random_token(kvg_buffer *out);
