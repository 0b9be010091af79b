#include "protocols/riak/upstream/job.h"

#include "gateway/engine/access.h"
#include "protocols/riak/mapreduce/function.h"
#include "protocols/riak/model/refusal.h"
#include "protocols/riak/types.h"
#include "protocols/riak/upstream/relay.h"
#include "protocols/riak/upstream/translate.h"
#include "protocols/riak/wire/term_codec.h"

static bool place_input(kvg_riak_client *client, const kvg_riak_target *input, kvg_arena *arena,
                        kvg_riak_bucket *out, kvg_error *err)
{
    const kvg_riak_type *type;
    out->upstream = NULL;
    if (!kvg_riak_type_find(client, input->type.size > 0 ? input->type : KVG_RIAK_DEFAULT_TYPE,
                            arena, &type, err))
        return false;
    return type == NULL || input->bucket.size == 0 ||
           (kvg_riak_bucket_name(client, type, input->bucket, arena, out, err) &&
            (out->upstream == NULL || kvg_riak_relay_check(out, KVG_RIAK_PB_GET, false, err)));
}

/* What one phase gives, a later one that reads takes for the names of objects. */
static bool can_reach_further(const kvg_riak_job *job)
{
    for (size_t i = 1; i < job->phase_count; i++)
        if (kvg_riak_function_reads(job->phases[i].function))
            return true;
    return false;
}

bool kvg_riak_job_place(const kvg_riak_job *job, const kvg_error *refusal, kvg_riak_client *client,
                        kvg_arena *arena, kvg_riak_bucket *where, kvg_error *err)
{
    *where = (kvg_riak_bucket){client, arena, .collection = KVG_RIAK_EVERYTHING};
    if (!client->is_visiting)
        return true;
    if (refusal != NULL) {
        if (refusal->code == KVG_UNSUPPORTED &&
            kvg_session_rights_everywhere(client->session) & KVG_RIGHT_ADMIN)
            where->upstream = kvg_upstream_leading(client->session, KVG_RIAK_EVERYTHING);
        return where->upstream == NULL || kvg_riak_check_writable(where, err);
    }
    if (can_reach_further(job))
        return true;
    if (job->targets.kind != KVG_RIAK_LIST)
        return place_input(client, &job->source, arena, where, err);
    kvg_bytes rest = job->targets.body;
    kvg_riak_target target;
    for (kvg_riak_term input; kvg_riak_term_next(&rest, &input);) {
        const kvg_store *so_far = where->upstream;
        const kvg_bytes last = where->collection;
        where->upstream = NULL;
        if (kvg_riak_target_read(input, &target) &&
            !place_input(client, &target, arena, where, err))
            return false;
        if (where->upstream == NULL || (so_far != NULL && so_far != where->upstream)) {
            where->upstream = NULL;
            break;
        }
        if (so_far != NULL && !kvg_bytes_equal(last, where->collection))
            where->collection = KVG_RIAK_EVERYTHING;
    }
    return true;
}

bool kvg_riak_job_relay(const kvg_riak_bucket *where, const kvg_error *refusal,
                        kvg_execution *execution, kvg_error *err)
{
    if (refusal == NULL)
        return kvg_riak_relay(where, (kvg_bytes){0}, execution, err);
    bool was_served;
    const bool ok = kvg_riak_relay_unnoted(where, execution, &was_served, err);
    if (was_served)
        kvg_upstream_unserved(where->client->session, KVG_RIAK_EVERYTHING, "a MapReduce job: %s",
                              refusal->message);
    return ok;
}

/* ---- Results for an outlet ---- */

typedef struct {
    kvg_execution execution;
    const kvg_riak_bucket *where;
    kvg_riak_outlet *outlet;
    kvg_buffer gathered[KVG_RIAK_MAX_PHASES]; /* Unless it streams. */
    size_t gathered_bytes;
} collector;

/* Results such as {error, notfound}, if they are all that a frame has, come as one object. */
static bool restore_pairs(kvg_riak_term *results, kvg_arena *arena, kvg_error *err)
{
    kvg_buffer pairs = kvg_buffer_in(arena);
    for (kvg_riak_term member, pair[2]; kvg_riak_term_next(&results->body, &member);) {
        kvg_riak_term_split(member, pair, 2);
        kvg_riak_term_put_pair(&pairs, (kvg_riak_term){KVG_RIAK_ATOM, pair[0].body}, pair[1]);
    }
    results->kind = KVG_RIAK_LIST;
    return kvg_buffer_finish(&pairs, &results->body, err);
}

static bool give(collector *self, size_t phase, kvg_riak_term results, kvg_error *err)
{
    kvg_riak_outlet *outlet = self->outlet;
    if (results.kind == KVG_RIAK_OBJECT && !restore_pairs(&results, self->where->arena, err))
        return false;
    if (results.kind != KVG_RIAK_LIST || phase >= KVG_RIAK_MAX_PHASES)
        return kvg_fail(err, KVG_UNAVAILABLE, "the upstream's results are malformed");
    if (outlet->streams)
        return (results.body.size == 0 || outlet->put(outlet, phase, results, err)) &&
               (outlet->send(outlet) || kvg_fail(err, KVG_UNAVAILABLE, "the client has gone"));
    kvg_buffer_put(&self->gathered[phase], results.body);
    self->gathered_bytes += results.body.size;
    return self->gathered_bytes <= KVG_RIAK_MAX_GATHERED_BYTES ||
           kvg_fail(err, KVG_TOO_LARGE, "a reply that is not chunked may have %d bytes",
                    KVG_RIAK_MAX_GATHERED_BYTES);
}

static bool take_results(kvg_execution *execution, kvg_bytes frame, kvg_error *err)
{
    enum { PHASE = 1, RESULTS };
    collector *self = (collector *)execution;
    kvg_arena *arena = self->where->arena;
    kvg_riak_pb_message reply;
    if (!kvg_riak_pb_read_reply(frame, "nb", &reply, err)) {
        if (err->code != KVG_PROTOCOL || err->message[0] != '{' || err->message[1] != '"')
            return kvg_riak_fail_as_upstream(false, err);
        err->protocol_code = KVG_RIAK_PHASE_FAILED;
        return false;
    }
    const kvg_arena_mark mark = kvg_arena_save(arena);
    kvg_riak_term results;
    if (kvg_riak_pb_has(&reply, RESULTS) &&
        !(kvg_riak_term_from_json(kvg_riak_pb_bytes(&reply, RESULTS), arena, &results, err) &&
          give(self, kvg_riak_pb_number(&reply, PHASE), results, err)))
        return false;
    kvg_arena_rewind(arena, mark);
    return true;
}

bool kvg_riak_job_relay_json(const kvg_riak_bucket *where, const kvg_error *refusal, kvg_bytes json,
                             kvg_riak_outlet *outlet, kvg_error *err)
{
    enum { JOB = 1, CONTENT_TYPE };
    kvg_buffer request = kvg_riak_pb_begin_request(KVG_RIAK_PB_MAPREDUCE, (kvg_bytes){0},
                                                   (kvg_bytes){0}, where->arena);
    kvg_riak_pb_put_bytes(&request, JOB, json);
    kvg_riak_pb_put_bytes(&request, CONTENT_TYPE, KVG_LITERAL("application/json"));
    kvg_bytes frame, results;
    if (!kvg_riak_pb_end_request(&request, &frame, err))
        return false;
    collector self = {kvg_riak_pb_execution(frame, take_results), where, .outlet = outlet};
    bool ok = kvg_riak_job_relay(where, refusal, &self.execution, err);
    for (size_t i = 0; i < KVG_RIAK_MAX_PHASES; i++) {
        ok = ok && kvg_buffer_finish(&self.gathered[i], &results, err) &&
             (results.size == 0 ||
              outlet->put(outlet, i, (kvg_riak_term){KVG_RIAK_LIST, results}, err));
        kvg_buffer_free(&self.gathered[i]);
    }
    return ok;
}
