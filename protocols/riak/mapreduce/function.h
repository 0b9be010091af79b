/* function.h: between a running job and the functions of its phases. */
#pragma once

#include "protocols/riak/mapreduce/job.h"

typedef struct kvg_riak_run_of_job kvg_riak_run_of_job;

/* A phase at work. */
typedef struct {
    const kvg_riak_phase *phase;
    kvg_riak_run_of_job *run;
    kvg_riak_client *client;
    kvg_arena *arena; /* What a function puts here is freed once it has taken its input. */
    kvg_error *err;
    bool inputs_are_listed; /* So one that is missing was deleted a moment ago. */
    kvg_buffer held;        /* For the function, to keep a run of terms in. */
    kvg_buffer kept;        /* Results that the outlet has yet to be given. */
} kvg_riak_stage;

struct kvg_riak_function {
    const char *name;
    bool (*take)(kvg_riak_stage *stage, kvg_riak_term input);
    bool (*finish)(kvg_riak_stage *stage); /* Optional. After the last input. */
};

/* Both end with a NULL name. */
extern const kvg_riak_function kvg_riak_map_functions[], kvg_riak_reduce_functions[];
extern const kvg_riak_function kvg_riak_link_function;
extern const kvg_riak_function kvg_riak_input_function; /* Gives what it takes. */

/* These pass results on: one, or those of a run that was written. They may park, and the session
 * may be left meanwhile. */
bool kvg_riak_stage_give(kvg_riak_stage *stage, kvg_riak_term result);
bool kvg_riak_stage_give_run(kvg_riak_stage *stage, const kvg_buffer *results);

/* Adds to stage->held. Fails with KVG_TOO_LARGE. */
bool kvg_riak_stage_hold(kvg_riak_stage *stage, kvg_riak_term term);

/* An empty name is the default type. Fails with KVG_INVALID if there is no such type. */
bool kvg_riak_stage_find_type(const kvg_riak_stage *stage, kvg_bytes name,
                              const kvg_riak_type **out);

/* Fails with KVG_RIAK_PHASE_FAILED. */
bool kvg_riak_stage_fail(const kvg_riak_stage *stage, kvg_riak_term input, const char *why);

/* Whether it reads the objects that its inputs name. */
bool kvg_riak_function_reads(const kvg_riak_function *function);
