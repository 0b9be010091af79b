/* The requests that an upstream answers, which go there as they came. */
#include "protocols/riak/pb/request.h"
#include "protocols/riak/upstream/job.h"
#include "protocols/riak/upstream/relay.h"

enum { AS_IS = 13 }; /* RpbPutReq */

typedef struct {
    kvg_execution execution;
    kvg_riak_request *request;
    kvg_bytes new_key; /* For the reply to name. */
} passage;

static void put_error(kvg_buffer *out, kvg_bytes body)
{
    enum { WORDS = 1, CODE };
    kvg_bytes words = {0};
    kvg_riak_pb_next(&body, WORDS, &words);
    const kvg_riak_pb_mark mark = kvg_riak_pb_begin(out, WORDS, 0);
    kvg_riak_pb_put_without_hosts(out, words);
    kvg_riak_pb_end(out, mark);
    kvg_riak_pb_put_number(out, CODE, 0);
}

static bool pass_back(kvg_execution *execution, kvg_bytes frame, kvg_error *err)
{
    enum { NEW_OBJECT_KEY = 3, NEW_DATATYPE_KEY = 1 };
    const passage *self = (const passage *)execution;
    const unsigned code = kvg_riak_pb_code_of(frame);
    kvg_buffer *out = self->request->out;
    const size_t start = kvg_riak_pb_begin_frame(out, code);
    if (code == KVG_RIAK_PB_ERROR)
        put_error(out, kvg_riak_pb_body_of(frame));
    else
        kvg_buffer_put(out, kvg_riak_pb_body_of(frame));
    if (code != KVG_RIAK_PB_ERROR && self->new_key.size > 0)
        kvg_riak_pb_put_bytes(out, code == KVG_RIAK_PB_PUT + 1 ? NEW_OBJECT_KEY : NEW_DATATYPE_KEY,
                              self->new_key);
    kvg_riak_pb_end_frame(out, start);
    return kvg_riak_pb_is_last(execution->request, frame) || kvg_riak_pb_send(self->request) ||
           kvg_fail(err, KVG_UNAVAILABLE, "the client has gone");
}

static bool returns_body(const kvg_riak_pb_message *message, unsigned code)
{
    enum { BODY = 7, HEAD = 11, DATATYPE_BODY = 9 };
    if (code == KVG_RIAK_PB_PUT)
        return kvg_riak_pb_number(message, BODY) || kvg_riak_pb_number(message, HEAD);
    return (code == KVG_RIAK_PB_UPDATE_COUNTER && kvg_riak_pb_number(message, BODY)) ||
           (code == KVG_RIAK_PB_UPDATE_DATATYPE && kvg_riak_pb_number(message, DATATYPE_BODY));
}

/* The key is made up here, so that the migration knows it even if the reply is lost. */
static bool amend(passage *self, kvg_bytes key)
{
    const kvg_riak_request *request = self->request;
    const unsigned code = kvg_riak_pb_code_of(request->frame);
    const kvg_riak_pb_layout *layout = kvg_riak_pb_layout_of(code);
    const kvg_bytes token = kvg_riak_pb_bytes(&request->message, layout->token);
    if (layout->key != 0 && !kvg_riak_pb_has(&request->message, layout->key))
        self->new_key = key;
    if (self->new_key.size == 0 && !kvg_riak_relay_doubts(&request->bucket, token))
        return true;
    kvg_buffer amended = kvg_buffer_in(request->arena);
    kvg_buffer_put(&amended, request->frame);
    kvg_riak_pb_put_bytes(&amended, layout->key, key);
    return kvg_riak_relay_put_token(&request->bucket, code, key, token, &amended, request->err) &&
           kvg_riak_pb_end_request(&amended, &self->execution.request, request->err);
}

bool kvg_riak_pb_find_upstream(kvg_riak_request *request)
{
    const unsigned code = kvg_riak_pb_code_of(request->frame);
    const kvg_riak_pb_layout *layout = kvg_riak_pb_layout_of(code);
    /* A list of buckets is gathered from every store. */
    if ((layout->bucket == 0 && layout->type == 0) || code == KVG_RIAK_PB_LIST_BUCKETS)
        return false;
    /* Our own handler has the words for a name that is wrong. */
    return kvg_riak_pb_name_bucket(request, layout->bucket, layout->type, KVG_RIAK_AS_OBJECTS_DO) &&
           request->bucket.upstream != NULL;
}

bool kvg_riak_pb_pass_on(kvg_riak_request *request)
{
    const kvg_riak_bucket *bucket = &request->bucket;
    const unsigned code = kvg_riak_pb_code_of(request->frame);
    const unsigned key_field = kvg_riak_pb_layout_of(code)->key;
    passage self = {kvg_riak_pb_execution(request->frame, pass_back), .request = request};
    kvg_bytes key = {0};
    if ((key_field != 0 && !kvg_riak_pb_read_key(request, key_field, &key)) ||
        !kvg_riak_relay_check(bucket, code, returns_body(&request->message, code), request->err) ||
        !amend(&self, key))
        return false;
    if (code == KVG_RIAK_PB_PUT && kvg_riak_pb_number(&request->message, AS_IS))
        kvg_upstream_unserved(request->client->session, bucket->collection, "an `asis` write");
    return kvg_riak_relay(bucket, key, &self.execution, request->err);
}

bool kvg_riak_pb_pass_on_job(kvg_riak_request *request, const kvg_error *refusal)
{
    passage self = {kvg_riak_pb_execution(request->frame, pass_back), .request = request};
    return kvg_riak_job_relay(&request->bucket, refusal, &self.execution, request->err);
}
