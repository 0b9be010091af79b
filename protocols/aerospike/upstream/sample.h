/* sample.h: the proof that the copy answers as the upstream does.
 *
 * A read is sent to both. A scan or query is too, over a few of its partitions. A write, a job or
 * an aggregation is tried on the copy alone, with nothing stored, to see that kvgate has all that
 * it uses. A sample's request is a frame. */
#pragma once

#include "protocols/aerospike/upstream/place.h"

/* For a request or a batch's row that has been passed on, with the filter of its batch. */
void kvg_as_sample_offer(kvg_session *session, const kvg_as_place *place,
                         const kvg_as_message *request, kvg_bytes batch_filter, kvg_arena *arena);

/* As in kvg_upstream_host. */
bool kvg_as_sample_answer(kvg_upstream_host *host, kvg_upstream_job *job, const kvg_sample *sample,
                          bool from_upstream, kvg_buffer *out, kvg_error *err);
