/* sweeper.h: a fiber that deletes the records of dropped tables, a few at a time. What it has not
 * reached when the store closes stays in list_tables, where the engine finds it again. */
#pragma once

#include "backends/redis/bell.h"
#include "backends/redis/part.h"

typedef struct {
    pthread_mutex_t lock;
    STAILQ_HEAD(, kvg_redis_dropped) tables;
    kvg_redis_bell bell;
    bool stopping, running;
} kvg_redis_sweeper;

/* Starts a zeroed sweeper on this loop. */
bool kvg_redis_sweeper_start(kvg_redis_sweeper *sweeper, kvg_error *err);
/* On that loop. Parks until its call, if it is making one, has ended. */
void kvg_redis_sweeper_stop(kvg_redis_sweeper *sweeper);

/* Ends the handle. Any thread. */
void kvg_redis_sweeper_drop(kvg_redis_sweeper *sweeper, kvg_table *table);
