/* call.h: one HTTP request on its way through a resource, and what resources share. */
#pragma once

#include "gateway/net/http.h"
#include "gateway/net/http_text.h"
#include "protocols/riak/bucket.h"

#define KVG_RIAK_JSON "application/json"
#define KVG_RIAK_TEXT "text/plain"

/* The three generations of URL. */
typedef enum {
    KVG_RIAK_URL_RIAK,    /* /riak/BUCKET/KEY */
    KVG_RIAK_URL_BUCKETS, /* /buckets/BUCKET/keys/KEY */
    KVG_RIAK_URL_TYPES,   /* /types/TYPE/buckets/BUCKET/keys/KEY */
} kvg_riak_url_style;

typedef struct {
    kvg_http_request *request;
    kvg_arena *arena;
    kvg_riak_client *client;
    kvg_riak_url_style style;
    kvg_riak_bucket bucket;
    kvg_bytes key;         /* Empty if the URL names none. */
    const kvg_bytes *rest; /* The unescaped segments that are the resource's to read. */
    size_t rest_count;
    kvg_error *err;
    bool answered;
} kvg_riak_call;

/* A resource replies and returns true, or returns false having either filled call->err, which the
 * router puts in Riak's words, or called one of the two below. */
typedef bool kvg_riak_resource(kvg_riak_call *call);

kvg_riak_resource kvg_riak_http_object;
kvg_riak_resource kvg_riak_http_datatype;
kvg_riak_resource kvg_riak_http_counter;
kvg_riak_resource kvg_riak_http_props;
kvg_riak_resource kvg_riak_http_keys;
kvg_riak_resource kvg_riak_http_buckets;
kvg_riak_resource kvg_riak_http_index;
kvg_riak_resource kvg_riak_http_walk;
kvg_riak_resource kvg_riak_http_preflist;
kvg_riak_resource kvg_riak_http_mapreduce;
kvg_riak_resource kvg_riak_http_ping;
kvg_riak_resource kvg_riak_http_stats;
kvg_riak_resource kvg_riak_http_resources;

/* Both reply, and are false: with exactly this text, or with a page that shows `cause`. */
bool kvg_riak_answer(kvg_riak_call *call, int status, const char *type, const char *format, ...)
    KVG_PRINTF(4);
bool kvg_riak_refuse(kvg_riak_call *call, int status, const char *cause);

/* A query parameter, unescaped. out->data is NULL if it is absent. */
bool kvg_riak_parameter(kvg_riak_call *call, const char *name, kvg_bytes *out);
/* Leaves *out alone if the parameter is absent. */
bool kvg_riak_flag(kvg_riak_call *call, const char *name, bool *out);
/* Gives the bucket the quorums, the time-out and the other parameters that tune a cluster. */
bool kvg_riak_check_tuning(kvg_riak_call *call);

/* Reads a clock that a client hands back as `what`. *out is NULL if `text` is empty. */
bool kvg_riak_read_clock(kvg_riak_call *call, const char *what, kvg_bytes text, kvg_bytes *token,
                         const kvg_riak_clock **out);

/* Appends the path of a bucket, or with a `key` that is not empty, of an object. */
void kvg_riak_put_path(kvg_buffer *out, kvg_riak_url_style style, kvg_bytes bucket, kvg_bytes key);
void kvg_riak_add_location(kvg_riak_call *call);

/* A multipart body. A part's headers follow its beginning. */
void kvg_riak_begin_part(kvg_buffer *out, kvg_bytes boundary);
void kvg_riak_begin_json_part(kvg_buffer *out, kvg_bytes boundary);
void kvg_riak_end_parts(kvg_buffer *out, kvg_bytes boundary);
void kvg_riak_reply_parts(kvg_riak_call *call, int status, kvg_bytes boundary,
                          const kvg_buffer *body);
/* For one that is streamed: makes up its boundary, and its content type. */
bool kvg_riak_choose_boundary(kvg_riak_call *call, kvg_bytes *boundary, const char **type);

/* Appends `"props":{...}`. */
bool kvg_riak_put_props(kvg_riak_call *call, kvg_buffer *out);
