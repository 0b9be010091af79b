/* background.c: a job that runs ops or a UDF on every record of a scan or query, after its client
 * has been answered. Each record's change is atomic, and the job as a whole is not. */
#include <inttypes.h>
#include <stdlib.h>

#include "gateway/base/log.h"
#include "protocols/aerospike/pipeline.h"
#include "protocols/aerospike/query/walk.h"
#include "protocols/aerospike/sets.h"

typedef struct {
    uint32_t set;
    uint8_t key[KVG_AS_KEY_BYTES];
} target;

typedef struct {
    kvg_filter still_matches;
    kvg_as_walk walk;
    kvg_as_message request; /* It lies in `body`. */
    kvg_as_udf_pool *pool;
    kvg_as_library *library; /* NULL for ops. */
    kvg_hold hold;
    kvg_buffer targets;
    kvg_as_command commands[KVG_BATCH_OPS];
    kvg_op ops[KVG_BATCH_OPS];
    uint8_t body[];
} background;

/* The record may have changed since the walk saw it. The edit tests the filter again itself.
 * An abort is heeded here too, since a UDF may take seconds over each record of a batch. */
static bool test_still_matches(const kvg_filter *filter, kvg_bytes key, const kvg_record *stored,
                               kvg_arena *arena, bool *matches, kvg_error *err)
{
    const kvg_as_walk *walk = &KVG_CONTAINER(filter, background, still_matches)->walk;
    kvg_as_record record;
    *matches = !walk->job.aborted;
    if (!*matches || walk->predicate == NULL)
        return true;
    return kvg_as_record_open(stored->value, arena, &record, err) &&
           kvg_as_predicate_test(walk->predicate, &walk->index,
                                 &(kvg_as_subject){.record = &record, .key = key.data}, INT64_MAX,
                                 matches, &(int64_t){0}, err);
}

static bool plan(background *job, const target *record, kvg_as_command *command, kvg_op *op,
                 kvg_error *err)
{
    kvg_as_walk *walk = &job->walk;
    const kvg_collection_info *info = kvg_catalog_find(walk->session, walk->sets[record->set]);
    if (info == NULL)
        return kvg_fail(err, KVG_UNAVAILABLE, "%.*s is gone", KVG_PRINT(walk->sets[record->set]));
    command->request = job->request;
    command->request.set = kvg_as_walk_set(walk, record->set);
    command->filter = walk->filter;
    *op = (kvg_op){
        .collection = info->collection,
        .key = kvg_bytes_of(record->key, sizeof record->key),
        .guard = {KVG_GUARD_PRESENT, .filter = &job->still_matches},
    };
    return kvg_as_command_plan_edit(command, job->library, job->pool, op, err);
}

/* Fails for an error that the next records would meet too. */
static bool tally(kvg_as_job *job, const kvg_error *failure, kvg_error *err)
{
    const kvg_code code = failure != NULL ? failure->code : KVG_OK;
    kvg_client_count(code == KVG_OK                               ? &job->succeeded
                     : code == KVG_FILTERED || code == KVG_ABSENT ? &job->filtered_out
                                                                  : &job->failed,
                     1);
    if (code == KVG_OK || code == KVG_FILTERED || code == KVG_ABSENT)
        return true;
    *err = *failure;
    if (job->failed == 1)
        kvg_log(KVG_LOG_WARNING, "aerospike: the job %" PRIu64 " failed on a record: %s", job->id,
                failure->message);
    return code == KVG_PROTOCOL || code == KVG_INVALID || code == KVG_TOO_LARGE ||
           code == KVG_EXISTS;
}

static bool change(background *job, const target *records, size_t count, kvg_error *err)
{
    kvg_arena *arena = kvg_fiber_arena();
    for (size_t i = 0; i < count; i++)
        if (!plan(job, &records[i], &job->commands[i], &job->ops[i], err))
            return false;
    for (size_t done = 0; done < count; kvg_arena_reset(arena)) {
        const size_t end =
            done + kvg_run_batch(job->walk.session, job->ops + done, count - done, arena);
        for (; done < end; done++)
            if (!tally(&job->walk.job, job->ops[done].result.error, err))
                return false;
    }
    return true;
}

static int compare_targets(const void *a, const void *b)
{
    return memcmp(a, b, sizeof(target));
}

static bool change_gathered(background *job, kvg_error *err)
{
    kvg_as_walk *walk = &job->walk;
    kvg_bytes gathered;
    if (!kvg_buffer_finish(&job->targets, &gathered, err))
        return false;
    target *targets = (target *)job->targets.data;
    size_t count = gathered.size / sizeof *targets;
    job->targets.size = 0;
    if (walk->predicate != NULL && count > 1) { /* Another writer may have moved one ahead. */
        qsort(targets, count, sizeof *targets, compare_targets);
        const size_t total = count;
        count = 1;
        for (size_t i = 1; i < total; i++)
            if (compare_targets(&targets[count - 1], &targets[i]) != 0)
                targets[count++] = targets[i];
    }

    const uint64_t rate = walk->job.records_per_second;
    const size_t step = rate > 0 ? KVG_MIN(1 + rate / 10, KVG_BATCH_OPS) : KVG_BATCH_OPS;
    for (size_t done = 0; done < count; done += step) {
        if (!change(job, targets + done, KVG_MIN(step, count - done), err) ||
            !kvg_as_walk_pace(walk, walk->job.succeeded + walk->job.failed, err))
            return false;
        if (walk->predicate != NULL)
            walk->job.percent = (unsigned)(100 * done / count);
    }
    return true;
}

/* A query gathers all its records first. Otherwise one that the job moves ahead in the index would
 * be met, and changed, again. */
static bool change_all(background *job, kvg_error *err)
{
    kvg_as_walk *walk = &job->walk;
    while (!walk->done) {
        const kvg_as_visit *visit;
        if (!kvg_as_walk_turn(walk, UINT64_MAX, err))
            return false;
        do {
            if (!kvg_as_walk_next(walk, &visit, err))
                return false;
            target *added =
                visit ? (target *)kvg_buffer_extend(&job->targets, sizeof *added) : NULL;
            if (added != NULL) {
                memset(added, 0, sizeof *added);
                added->set = (uint32_t)visit->set;
                memcpy(added->key, visit->subject.key, sizeof added->key);
            }
        } while (visit != NULL);
        if (((walk->predicate == NULL || walk->done) && !change_gathered(job, err)) ||
            !kvg_as_walk_pace(walk, 0, err))
            return false;
    }
    return true;
}

static void end_job(background *job, bool abandoned)
{
    kvg_session_close(job->walk.session);
    kvg_as_library_release(job->library);
    kvg_buffer_free(&job->targets);
    kvg_as_walk_close(&job->walk, abandoned);
    free(job);
}

/* A job is not shown as done until its changes are as durable as a reply would need them. */
static void run(void *argument)
{
    background *job = argument;
    kvg_error err;
    kvg_fiber_yield();
    kvg_session_enter(job->walk.session);
    bool ok = change_all(job, &err);
    kvg_session_leave(job->walk.session);
    ok = ok && kvg_fiber_await_durable(job->hold, &err);
    if (!ok)
        kvg_log(KVG_LOG_WARNING, "aerospike: the job %" PRIu64 " stops short: %s", job->walk.job.id,
                err.message);
    end_job(job, !ok);
}

static bool check_work(background *job, kvg_as_client *client, kvg_arena *arena, kvg_error *err)
{
    kvg_as_message *request = &job->request;
    if (job->walk.job.kind == KVG_AS_JOB_BACKGROUND_UDF) {
        /* Some clients send these whatever the job is. */
        request->flags &= ~(uint32_t)(KVG_AS_UPDATE_ONLY | KVG_AS_REPLACE_ONLY);
        job->library = kvg_as_modules_acquire(&client->service->modules, &job->hold, arena, err);
        return job->library != NULL &&
               kvg_as_command_plan_edit(&(kvg_as_command){.request = *request}, job->library,
                                        job->pool, &(kvg_op){0}, err);
    }
    kvg_as_op op;
    for (kvg_bytes ops = request->ops; kvg_as_op_next(&ops, &op);)
        if (!kvg_as_op_writes(&op))
            return kvg_fail(err, KVG_INVALID, "a background job's ops must all write");
    return kvg_as_operate_check(request, err);
}

static bool prepare(background *job, kvg_as_client *client, kvg_arena *arena, kvg_error *err)
{
    const bool is_udf = kvg_as_message_has(&job->request, KVG_AS_FIELD_MODULE);
    job->still_matches.test = test_still_matches;
    job->pool = &client->worker->udfs;
    job->walk = (kvg_as_walk){
        client->service,
        .hold = &job->hold,
        .request = &job->request,
        .job.kind = is_udf ? KVG_AS_JOB_BACKGROUND_UDF : KVG_AS_JOB_BACKGROUND_OPS,
    };
    if (!kvg_session_fork(client->session, &job->hold, &job->walk.session, err))
        return false;
    kvg_as_ask_copies(job->walk.session, job->request.flags & KVG_AS_COMMIT_MASTER);
    kvg_session_enter(job->walk.session);
    const bool ok =
        check_work(job, client, arena, err) &&
        kvg_as_walk_open(&job->walk,
                         KVG_RIGHT_READ | KVG_RIGHT_WRITE | (is_udf ? KVG_RIGHT_EXECUTE : 0), err);
    kvg_session_leave(job->walk.session);
    kvg_hold_merge(kvg_conn_hold(client->conn), job->hold);
    return ok;
}

void kvg_as_serve_background(kvg_as_client *client, kvg_bytes body, uint32_t flags,
                             kvg_arena *arena)
{
    kvg_error err;
    background *job = calloc(1, sizeof *job + body.size);
    bool ok = job != NULL || kvg_fail_memory(&err);
    if (ok) {
        kvg_bytes_copy(job->body, body);
        ok = kvg_as_message_read(kvg_bytes_of(job->body, body.size), &job->request, &err) &&
             prepare(job, client, arena, &err) && kvg_fiber_start(run, job, &err);
        if (!ok)
            end_job(job, true);
    }
    kvg_as_client_end_reply(client, flags, ok ? NULL : &err);
}
