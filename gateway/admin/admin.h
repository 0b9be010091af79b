/* admin.h: the listener for operators and their probes.
 *
 *   /healthz   200 while the process serves at all
 *   /readyz    200 while it is ready for clients, and else 503
 *   /          the dashboard
 *   /api/...   the modules' endpoints (api.h), and /metrics, behind a login
 *
 * It answers from before recovery. Until it has an engine there are no users, so /api and /metrics
 * are 503. These calls are for the main thread. */
#pragma once

#include "gateway/admin/api.h"

typedef struct kvg_admin_errand kvg_admin_errand;

/* Starts as KVG_ADMIN_INITIALIZER. */
struct kvg_admin {
    atomic_bool ready;
    bool loopback; /* The listener is on loopback. */
    const char *const *hosts;
    kvg_engine *_Atomic engine;
    kvg_api_module *_Atomic modules;

    pthread_mutex_t lock;
    kvg_admin_errand *errands; /* Waiting for the main thread. */
    atomic_bool stopping;
};

#define KVG_ADMIN_INITIALIZER                                                                      \
    {                                                                                              \
        .lock = PTHREAD_MUTEX_INITIALIZER                                                          \
    }

/* A kvg_accept. `context` is a kvg_admin, which must outlive kvg_http_close_all. */
void kvg_admin_accept(void *context, int fd);

/* Runs the jobs that handlers have left for the main thread. */
void kvg_admin_run_errands(kvg_admin *admin);
/* Refuses those and all later ones, and stops being ready. */
void kvg_admin_stop(kvg_admin *admin);
