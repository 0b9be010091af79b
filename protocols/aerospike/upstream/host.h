/* host.h: what the listener does for a migration from an upstream. See engine/upstream.h. */
#pragma once

#include "gateway/engine/upstream.h"
#include "protocols/aerospike/model/set_name.h"
#include "protocols/aerospike/udf/udf.h"

/* A member of the service. */
typedef struct {
    kvg_upstream_host base;
    kvg_as_udf_pool udfs; /* For its own calls, which come one at a time. */
    pthread_mutex_t lock; /* Guards the next. */
    /* A kvg_as_set_name for each set that a job on an upstream may have changed, unnoted. */
    kvg_buffer worked_on;
} kvg_as_host;

void kvg_as_host_init(kvg_as_host *host);
void kvg_as_host_free(kvg_as_host *host);

/* A background job has been passed on. Any thread. */
void kvg_as_host_note_job(kvg_as_host *host, const kvg_as_set_name *name);
