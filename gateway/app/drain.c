#include "gateway/app/drain.h"

#include <semaphore.h>

#include "gateway/config/config.h"
#include "gateway/net/conn.h"
#include "gateway/net/fiber.h"
#include "gateway/net/http.h"

static void (*const CLOSERS[])(uint64_t patience_us) = {kvg_conn_close_all, kvg_http_close_all};

typedef struct {
    kvg_task task;
    void (*close_all)(uint64_t patience_us);
    sem_t *finished;
} job;

static void run_job(void *argument)
{
    const job *self = argument;
    self->close_all(KVG_DRAIN_PATIENCE_S * KVG_SECOND_US);
    sem_post(self->finished);
}

static void start_job(kvg_task *task)
{
    /* Requests may hold every fiber for now, and nothing can be freed until they have ended. */
    kvg_error busy;
    if (!kvg_fiber_start(run_job, KVG_CONTAINER(task, job, task), &busy))
        kvg_loop_post(kvg_loop_current(), task);
}

void kvg_drain(kvg_loop *const *workers, size_t worker_count)
{
    job jobs[KVG_MAX_THREADS * KVG_COUNT(CLOSERS)];
    size_t pending = 0;
    sem_t finished;
    sem_init(&finished, 0, 0);
    for (size_t i = 0; i < worker_count; i++) {
        for (size_t j = 0; j < KVG_COUNT(CLOSERS); j++) {
            jobs[pending] = (job){{.run = start_job}, CLOSERS[j], &finished};
            kvg_loop_post(workers[i], &jobs[pending++].task);
        }
    }
    while (pending > 0)
        pending -= sem_wait(&finished) == 0;
    sem_destroy(&finished);
}
