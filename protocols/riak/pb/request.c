#include "protocols/riak/pb/request.h"

#include "protocols/riak/query.h"
#include "protocols/riak/types.h"

static bool fail_unknown_type(kvg_bytes name, kvg_riak_wording wording, kvg_error *err)
{
    switch (wording) {
    case KVG_RIAK_AS_OBJECTS_DO:
        break;
    case KVG_RIAK_AS_BUCKETS_DO:
        return kvg_fail(err, KVG_INVALID, "No bucket-type named '%.*s'", KVG_PRINT(name));
    case KVG_RIAK_AS_TYPES_DO:
        return kvg_fail(err, KVG_INVALID, "Invalid bucket type: <<\"%.*s\">>", KVG_PRINT(name));
    case KVG_RIAK_AS_DATATYPES_DO:
        return kvg_fail(err, KVG_INVALID, "Error no bucket type `<<\"%.*s\">>`", KVG_PRINT(name));
    }
    return kvg_fail(err, KVG_INVALID, "no_type");
}

static bool check_not_empty(const kvg_riak_request *request, unsigned field, const char *what)
{
    return !kvg_riak_pb_has(&request->message, field) ||
           kvg_riak_pb_bytes(&request->message, field).size > 0 ||
           kvg_fail(request->err, KVG_INVALID, "%s cannot be zero-length", what);
}

bool kvg_riak_pb_name_bucket(kvg_riak_request *request, unsigned bucket_field, unsigned type_field,
                             kvg_riak_wording wording)
{
    kvg_riak_client *client = request->client;
    const kvg_bytes type_name = kvg_riak_pb_bytes(&request->message, type_field);
    const kvg_riak_type *type = client->settings->types;
    if (!check_not_empty(request, bucket_field, "Bucket") ||
        !check_not_empty(request, type_field, "Type") ||
        (type_name.size > 0 &&
         !kvg_riak_type_find(client, type_name, request->arena, &type, request->err)))
        return false;
    if (type == NULL)
        return fail_unknown_type(type_name, wording, request->err);
    return kvg_riak_bucket_name(client, type, kvg_riak_pb_bytes(&request->message, bucket_field),
                                request->arena, &request->bucket, request->err);
}

bool kvg_riak_pb_read_key(kvg_riak_request *request, unsigned field, kvg_bytes *out)
{
    if (!kvg_riak_pb_has(&request->message, field))
        return kvg_riak_random_token(request->arena, out, request->err);
    *out = kvg_riak_pb_bytes(&request->message, field);
    return check_not_empty(request, field, "Key") && kvg_riak_check_key(*out, request->err);
}

bool kvg_riak_pb_ask_quorums(kvg_riak_request *request, const uint8_t fields[KVG_RIAK_QUORUMS])
{
    for (kvg_riak_quorum_id id = 0; id < KVG_RIAK_QUORUMS; id++) {
        if (!kvg_riak_pb_has(&request->message, fields[id]))
            continue;
        /* Some clients write the words as negative numbers of 64 bits. */
        const kvg_riak_quorum quorum = (uint32_t)kvg_riak_pb_number(&request->message, fields[id]);
        if (!kvg_riak_ask_quorum(&request->bucket, id, quorum, request->err))
            return false;
    }
    return true;
}

size_t kvg_riak_pb_begin_reply(const kvg_riak_request *request)
{
    return kvg_riak_pb_begin_frame(request->out, request->reply_code);
}

bool kvg_riak_pb_send(const kvg_riak_request *request)
{
    return request->conn != NULL ? kvg_conn_drain(request->conn)
                                 : request->out->size <= KVG_RIAK_MAX_GATHERED_BYTES;
}

bool kvg_riak_pb_reply(const kvg_riak_request *request, kvg_bytes fields)
{
    kvg_buffer *out = request->out;
    const size_t frame = kvg_riak_pb_begin_reply(request);
    kvg_buffer_put(out, fields);
    kvg_riak_pb_end_frame(out, frame);
    return true;
}

bool kvg_riak_pb_reply_empty(kvg_riak_request *request)
{
    return kvg_riak_pb_reply(request, (kvg_bytes){0});
}
