/* The request that runs a MapReduce job. Its results are in the encoding that it came in. */
#include "protocols/riak/pb/request.h"
#include "protocols/riak/upstream/job.h"
#include "protocols/riak/wire/term_codec.h"

enum { JOB = 1, CONTENT_TYPE };
enum { PHASE = 1, RESULTS, DONE }; /* Of the reply. */

typedef struct {
    kvg_riak_outlet outlet;
    kvg_riak_request *request;
    bool is_erlang;
} reply;

static bool put_results(kvg_riak_outlet *outlet, size_t phase, kvg_riak_term results,
                        kvg_error *err)
{
    const reply *self = (const reply *)outlet;
    kvg_buffer *out = self->request->out;
    const size_t frame = kvg_riak_pb_begin_reply(self->request);
    kvg_riak_pb_put_number(out, PHASE, phase);
    const kvg_riak_pb_mark mark = kvg_riak_pb_begin(out, RESULTS, 0);
    (self->is_erlang ? kvg_riak_term_to_erlang : kvg_riak_term_to_json)(out, results);
    kvg_riak_pb_end(out, mark);
    kvg_riak_pb_end_frame(out, frame);
    return true;
}

static bool send_results(kvg_riak_outlet *outlet)
{
    return kvg_riak_pb_send(((const reply *)outlet)->request);
}

bool kvg_riak_pb_mapreduce(kvg_riak_request *request)
{
    kvg_error *err = request->err;
    const kvg_bytes type = kvg_riak_pb_bytes(&request->message, CONTENT_TYPE);
    reply self = {{put_results, send_results, .streams = true,
                   request->conn != NULL ? kvg_conn_client(request->conn) : NULL},
                  request,
                  kvg_bytes_equal(type, KVG_LITERAL("application/x-erlang-binary"))};
    if (!self.is_erlang && !kvg_bytes_equal(type, KVG_LITERAL("application/json")))
        return kvg_fail(err, KVG_INVALID, "{unknown_content_type,<<\"%.*s\">>}", KVG_PRINT(type));
    kvg_riak_term written;
    if (!(self.is_erlang ? kvg_riak_term_from_erlang : kvg_riak_term_from_json)(
            kvg_riak_pb_bytes(&request->message, JOB), request->arena, &written, err))
        return false;
    kvg_riak_job job;
    const bool is_read = kvg_riak_job_read(written, request->arena, &job, err);
    const kvg_error refusal = is_read ? (kvg_error){0} : *err;
    const kvg_error *lacked = is_read ? NULL : &refusal;
    kvg_riak_bucket *where = &request->bucket;
    const bool ok =
        kvg_riak_job_place(&job, lacked, request->client, request->arena, where, err) &&
        (where->upstream != NULL ? kvg_riak_pb_pass_on_job(request, lacked)
                                 : is_read && kvg_riak_job_run(&job, request->client,
                                                               request->arena, &self.outlet, err));
    kvg_riak_job_close(&job);
    if (!ok || where->upstream != NULL)
        return ok;
    kvg_buffer *out = request->out;
    const size_t frame = kvg_riak_pb_begin_reply(request);
    kvg_riak_pb_put_number(out, DONE, true);
    kvg_riak_pb_end_frame(out, frame);
    return true;
}
