/* jobs.h: the scans and queries that are running or have lately ended, for clients to ask about and
 * to abort. They are this process's alone, and a restart forgets them. Any thread. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>
#include <sys/queue.h>

#include "protocols/aerospike/model/set_name.h"

enum {
    KVG_AS_MAX_HEAVY_JOBS = 128,  /* Of those that are not basic, running at once. */
    KVG_AS_REMEMBERED_JOBS = 100, /* Of basic ones, and as many of the others. */
};

typedef enum {
    KVG_AS_JOB_BASIC,
    KVG_AS_JOB_AGGREGATION,
    KVG_AS_JOB_BACKGROUND_UDF,
    KVG_AS_JOB_BACKGROUND_OPS,
} kvg_as_job_kind;

typedef struct kvg_as_job {
    uint64_t id;
    kvg_as_job_kind kind;
    kvg_as_set_name name;
    uint64_t records_per_second;
    _Atomic uint64_t succeeded, filtered_out,
        failed; /* Records. The job's own fiber counts them. */
    _Atomic unsigned percent;
    atomic_bool aborted;

    uint64_t started_us, ended_us; /* Monotonic; 0 until then. */
    bool abandoned;                /* It ended with an error. */
    LIST_ENTRY(kvg_as_job) link;
} kvg_as_job;

/* Zeroed, with its lock initialised, is empty. */
typedef struct {
    pthread_mutex_t lock;
    LIST_HEAD(, kvg_as_job) running;
    _Atomic size_t heavy_count;
    kvg_as_job ended[2][KVG_AS_REMEMBERED_JOBS];
    size_t ended_count[2];
} kvg_as_jobs;

/* Lists the job until kvg_as_jobs_end. Refuses a background job whose id is known, since that is a
 * request sent twice. */
bool kvg_as_jobs_begin(kvg_as_jobs *jobs, kvg_as_job *job, kvg_error *err);
void kvg_as_jobs_end(kvg_as_jobs *jobs, kvg_as_job *job, bool abandoned);

/* Calls `visit` with each, under a lock. */
void kvg_as_jobs_visit(kvg_as_jobs *jobs, void (*visit)(void *context, kvg_as_job *job),
                       void *context);

/* Aborts them all, and blocks until those in the background have ended. */
void kvg_as_jobs_close(kvg_as_jobs *jobs);
