/* The requests about the properties of a bucket or a bucket type. */
#include "protocols/riak/pb/request.h"
#include "protocols/riak/wire/props_pb.h"

static bool show(kvg_riak_request *request)
{
    json_t *props = kvg_riak_show_props(&request->bucket, request->err);
    if (props == NULL)
        return false;
    kvg_buffer *out = request->out;
    const size_t frame = kvg_riak_pb_begin_reply(request);
    const kvg_riak_pb_mark mark = kvg_riak_pb_begin(out, 1, 0);
    kvg_riak_props_to_pb(out, props);
    kvg_riak_pb_end(out, mark);
    kvg_riak_pb_end_frame(out, frame);
    json_decref(props);
    return true;
}

static bool change(kvg_riak_request *request)
{
    enum { PROPS = 2 };
    json_t *changes =
        kvg_riak_props_from_pb(kvg_riak_pb_bytes(&request->message, PROPS), request->err);
    const bool ok = changes != NULL && kvg_riak_set_props(&request->bucket, changes, request->err);
    json_decref(changes);
    return ok && kvg_riak_pb_reply_empty(request);
}

static bool name_bucket(kvg_riak_request *request, unsigned type_field)
{
    return kvg_riak_pb_name_bucket(request, 1, type_field, KVG_RIAK_AS_BUCKETS_DO);
}

static bool name_type(kvg_riak_request *request)
{
    return kvg_riak_pb_name_bucket(request, 0, 1, KVG_RIAK_AS_TYPES_DO);
}

bool kvg_riak_pb_get_bucket(kvg_riak_request *request)
{
    return name_bucket(request, 2) && show(request);
}

bool kvg_riak_pb_set_bucket(kvg_riak_request *request)
{
    return name_bucket(request, 3) && change(request);
}

bool kvg_riak_pb_reset_bucket(kvg_riak_request *request)
{
    return name_bucket(request, 2) && kvg_riak_reset_props(&request->bucket, request->err) &&
           kvg_riak_pb_reply_empty(request);
}

bool kvg_riak_pb_get_type(kvg_riak_request *request)
{
    return name_type(request) && show(request);
}

bool kvg_riak_pb_set_type(kvg_riak_request *request)
{
    return name_type(request) && change(request);
}
