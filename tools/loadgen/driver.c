#include "tools/loadgen/driver.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <netinet/tcp.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "gateway/base/clock.h"
#include "tools/loadgen/record.h"

enum { READ_BYTES = 128 * 1024, TIMED_US = 65536 };

static volatile sig_atomic_t stopping;

static void stop(int signal_number)
{
    stopping = true;
}

/* A parent may have blocked it, so that it cannot come before this. */
static void stop_at_sigterm(void)
{
    sigset_t none;
    sigemptyset(&none);
    signal(SIGTERM, stop);
    sigprocmask(SIG_SETMASK, &none, NULL);
}

typedef struct {
    int fd;
    kvg_buffer input;
    size_t oldest_slot;
    load_request requests[LOAD_MAX_DEPTH];
    bool in_flight[LOAD_MAX_DEPTH];
    uint64_t sent_at_us[LOAD_MAX_DEPTH];
} connection;

typedef struct {
    const load_job *job;
    int poller;
    connection *connections;
    size_t opened;
    kvg_buffer output;
    uint64_t random;
    uint64_t sent, answered;
    bool time_is_up;
    uint64_t now_us, worst_us; /* The time is read once for each receive. */
    uint32_t answered_in_us[TIMED_US];
} driver;

static bool open_connection(driver *d, connection *conn, kvg_error *err)
{
    const int on = 1;
    const struct timeval patience = {.tv_sec = LOAD_PATIENCE_S};
    struct epoll_event event = {.events = EPOLLIN, .data.ptr = conn};
    conn->fd = socket(AF_INET, SOCK_STREAM, 0);
    if (conn->fd < 0)
        return kvg_fail_system(err, errno, "cannot make a socket");
    d->opened++;
    if (setsockopt(conn->fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on) != 0 ||
        setsockopt(conn->fd, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience) != 0 ||
        setsockopt(conn->fd, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience) != 0 ||
        connect(conn->fd, (const struct sockaddr *)&d->job->server, sizeof d->job->server) != 0 ||
        epoll_ctl(d->poller, EPOLL_CTL_ADD, conn->fd, &event) != 0)
        return kvg_fail_system(err, errno, "cannot connect to port %u",
                               ntohs(d->job->server.sin_port));

    const size_t greeting_bytes = d->job->workload->framing->greeting_bytes;
    uint8_t *room = kvg_buffer_reserve(&conn->input, READ_BYTES);
    if (room == NULL)
        return kvg_fail_memory(err);
    return greeting_bytes == 0 ||
           recv(conn->fd, room, greeting_bytes, MSG_WAITALL) == (ssize_t)greeting_bytes ||
           kvg_fail(err, KVG_IO, "the server sent no greeting");
}

/* Adds the slot's next request to the output, if any is left to make. */
static void refill(driver *d, connection *conn, size_t slot)
{
    const load_job *job = d->job;
    const uint64_t keys = job->records - job->workload->extra_keys;
    const bool each_once = job->duration_us == 0;
    conn->in_flight[slot] = each_once ? d->sent < keys : !d->time_is_up;
    if (!conn->in_flight[slot])
        return;
    load_request *request = &conn->requests[slot];
    request->slot = (uint32_t)slot;
    request->key = each_once ? d->sent : load_random(&d->random) % keys;
    request->stamp = load_random(&d->random);
    job->workload->write(request, &d->output);
    conn->sent_at_us[slot] = d->now_us;
    d->sent++;
}

/* A window of requests fits in the sockets' buffers, so this cannot wait on our own reading. */
static bool flush(driver *d, connection *conn, kvg_error *err)
{
    kvg_bytes output;
    if (!kvg_buffer_finish(&d->output, &output, err))
        return false;
    d->output.size = 0;
    return output.size == 0 ||
           send(conn->fd, output.data, output.size, MSG_NOSIGNAL) == (ssize_t)output.size ||
           kvg_fail_system(err, errno, "cannot send");
}

static bool fail_reply(const char *complaint, kvg_bytes reply, kvg_error *err)
{
    (void)kvg_fail(err, KVG_PROTOCOL, "%s: ", complaint);
    for (size_t i = 0; i < KVG_MIN(reply.size, (size_t)KVG_ERROR_MESSAGE_BYTES); i++)
        (void)kvg_fail(err, KVG_PROTOCOL, isprint(reply.data[i]) ? "%s%c" : "%s\\x%02x",
                       err->message, reply.data[i]);
    return false;
}

static bool take_reply(driver *d, connection *conn, kvg_bytes reply, kvg_error *err)
{
    const load_workload *workload = d->job->workload;
    uint64_t slot = conn->oldest_slot;
    conn->oldest_slot = slot + 1 == d->job->depth ? 0 : slot + 1;
    if ((workload->framing->find_slot != NULL && !workload->framing->find_slot(reply, &slot)) ||
        slot >= d->job->depth || !conn->in_flight[slot])
        return fail_reply("a reply to no request", reply, err);
    if (!workload->check(&conn->requests[slot], reply)) {
        fail_reply("wrong reply", reply, err);
        return kvg_fail(err, KVG_PROTOCOL, "key %" PRIu64 ": %s", conn->requests[slot].key,
                        err->message);
    }
    const uint64_t waited_us = d->now_us - conn->sent_at_us[slot];
    d->answered_in_us[KVG_MIN(waited_us, TIMED_US - 1U)]++;
    d->worst_us = KVG_MAX(d->worst_us, waited_us);
    d->answered++;
    refill(d, conn, slot);
    return true;
}

static bool receive(driver *d, connection *conn, kvg_error *err)
{
    uint8_t *room = kvg_buffer_reserve(&conn->input, READ_BYTES);
    if (room == NULL)
        return kvg_fail_memory(err);
    const ssize_t received = recv(conn->fd, room, READ_BYTES, 0);
    if (received <= 0)
        return kvg_fail_system(err, received < 0 ? errno : 0, "the server hung up");
    conn->input.size += (size_t)received;
    d->now_us = kvg_monotonic_us();

    kvg_bytes rest = kvg_buffer_bytes(&conn->input);
    for (;;) {
        const size_t size = d->job->workload->framing->measure(rest);
        if (size == 0 || size > rest.size)
            break;
        if (!take_reply(d, conn, kvg_bytes_of(rest.data, size), err))
            return false;
        rest = kvg_bytes_after(rest, size);
    }
    kvg_buffer_consume(&conn->input, conn->input.size - rest.size);
    return flush(d, conn, err);
}

static bool run(driver *d, load_result *out, kvg_error *err)
{
    const load_job *job = d->job;
    for (size_t i = 0; i < job->connections; i++) {
        if (!open_connection(d, &d->connections[i], err))
            return false;
    }
    const uint64_t start_us = d->now_us = kvg_monotonic_us();
    for (size_t i = 0; i < job->connections; i++) {
        for (size_t slot = 0; slot < job->depth; slot++)
            refill(d, &d->connections[i], slot);
        if (!flush(d, &d->connections[i], err))
            return false;
    }
    while (d->answered < d->sent) {
        struct epoll_event events[64];
        const int count = epoll_wait(d->poller, events, KVG_COUNT(events), LOAD_PATIENCE_S * 1000);
        if (count == 0)
            return kvg_fail(err, KVG_TIMEOUT, "no reply in %d seconds", LOAD_PATIENCE_S);
        d->time_is_up = stopping || d->now_us - start_us >= job->duration_us;
        for (int i = 0; i < count; i++) {
            if (!receive(d, events[i].data.ptr, err))
                return false;
        }
    }
    *out = (load_result){d->answered, kvg_monotonic_us() - start_us, .worst_us = d->worst_us};
    for (uint64_t quicker = 0;
         (quicker += d->answered_in_us[out->p99_us]) < d->answered * 99 / 100;)
        out->p99_us++;
    return true;
}

bool load_drive(const load_job *job, load_result *out, kvg_error *err)
{
    driver d = {.job = job, .poller = epoll_create1(0), .random = job->seed};
    if (d.poller < 0)
        return kvg_fail_system(err, errno, "cannot poll");
    stop_at_sigterm();
    d.connections = calloc(job->connections, sizeof *d.connections);
    const bool ok = d.connections != NULL ? run(&d, out, err) : kvg_fail_memory(err);
    for (size_t i = 0; i < d.opened; i++) {
        close(d.connections[i].fd);
        kvg_buffer_free(&d.connections[i].input);
    }
    free(d.connections);
    kvg_buffer_free(&d.output);
    close(d.poller);
    return ok;
}
