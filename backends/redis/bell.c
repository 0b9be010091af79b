#include "backends/redis/bell.h"

#include <stdatomic.h>

/* Whoever takes the sleeper out owes it the one wake. */
static void wake(kvg_redis_bell *bell)
{
    kvg_fiber *sleeper = atomic_exchange(&bell->sleeper, NULL);
    if (sleeper != NULL)
        kvg_fiber_wake(sleeper);
}

static void time_is_up(kvg_timer *timer)
{
    wake(KVG_CONTAINER(timer, kvg_redis_bell, timer));
}

void kvg_redis_bell_wait(kvg_redis_bell *bell, uint64_t patience_us)
{
    bell->sleeper = kvg_fiber_self();
    if (bell->rung)
        wake(bell);
    bell->timer.fire = time_is_up;
    kvg_timer_start(&bell->timer, patience_us);
    kvg_fiber_park();
    kvg_timer_stop(&bell->timer);
    bell->rung = false;
}

void kvg_redis_bell_ring(kvg_redis_bell *bell)
{
    bell->rung = true;
    wake(bell);
}
