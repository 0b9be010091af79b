#include "protocols/aerospike/query/jobs.h"

#include <unistd.h>

#include "gateway/base/clock.h"
#include "protocols/aerospike/wire/result.h"

static bool is_known(const kvg_as_jobs *jobs, uint64_t id)
{
    const kvg_as_job *each;
    LIST_FOREACH (each, &jobs->running, link)
        if (each->id == id)
            return true;
    for (size_t i = 0; i < KVG_MIN(jobs->ended_count[true], KVG_AS_REMEMBERED_JOBS); i++)
        if (jobs->ended[true][i].id == id)
            return true;
    return false;
}

bool kvg_as_jobs_begin(kvg_as_jobs *jobs, kvg_as_job *job, kvg_error *err)
{
    const bool heavy = job->kind != KVG_AS_JOB_BASIC;
    job->started_us = kvg_monotonic_us();
    pthread_mutex_lock(&jobs->lock);
    const bool ok =
        (job->kind < KVG_AS_JOB_BACKGROUND_UDF || job->id == 0 || !is_known(jobs, job->id) ||
         kvg_fail(err, KVG_INVALID, "a job with that id has been started already")) &&
        (!heavy || jobs->heavy_count < KVG_AS_MAX_HEAVY_JOBS ||
         kvg_fail_protocol(err, KVG_AS_TOO_MANY_JOBS,
                           "at most %d aggregations and background jobs may run at once",
                           KVG_AS_MAX_HEAVY_JOBS));
    if (ok) {
        LIST_INSERT_HEAD(&jobs->running, job, link);
        jobs->heavy_count += heavy;
    }
    pthread_mutex_unlock(&jobs->lock);
    return ok;
}

void kvg_as_jobs_end(kvg_as_jobs *jobs, kvg_as_job *job, bool abandoned)
{
    const bool heavy = job->kind != KVG_AS_JOB_BASIC;
    pthread_mutex_lock(&jobs->lock);
    LIST_REMOVE(job, link);
    job->ended_us = kvg_monotonic_us();
    job->abandoned = abandoned;
    if (!abandoned)
        job->percent = 100;
    jobs->ended[heavy][jobs->ended_count[heavy]++ % KVG_AS_REMEMBERED_JOBS] = *job;
    pthread_mutex_unlock(&jobs->lock);
    jobs->heavy_count -= heavy; /* Last, since kvg_as_jobs_close may then return. */
}

void kvg_as_jobs_visit(kvg_as_jobs *jobs, void (*visit)(void *context, kvg_as_job *job),
                       void *context)
{
    kvg_as_job *each;
    pthread_mutex_lock(&jobs->lock);
    LIST_FOREACH (each, &jobs->running, link)
        visit(context, each);
    for (size_t kind = 0; kind < KVG_COUNT(jobs->ended); kind++)
        for (size_t i = 0; i < KVG_MIN(jobs->ended_count[kind], KVG_AS_REMEMBERED_JOBS); i++)
            visit(context, &jobs->ended[kind][i]);
    pthread_mutex_unlock(&jobs->lock);
}

static void abort_job(void *context, kvg_as_job *job)
{
    job->aborted = true;
}

void kvg_as_jobs_close(kvg_as_jobs *jobs)
{
    kvg_as_jobs_visit(jobs, abort_job, NULL);
    while (jobs->heavy_count > 0)
        usleep(1000);
}
