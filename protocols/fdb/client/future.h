/* future.h: a result that may not be there yet. An operation puts this first in its own struct.
 *
 * The library writes the result, under the lock, and then finishes the future. From then on the
 * result belongs to the application, which reads and frees it without the lock. */
#pragma once

#include <stdatomic.h>

#include "gateway/base/buffer.h"
#include "protocols/fdb/client/network.h"

struct FDB_future {
    _Atomic bool ready;
    _Atomic unsigned references;
    fdb_error_t error;
    /* Optional. Stops the work and frees what it held, however the future came to be finished. */
    void (*ended)(FDBFuture *future);
    STAILQ_HEAD(, kvg_fdb_job) callbacks;

    int64_t number;
    bool flag; /* A value is present; a range has more. */
    kvg_buffer bytes;
    void *array; /* `number` rows, keys or strings, which point into `bytes`. */
};

/* A zeroed struct of `size_bytes` with a pending future at its start, whose one reference is the
 * application's. Never NULL. No lock. */
void *kvg_fdb_future_new(size_t size_bytes);
/* One that is ready already, and may still be given a result. No lock. */
FDBFuture *kvg_fdb_future_ready(fdb_error_t error);

/* Does nothing to a future that is ready. The future may be gone once this returns. */
void kvg_fdb_future_finish(FDBFuture *future, fdb_error_t error);
/* Drops a reference. No lock. */
void kvg_fdb_future_release(FDBFuture *future);
