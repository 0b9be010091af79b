/* admin.h: the listener for operators and their probes.
 *
 *   /healthz   200 while the process serves at all
 *   /readyz    200 while it is ready for clients, and else 503 */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>

typedef struct {
    atomic_bool ready;
    bool loopback; /* The listener is on loopback. */
} kvg_admin;

/* A kvg_accept. `context` is a kvg_admin, which must outlive kvg_http_close_all. */
void kvg_admin_accept(void *context, int fd);
