/* bell.h: what a background fiber sleeps on, until there is work or its time is up. */
#pragma once

#include "gateway/net/fiber.h"

/* Zeroed is silent. One fiber waits on it. */
typedef struct {
    kvg_timer timer;
    kvg_fiber *_Atomic sleeper;
    _Atomic bool rung;
} kvg_redis_bell;

#define KVG_REDIS_FOREVER UINT64_MAX

/* Parks, unless the bell has rung since the last wait. */
void kvg_redis_bell_wait(kvg_redis_bell *bell, uint64_t patience_us);
/* Any thread. */
void kvg_redis_bell_ring(kvg_redis_bell *bell);
