/* The threads that block on behalf of fibers. They start as they are needed, and stay. */
#include "gateway/net/fiber.h"

/* Enough reads in flight to keep a solid-state disk busy. */
enum { MOST_THREADS = 32 };

typedef struct job {
    void (*blocking)(void *argument);
    void *argument;
    kvg_fiber *fiber;
    STAILQ_ENTRY(job) link;
} job;

static struct {
    pthread_mutex_t lock;
    pthread_cond_t work;
    STAILQ_HEAD(, job) jobs;
    size_t threads;
    size_t unfinished_jobs;
} pool = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, STAILQ_HEAD_INITIALIZER(pool.jobs),
          0, 0};

static void *run_jobs(void *unused)
{
    pthread_setname_np(pthread_self(), "offload");
    pthread_mutex_lock(&pool.lock);
    for (;;) {
        while (STAILQ_EMPTY(&pool.jobs))
            pthread_cond_wait(&pool.work, &pool.lock);
        job *next = STAILQ_FIRST(&pool.jobs);
        STAILQ_REMOVE_HEAD(&pool.jobs, link);
        pthread_mutex_unlock(&pool.lock);
        next->blocking(next->argument);
        pthread_mutex_lock(&pool.lock);
        pool.unfinished_jobs--;
        kvg_fiber_wake(next->fiber);
    }
    return NULL;
}

void kvg_fiber_offload(void (*blocking)(void *argument), void *argument)
{
    job self = {blocking, argument, kvg_fiber_self(), {0}};
    pthread_t thread;
    pthread_mutex_lock(&pool.lock);
    if (pool.threads <= pool.unfinished_jobs && pool.threads < MOST_THREADS &&
        pthread_create(&thread, NULL, run_jobs, NULL) == 0) {
        pthread_detach(thread);
        pool.threads++;
    }
    const bool staffed = pool.threads > 0;
    if (staffed) {
        STAILQ_INSERT_TAIL(&pool.jobs, &self, link);
        pool.unfinished_jobs++;
    }
    pthread_mutex_unlock(&pool.lock);
    if (staffed) {
        pthread_cond_signal(&pool.work);
        kvg_fiber_park();
    } else {
        blocking(argument);
    }
} // NOLINT(clang-analyzer-core.StackAddressEscape): whoever woke us has unlinked `self`.
