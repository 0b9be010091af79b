/* timers.h: the process's running timers, earliest first. Needs the library's lock. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* Zeroed is stopped. */
typedef struct kvg_fdb_timer kvg_fdb_timer;
struct kvg_fdb_timer {
    void (*fire)(kvg_fdb_timer *timer);
    uint64_t due_us; /* On kvg_monotonic_us. */
    size_t place;    /* In the heap, from 1. */
};

/* For the network thread's module, which also has to wake up for it. The timer must be stopped. */
void kvg_fdb_timers_add(kvg_fdb_timer *timer);
/* NULL if none is running. */
kvg_fdb_timer *kvg_fdb_timers_earliest(void);
/* Accepts a stopped one. */
void kvg_fdb_timer_stop(kvg_fdb_timer *timer);
