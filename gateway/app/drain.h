/* drain.h: ends the clients' connections of a gateway that is stopping. */
#pragma once

#include "gateway/net/loop.h"

enum {
    KVG_DRAIN_GRACE_S = 10, /* For the requests in flight. */
    /* One that is ended for outlasting that has a further second in which to say so. */
    KVG_DRAIN_PATIENCE_S = KVG_DRAIN_GRACE_S + 1,
};

/* Blocks until every connection on `workers` has finished its requests in flight, or been cut after
 * KVG_DRAIN_PATIENCE_S. They all drain at once, so one slow client takes no time from another. */
void kvg_drain(kvg_loop *const *workers, size_t worker_count);
