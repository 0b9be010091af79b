/* floor.h: servers that do no work, to show what the kernel and the HTTP library cost alone.
 *
 * Each answers every request with the value of key 0, on one thread, and returns only if it fails.
 * `listener` is a listening socket. */
#pragma once

#include "gateway/base/error.h"

/* Speaks the workload `epoll-floor`. */
bool load_serve_epoll_floor(int listener, kvg_error *err);
/* Speaks the workload `h2o-floor`. */
bool load_serve_h2o_floor(int listener, kvg_error *err);
