/* driver.h: keeps a fixed number of requests in flight on each connection, and checks each reply.
 */
#pragma once

#include <netinet/in.h>

#include "tools/loadgen/workload.h"

enum { LOAD_MAX_CONNECTIONS = 1000, LOAD_MAX_DEPTH = 256, LOAD_PATIENCE_S = 60 };

typedef struct {
    const load_workload *workload;
    struct sockaddr_in server;
    size_t connections;
    size_t depth;
    uint64_t records;
    /* Keys are drawn evenly at random for this long. With 0, each is taken once, in order. */
    uint64_t duration_us;
    uint64_t seed;
} load_job;

typedef struct {
    uint64_t operations;
    uint64_t elapsed_us;
    uint64_t p99_us, worst_us; /* From a request to its reply. The first stops at 65 ms. */
} load_result;

/* SIGTERM ends it early. Returns once every request has been answered. Fails at the first wrong
 * reply, and if the server hangs up or is silent for LOAD_PATIENCE_S. */
bool load_drive(const load_job *job, load_result *out, kvg_error *err);
