/* request.h: one Protocol Buffers request on its way through a handler, and what handlers share. */
#pragma once

#include "gateway/net/conn.h"
#include "protocols/riak/bucket.h"
#include "protocols/riak/wire/protobuf.h"

typedef struct {
    kvg_conn *conn; /* NULL for a sample, which no client waits for. */
    kvg_buffer *out;
    kvg_bytes frame;
    kvg_riak_client *client;
    kvg_arena *arena;
    kvg_error *err;
    unsigned reply_code;
    kvg_riak_pb_message message;
    kvg_riak_bucket bucket; /* Set by kvg_riak_pb_name_bucket. */
} kvg_riak_request;

/* A handler writes its reply, or fills request->err, which is put in Riak's words. It does not park
 * with half a frame written, and one that fails leaves none. */
typedef bool kvg_riak_handler(kvg_riak_request *request);

kvg_riak_handler kvg_riak_pb_get, kvg_riak_pb_put, kvg_riak_pb_delete, kvg_riak_pb_preflist;
kvg_riak_handler kvg_riak_pb_get_bucket, kvg_riak_pb_set_bucket, kvg_riak_pb_reset_bucket;
kvg_riak_handler kvg_riak_pb_get_type, kvg_riak_pb_set_type;
kvg_riak_handler kvg_riak_pb_list_buckets, kvg_riak_pb_list_keys, kvg_riak_pb_index;
kvg_riak_handler kvg_riak_pb_fold_objects, kvg_riak_pb_mapreduce;
kvg_riak_handler kvg_riak_pb_fetch_datatype, kvg_riak_pb_update_datatype;
kvg_riak_handler kvg_riak_pb_get_counter, kvg_riak_pb_update_counter;

/* For a client that is visiting. The first names the request's bucket, and is true if an upstream
 * has it; the second is then its handler. The third is for a job that has been placed there. */
bool kvg_riak_pb_find_upstream(kvg_riak_request *request);
kvg_riak_handler kvg_riak_pb_pass_on;
bool kvg_riak_pb_pass_on_job(kvg_riak_request *request, const kvg_error *refusal);

/* Each of Riak's services has its own way to say that a bucket type does not exist. */
typedef enum {
    KVG_RIAK_AS_OBJECTS_DO,
    KVG_RIAK_AS_BUCKETS_DO,
    KVG_RIAK_AS_TYPES_DO,
    KVG_RIAK_AS_DATATYPES_DO,
} kvg_riak_wording;

/* From these fields of the message. With `bucket_field` 0 it names the type as a whole, and with
 * `type_field` 0 the type is the default one. */
bool kvg_riak_pb_name_bucket(kvg_riak_request *request, unsigned bucket_field, unsigned type_field,
                             kvg_riak_wording wording);
/* Makes one up if the field is absent. */
bool kvg_riak_pb_read_key(kvg_riak_request *request, unsigned field, kvg_bytes *out);
/* `fields` has the field of each quorum, or 0. */
bool kvg_riak_pb_ask_quorums(kvg_riak_request *request, const uint8_t fields[KVG_RIAK_QUORUMS]);

/* Returns where the frame starts, for kvg_riak_pb_end_frame on request->out. */
size_t kvg_riak_pb_begin_reply(const kvg_riak_request *request);
/* Between the frames of a stream. May park. False if the client has gone. */
bool kvg_riak_pb_send(const kvg_riak_request *request);
/* A reply with no fields, or with only these, which are encoded already. Both are true. */
bool kvg_riak_pb_reply(const kvg_riak_request *request, kvg_bytes fields);
bool kvg_riak_pb_reply_empty(kvg_riak_request *request);
