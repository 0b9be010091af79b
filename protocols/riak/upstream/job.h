/* job.h: MapReduce jobs that an upstream runs.
 *
 * It runs a job whose inputs it has, unless a later phase reads objects, as after
 * following links, since those can be in any bucket. Such a job runs here, as does one whose inputs
 * are in several stores, and reads each object where it is. A job with code that kvgate lacks can
 * do anything: it goes upstream only for an administrator of the whole protocol, while every bucket
 * is there, and it blocks the switch. */
#pragma once

#include "protocols/riak/mapreduce/job.h"

/* `refusal` is why kvg_riak_job_read failed, or NULL. Sets where->upstream, to NULL if the job
 * stays here, and checks the user's rights. */
bool kvg_riak_job_place(const kvg_riak_job *job, const kvg_error *refusal, kvg_riak_client *client,
                        kvg_arena *arena, kvg_riak_bucket *where, kvg_error *err);

/* Has it executed. `execution` is of an RpbMapRedReq. */
bool kvg_riak_job_relay(const kvg_riak_bucket *where, const kvg_error *refusal,
                        kvg_execution *execution, kvg_error *err);

/* The same for a job in JSON, whose results go to the outlet. */
bool kvg_riak_job_relay_json(const kvg_riak_bucket *where, const kvg_error *refusal, kvg_bytes json,
                             kvg_riak_outlet *outlet, kvg_error *err);
