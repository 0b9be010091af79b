/* The resource that runs a MapReduce job. */
#include "protocols/riak/http/call.h"
#include "protocols/riak/model/refusal.h"
#include "protocols/riak/upstream/job.h"
#include "protocols/riak/wire/term_codec.h"

typedef struct {
    kvg_riak_outlet outlet;
    kvg_riak_call *call;
    const char *type;
    kvg_bytes boundary;
    kvg_riak_bucket where;
    const kvg_error *lacked; /* Why only an upstream can run the job, or NULL. */
    kvg_buffer body;         /* On the heap, since the job rewinds the arena. */
} reply;

static bool put_results(kvg_riak_outlet *outlet, size_t phase, kvg_riak_term results,
                        kvg_error *err)
{
    reply *self = (reply *)outlet;
    kvg_buffer *out = &self->body;
    if (outlet->streams) {
        kvg_riak_begin_json_part(out, self->boundary);
        kvg_buffer_printf(out, "{\"phase\":%zu,\"data\":", phase);
    } else if (out->size > 1) {
        kvg_buffer_put_byte(out, ',');
    }
    kvg_riak_term_to_json(out, results);
    if (outlet->streams)
        kvg_buffer_put_byte(out, '}');
    return !out->failed || kvg_fail_memory(err);
}

/* With nothing to send, this still tells whether the client is there. */
static bool send_results(kvg_riak_outlet *outlet)
{
    reply *self = (reply *)outlet;
    const kvg_bytes piece = outlet->streams ? kvg_buffer_bytes(&self->body) : (kvg_bytes){0};
    self->call->answered = !kvg_http_stream(self->call->request, self->type, piece);
    self->body.size -= piece.size;
    return !self->call->answered;
}

static bool run(reply *self, const kvg_riak_job *job)
{
    kvg_riak_call *call = self->call;
    const bool streams = self->outlet.streams;
    if (streams && !kvg_riak_choose_boundary(call, &self->boundary, &self->type))
        return false;
    /* One kept phase's results stand alone, and several are a list of them. */
    const bool nests = !streams && job->kept_count > 1;
    if (nests)
        kvg_buffer_put_byte(&self->body, '[');
    if (self->where.upstream != NULL
            ? !kvg_riak_job_relay_json(&self->where, self->lacked, call->request->body,
                                       &self->outlet, call->err)
            : !kvg_riak_job_run(job, call->client, call->arena, &self->outlet, call->err))
        return call->err->code == KVG_TIMEOUT &&
               kvg_riak_answer(call, 500, KVG_RIAK_JSON, "{\"error\":\"timeout\"}");
    if (streams)
        kvg_riak_end_parts(&self->body, self->boundary);
    else if (nests || self->body.size == 0)
        kvg_buffer_put(&self->body, kvg_text(nests ? "]" : "[]"));
    kvg_bytes body;
    if (!kvg_buffer_finish(&self->body, &body, call->err) ||
        !kvg_arena_copy(call->arena, body, &body, call->err))
        return false;
    kvg_http_reply(call->request, 200, self->type, body);
    return true;
}

/* Riak gives 400 for code that it does not have. */
static bool refuse_job(kvg_riak_call *call)
{
    if (call->err->code != KVG_UNSUPPORTED)
        return false;
    kvg_riak_client_note_failure(call->client, call->err);
    return kvg_riak_answer(call, 400, KVG_RIAK_TEXT, "%s\n", call->err->message);
}

bool kvg_riak_http_mapreduce(kvg_riak_call *call)
{
    const kvg_http_request *request = call->request;
    if (request->method != KVG_HTTP_POST)
        return kvg_fail(call->err, KVG_INVALID,
                        "POST a job here, as JSON: {\"inputs\": ..., \"query\": [...]}");
    kvg_bytes type = kvg_http_find(request, "content-type");
    if (!kvg_text_is(kvg_text_next_item(&type, ';'), KVG_RIAK_JSON))
        return kvg_riak_refuse(call, 415, "A job's Content-Type is " KVG_RIAK_JSON ".");
    reply self = {.outlet = {put_results, send_results, false, request->client},
                  .call = call,
                  .type = KVG_RIAK_JSON};
    kvg_riak_term written;
    if (!kvg_riak_flag(call, "chunked", &self.outlet.streams) ||
        !kvg_riak_term_from_json(request->body, call->arena, &written, call->err))
        return false;
    kvg_riak_job job;
    const bool is_read = kvg_riak_job_read(written, call->arena, &job, call->err);
    const kvg_error refusal = is_read ? (kvg_error){0} : *call->err;
    self.lacked = is_read ? NULL : &refusal;
    bool ok =
        kvg_riak_job_place(&job, self.lacked, call->client, call->arena, &self.where, call->err) &&
        (is_read || self.where.upstream != NULL) && run(&self, &job);
    /* Over Protocol Buffers an upstream does not say whether it is the code that it lacks. */
    if (!ok && !is_read && call->err->code == KVG_PROTOCOL &&
        call->err->protocol_code == KVG_RIAK_FAILED)
        *call->err = refusal;
    ok = ok || (!is_read && refuse_job(call));
    kvg_riak_job_close(&job);
    kvg_buffer_free(&self.body);
    return ok;
}
