/* jobs.c: the commands that show and abort scans and queries. A client sees those on sets that it
 * may read, and aborts those on sets that it may write. */
#include <inttypes.h>

#include "gateway/base/clock.h"
#include "gateway/engine/access.h"
#include "protocols/aerospike/info/command.h"

typedef struct {
    const kvg_as_info_call *call;
    bool by_id;
    uint64_t id;
    size_t count;
} search;

static bool begin_search(const kvg_as_info_call *call, search *out, kvg_error *err)
{
    kvg_bytes id = kvg_as_info_argument(call->arguments, "id");
    if (id.data == NULL)
        id = kvg_as_info_argument(call->arguments, "trid");
    *out = (search){.call = call, .by_id = id.data != NULL};
    const bool is_negative = kvg_text_strip_prefix(&id, "-"); /* Java has only signed numbers. */
    if (out->by_id && !kvg_text_read_number(id, &out->id))
        return kvg_fail(err, KVG_INVALID, "a job's id is a number");
    out->id = is_negative ? -out->id : out->id;
    return true;
}

static bool is_sought(const search *s, const kvg_as_job *job, uint32_t right)
{
    return (!s->by_id || job->id == s->id) &&
           kvg_session_rights(s->call->client->session, kvg_as_set_name_bytes(&job->name)) & right;
}

static void show(void *context, kvg_as_job *job)
{
    static const char *const KINDS[] = {"basic", "aggregation", "background-udf", "background-ops"};
    search *s = context;
    if (!is_sought(s, job, KVG_RIGHT_READ) || (s->by_id && s->count > 0))
        return;
    const uint64_t now_us = kvg_monotonic_us(), ended_us = job->ended_us ? job->ended_us : now_us;
    kvg_buffer_printf(
        s->call->out,
        "%sid=%" PRIu64 ":trid=%" PRIu64 ":job-type=%s:ns=%.*s:set=%.*s:rps=%" PRIu64
        ":status=%s(%s):job-progress=%u.00:run-time=%" PRIu64 ":time-since-done=%" PRIu64
        ":recs-filtered-bins=%" PRIu64 ":recs-succeeded=%" PRIu64 ":recs-failed=%" PRIu64,
        s->count++ > 0 ? ";" : "", job->id, job->id, KINDS[job->kind],
        KVG_PRINT(kvg_as_set_name_namespace(&job->name)),
        KVG_PRINT(kvg_as_set_name_set(&job->name)), job->records_per_second,
        job->ended_us != 0 ? "done" : "active",
        !job->abandoned ? "ok"
        : job->aborted  ? "user-aborted"
                        : "abandoned-unknown",
        (unsigned)job->percent, (ended_us - job->started_us) / 1000, (now_us - ended_us) / 1000,
        (uint64_t)job->filtered_out, (uint64_t)job->succeeded, (uint64_t)job->failed);
}

bool kvg_as_info_job_show(const kvg_as_info_call *call, kvg_error *err)
{
    search s;
    if (!begin_search(call, &s, err))
        return false;
    kvg_as_jobs_visit(&call->client->service->jobs, show, &s);
    return !s.by_id || s.count > 0 || kvg_fail(err, KVG_ABSENT, "job not found");
}

static void abort_job(void *context, kvg_as_job *job)
{
    search *s = context;
    if (job->ended_us == 0 && is_sought(s, job, KVG_RIGHT_WRITE)) {
        job->aborted = true;
        s->count++;
    }
}

static size_t abort_sought(search *s)
{
    kvg_as_jobs_visit(&s->call->client->service->jobs, abort_job, s);
    if (s->count > 0)
        kvg_session_audit(s->call->client->session, NULL, "abort %zu Aerospike jobs", s->count);
    return s->count;
}

bool kvg_as_info_job_abort(const kvg_as_info_call *call, kvg_error *err)
{
    search s;
    if (!begin_search(call, &s, err))
        return false;
    if (!s.by_id)
        return kvg_fail(err, KVG_INVALID, "no job is named; query-abort-all aborts them all");
    kvg_buffer_put(call->out, KVG_LITERAL("ok"));
    return abort_sought(&s) > 0 || kvg_fail(err, KVG_ABSENT, "job not active");
}

bool kvg_as_info_job_abort_all(const kvg_as_info_call *call, kvg_error *err)
{
    kvg_buffer_printf(call->out, "ok - number of queries killed: %zu",
                      abort_sought(&(search){.call = call}));
    return true;
}
