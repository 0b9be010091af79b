/* job.h: MapReduce, with the functions of Riak's module riak_kv_mapreduce.
 *
 *   inputs -> phase 0 -> phase 1 -> ...        a phase that is kept also gives its results out
 *
 * Each input goes through the phases before the next is read. So a job takes constant memory, but
 * for a phase that must see everything before it gives anything, such as a sort. */
#pragma once

#include "protocols/riak/mapreduce/filter.h"
#include "protocols/riak/query.h"

enum {
    KVG_RIAK_MAX_PHASES = 64,
    KVG_RIAK_JOB_TIMEOUT_MS = 60 * 1000, /* Unless it gives its own. */
};

typedef struct kvg_riak_function kvg_riak_function;

typedef struct {
    const kvg_riak_function *function;
    bool keep;
    kvg_riak_term argument;
    kvg_bytes bucket, tag; /* Of a link phase. */
} kvg_riak_phase;

typedef struct {
    kvg_riak_term targets; /* A list; or no term, if the inputs are the keys of `source`. */
    kvg_riak_target source;
    kvg_riak_term index, first, last; /* Optional: only the keys that this query gives. */
    kvg_riak_filter *filter;          /* Optional: only the keys that pass. */
    kvg_riak_phase phases[KVG_RIAK_MAX_PHASES];
    size_t phase_count; /* At least 1: a job that has none gets one that keeps its inputs. */
    size_t kept_count;
    uint64_t timeout_ms;
} kvg_riak_job;

/* Reads a job as JSON has it, or as Erlang's client does. The job points into `request`. Fails with
 * KVG_INVALID or KVG_TOO_LARGE, or with KVG_UNSUPPORTED for other code than that module's. Its
 * `kept_count` is then right too. End the job with kvg_riak_job_close either way. */
bool kvg_riak_job_read(kvg_riak_term request, kvg_arena *arena, kvg_riak_job *out, kvg_error *err);
void kvg_riak_job_close(kvg_riak_job *job);

typedef struct kvg_riak_outlet kvg_riak_outlet;
struct kvg_riak_outlet {
    /* Takes a list of results, which is not empty. Unless it `streams` it is given each phase's at
     * once, in the order of the phases. */
    bool (*put)(kvg_riak_outlet *outlet, size_t phase, kvg_riak_term results, kvg_error *err);
    /* As a kvg_riak_reader's. */
    bool (*send)(kvg_riak_outlet *outlet);
    bool streams;
    const kvg_client *client; /* Optional. A long job is ended if this hangs up. */
};

/* Takes the right to read each bucket that it reaches. Fails as kvg_riak_query_run does, with
 * KVG_RIAK_PHASE_FAILED, or with KVG_TOO_LARGE past KVG_RIAK_MAX_GATHERED_BYTES. */
bool kvg_riak_job_run(const kvg_riak_job *job, kvg_riak_client *client, kvg_arena *arena,
                      kvg_riak_outlet *outlet, kvg_error *err);
