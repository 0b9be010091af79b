/* main.c: kvgate-loadgen, which tools/bench runs. It uses 127.0.0.1 alone. */
#include <errno.h>
#include <inttypes.h>
#include <netinet/tcp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

#include "tools/loadgen/driver.h"
#include "tools/loadgen/floor.h"

static const load_workload *const WORKLOADS[] = {
    load_tarantool_workloads, load_aerospike_workloads, load_http_workloads, load_riak_pb_workloads,
    load_redis_workloads,     load_things_workloads,    load_floor_workloads};

static const char USAGE[] =
    "usage: kvgate-loadgen drive WORKLOAD PORT CONNECTIONS DEPTH RECORDS MILLISECONDS SEED\n"
    "       kvgate-loadgen serve epoll-floor|h2o-floor PORT\n"
    "With 0 MILLISECONDS, each key is taken once, in order. SIGTERM ends a run early.";

static bool read_number(const char *name, const char *text, uint64_t least, uint64_t most,
                        uint64_t *out, kvg_error *err)
{
    char *end;
    *out = strtoull(text, &end, 10);
    return (end != text && *end == 0 && *out >= least && *out <= most) ||
           kvg_fail(err, KVG_INVALID, "%s is a number from %" PRIu64 " to %" PRIu64, name, least,
                    most);
}

static bool read_address(const char *text, struct sockaddr_in *out, kvg_error *err)
{
    uint64_t port;
    if (!read_number("PORT", text, 1, UINT16_MAX, &port, err))
        return false;
    *out = (struct sockaddr_in){.sin_family = AF_INET,
                                .sin_port = htons((uint16_t)port),
                                .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    return true;
}

static bool find_workload(const char *name, const load_workload **out, kvg_error *err)
{
    (void)kvg_fail(err, KVG_INVALID, "WORKLOAD is one of");
    for (size_t i = 0; i < KVG_COUNT(WORKLOADS); i++) {
        for (*out = WORKLOADS[i]; (*out)->name != NULL; (*out)++) {
            if (strcmp((*out)->name, name) == 0)
                return true;
            (void)kvg_fail(err, KVG_INVALID, "%s %s", err->message, (*out)->name);
        }
    }
    return false;
}

static bool drive(char **words, kvg_error *err)
{
    load_job job;
    uint64_t connections, depth, duration_ms;
    if (!find_workload(words[0], &job.workload, err) || !read_address(words[1], &job.server, err) ||
        !read_number("CONNECTIONS", words[2], 1, LOAD_MAX_CONNECTIONS, &connections, err) ||
        !read_number("DEPTH", words[3], 1, LOAD_MAX_DEPTH, &depth, err) ||
        !read_number("RECORDS", words[4], job.workload->extra_keys + 1, UINT32_MAX, &job.records,
                     err) ||
        !read_number("MILLISECONDS", words[5], 0, UINT32_MAX, &duration_ms, err) ||
        !read_number("SEED", words[6], 0, UINT64_MAX, &job.seed, err))
        return false;
    job.connections = connections;
    job.depth = depth;
    job.duration_us = duration_ms * 1000;

    load_result result;
    if (!load_drive(&job, &result, err))
        return false;
    printf("{\"operations\": %" PRIu64 ", \"microseconds\": %" PRIu64 ", \"p99_us\": %" PRIu64
           ", \"worst_us\": %" PRIu64 "}\n",
           result.operations, result.elapsed_us, result.p99_us, result.worst_us);
    return true;
}

static bool serve(char **words, kvg_error *err)
{
    const bool is_http = strcmp(words[0], "h2o-floor") == 0;
    struct sockaddr_in address;
    if (!is_http && strcmp(words[0], "epoll-floor") != 0)
        return kvg_fail(err, KVG_INVALID, "%s", USAGE);
    if (!read_address(words[1], &address, err))
        return false;

    /* Accepted sockets inherit TCP_NODELAY. */
    const int on = 1, listener = socket(AF_INET, SOCK_STREAM, 0);
    if (listener < 0 || setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) != 0 ||
        setsockopt(listener, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on) != 0 ||
        bind(listener, (const struct sockaddr *)&address, sizeof address) != 0 ||
        listen(listener, SOMAXCONN) != 0)
        return kvg_fail_system(err, errno, "cannot listen on port %s", words[1]);
    signal(SIGPIPE, SIG_IGN);
    return is_http ? load_serve_h2o_floor(listener, err) : load_serve_epoll_floor(listener, err);
}

int main(int argc, char **argv)
{
    kvg_error err;
    bool ok;
    if (argc == 9 && strcmp(argv[1], "drive") == 0)
        ok = drive(argv + 2, &err);
    else if (argc == 4 && strcmp(argv[1], "serve") == 0)
        ok = serve(argv + 2, &err);
    else
        ok = kvg_fail(&err, KVG_INVALID, "%s", USAGE);
    if (!ok)
        fprintf(stderr, "%s\n", err.message);
    return ok ? EXIT_SUCCESS : EXIT_FAILURE;
}
