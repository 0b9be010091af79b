/*   READING --the client's end, or shutdown--> WINDING_DOWN --all answered and sent--> CLOSED
 *      '--kvg_conn_finish--> FINISHING --all sent--> LINGERING --the client's end--> CLOSED
 *
 * Closing a socket that has unread bytes resets it, which can destroy a refusal on its way to the
 * client. LINGERING reads those bytes first. A timer bounds every state but READING.
 *
 *   output:  | sent | cleared by the gate | held | not yet offered to the gate |
 *            0     sent                cleared  held                         size */
#include "gateway/net/conn.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <unistd.h>

#include "gateway/base/clock.h"
#include "gateway/base/log.h"
#include "gateway/net/fiber.h"

enum { READ_BYTES = 64 * 1024, LARGEST_SPARE_BYTES = 256 * 1024, GOODBYE_S = 5 };

typedef enum { READING, WINDING_DOWN, FINISHING, LINGERING, CLOSED } conn_phase;

typedef struct drainer {
    kvg_fiber *fiber;
    struct drainer *next;
} drainer;

struct kvg_conn {
    kvg_io io;
    const kvg_conn_handler *handler;
    void *state;
    conn_phase phase;
    bool serving;
    bool flush_posted;
    size_t retained; /* By the protocol. */
    size_t in_use;   /* By this file: the open socket, a posted flush, a call in progress. */
    kvg_buffer input, output;
    size_t sent, cleared, held;
    kvg_hold hold;
    kvg_durable_wait wait;
    kvg_task flush;
    kvg_timer deadline;
    drainer *drainers;
    LIST_ENTRY(kvg_conn) link;
};

static _Thread_local struct {
    LIST_HEAD(, kvg_conn) all;
    /* Lent to whichever connection is busy, which keeps them warm in the cache. */
    kvg_buffer spare_input, spare_output;
    kvg_fiber *closer; /* In kvg_conn_close_all. */
} local;

static void borrow(kvg_buffer *buffer, kvg_buffer *spare)
{
    if (buffer->data == NULL && !buffer->failed) {
        *buffer = *spare;
        *spare = (kvg_buffer){0};
    }
}

static void give_back(kvg_buffer *buffer, kvg_buffer *spare)
{
    if (spare->data == NULL && buffer->capacity <= LARGEST_SPARE_BYTES && !buffer->failed)
        *spare = (kvg_buffer){.data = buffer->data, .capacity = buffer->capacity};
    else
        free(buffer->data);
    *buffer = (kvg_buffer){0};
}

/* Ends a use that began with in_use++, and frees the connection after the last. */
static void let_go(kvg_conn *conn)
{
    if (--conn->in_use > 0 || conn->retained > 0)
        return;
    conn->handler->release(conn->state);
    LIST_REMOVE(conn, link);
    kvg_buffer_free(&conn->input);
    kvg_buffer_free(&conn->output);
    free(conn);
    if (!LIST_EMPTY(&local.all))
        return;
    kvg_buffer_free(&local.spare_input);
    kvg_buffer_free(&local.spare_output);
    if (local.closer != NULL)
        kvg_fiber_wake(local.closer);
    local.closer = NULL;
}

static void wake_drainers(kvg_conn *conn)
{
    for (; conn->drainers != NULL; conn->drainers = conn->drainers->next)
        kvg_fiber_wake(conn->drainers->fiber);
}

void kvg_conn_abort(kvg_conn *conn)
{
    if (conn->phase == CLOSED)
        return;
    conn->phase = CLOSED;
    kvg_io_watch(&conn->io, 0, NULL);
    close(conn->io.fd);
    kvg_timer_stop(&conn->deadline);
    kvg_durable_wait_cancel(&conn->wait);
    wake_drainers(conn);
    if (conn->handler->closed != NULL)
        conn->handler->closed(conn->state);
    /* The last use ends in a later task, so no caller sees the connection freed under it. */
    if (conn->flush_posted)
        conn->in_use--;
    else
        kvg_loop_post(kvg_loop_current(), &conn->flush);
    conn->flush_posted = true;
}

bool kvg_conn_backlogged(const kvg_conn *conn)
{
    return conn->output.size - conn->sent > KVG_CONN_BACKLOG_BYTES || conn->phase == CLOSED;
}

static bool wants_input(const kvg_conn *conn)
{
    return conn->phase == LINGERING ||
           (conn->phase == READING && !conn->serving && !kvg_conn_backlogged(conn));
}

static void offer_to_gate(kvg_conn *conn)
{
    if (conn->held > conn->cleared || conn->held == conn->output.size)
        return;
    conn->held = conn->output.size;
    if (kvg_gate_passed(kvg_loop_gate(kvg_loop_current()), conn->hold)) {
        conn->cleared = conn->held;
    } else {
        conn->wait.hold = conn->hold;
        kvg_durable_wait_start(&conn->wait);
    }
}

static bool send_cleared(kvg_conn *conn)
{
    if (conn->sent == conn->cleared)
        return true;
    const ssize_t taken =
        send(conn->io.fd, conn->output.data + conn->sent, conn->cleared - conn->sent, MSG_NOSIGNAL);
    if (taken < 0)
        return errno == EAGAIN || errno == EINTR;
    conn->sent += (size_t)taken;
    /* Moving the rest only when it is the smaller part keeps a long reply linear. */
    if (conn->sent >= conn->output.size - conn->sent) {
        kvg_buffer_consume(&conn->output, conn->sent);
        conn->cleared -= conn->sent;
        conn->held -= conn->sent;
        conn->sent = 0;
    }
    return true;
}

/* Sends what may be sent, and moves the connection on. */
static void pump(kvg_conn *conn)
{
    if (conn->phase == CLOSED || conn->phase == LINGERING) {
        kvg_buffer_free(&conn->output);
        return;
    }
    offer_to_gate(conn);
    if (conn->output.failed || !send_cleared(conn)) {
        kvg_conn_abort(conn);
        return;
    }
    if (!kvg_conn_backlogged(conn))
        wake_drainers(conn);
    if (conn->output.size == 0 && !conn->serving) {
        give_back(&conn->output, &local.spare_output);
        if (conn->phase == WINDING_DOWN && conn->retained == 0) {
            kvg_conn_abort(conn);
            return;
        }
        if (conn->phase == FINISHING) {
            shutdown(conn->io.fd, SHUT_WR);
            conn->phase = LINGERING;
        }
    }
    kvg_error err;
    if (!kvg_io_watch(
            &conn->io,
            (wants_input(conn) ? EPOLLIN : 0) | (conn->sent < conn->cleared ? EPOLLOUT : 0), &err))
        kvg_conn_abort(conn);
}

bool kvg_conn_drain(kvg_conn *conn)
{
    pump(conn);
    while (conn->phase != CLOSED && kvg_conn_backlogged(conn)) {
        drainer self = {kvg_fiber_self(), conn->drainers};
        conn->drainers = &self;
        if (conn->phase == READING)
            kvg_timer_start(&conn->deadline, KVG_CONN_UNREAD_TIMEOUT_S * KVG_SECOND_US);
        kvg_fiber_park();
        if (conn->phase == READING && conn->drainers == NULL)
            kvg_timer_stop(&conn->deadline);
    }
    return conn->phase != CLOSED;
}

static void serve_input(void *argument)
{
    kvg_conn *conn = argument;
    kvg_arena *arena = kvg_fiber_arena();
    conn->in_use++;
    conn->serving = true;
    borrow(&conn->output, &local.spare_output);
    kvg_bytes rest = kvg_buffer_bytes(&conn->input);
    while (rest.size > 0 && conn->phase <= WINDING_DOWN) {
        const size_t taken = conn->handler->serve(conn->state, rest, arena);
        kvg_arena_reset(arena);
        rest = kvg_bytes_after(rest, taken);
        if (taken == 0 || (kvg_conn_backlogged(conn) && !kvg_conn_drain(conn)))
            break;
    }
    kvg_buffer_consume(&conn->input, conn->input.size - rest.size);
    if (conn->input.size == 0)
        give_back(&conn->input, &local.spare_input);
    conn->serving = false;
    pump(conn);
    let_go(conn);
}

static void stop_reading(kvg_conn *conn, conn_phase phase, uint64_t patience_us)
{
    if (conn->phase >= phase)
        return;
    conn->phase = phase;
    kvg_timer_start(&conn->deadline, patience_us);
    kvg_conn_flush(conn);
}

static void receive(kvg_conn *conn)
{
    borrow(&conn->input, &local.spare_input);
    uint8_t *room =
        kvg_buffer_reserve(&conn->input, conn->input.size ? READ_BYTES / 4 : READ_BYTES);
    if (room == NULL) {
        kvg_conn_abort(conn);
        return;
    }
    const ssize_t got = recv(conn->io.fd, room, conn->input.capacity - conn->input.size, 0);
    kvg_error err;
    if (got > 0 && conn->phase == READING) {
        conn->input.size += (size_t)got;
        if (!kvg_fiber_start(serve_input, conn, &err)) {
            kvg_log(KVG_LOG_WARNING, "closing a connection: %s", err.message);
            kvg_conn_abort(conn);
        }
    } else if (got == 0 && conn->phase == READING) {
        stop_reading(conn, WINDING_DOWN, GOODBYE_S * KVG_SECOND_US);
    } else if (got == 0 || (got < 0 && errno != EAGAIN && errno != EINTR)) {
        kvg_conn_abort(conn);
    }
}

static void on_socket(kvg_io *io, uint32_t events)
{
    kvg_conn *conn = (kvg_conn *)io;
    const bool can_read = wants_input(conn);
    if (events & EPOLLERR)
        kvg_conn_abort(conn);
    else if (can_read && (events & (EPOLLIN | EPOLLHUP)))
        receive(conn);
    if (!can_read || (events & EPOLLOUT))
        pump(conn);
}

static void on_durable(kvg_durable_wait *wait, bool durable)
{
    kvg_conn *conn = KVG_CONTAINER(wait, kvg_conn, wait);
    if (!durable) {
        /* Every client takes a closed connection to mean that the outcome is unknown. */
        kvg_conn_abort(conn);
        return;
    }
    conn->cleared = conn->held;
    pump(conn);
}

static void on_flush(kvg_task *task)
{
    kvg_conn *conn = KVG_CONTAINER(task, kvg_conn, flush);
    conn->flush_posted = false;
    pump(conn);
    let_go(conn);
}

static void on_deadline(kvg_timer *timer)
{
    kvg_conn_abort(KVG_CONTAINER(timer, kvg_conn, deadline));
}

bool kvg_conn_open(int fd, const kvg_conn_handler *handler, void *state, kvg_conn **out,
                   kvg_error *err)
{
    kvg_conn *conn = malloc(sizeof *conn);
    if (conn == NULL) {
        close(fd);
        return kvg_fail_memory(err);
    }
    *conn = (kvg_conn){
        .io = {.fd = fd, .ready = on_socket},
        .handler = handler,
        .state = state,
        .in_use = 1,
        .wait = {.done = on_durable},
        .flush = {.run = on_flush},
        .deadline = {.fire = on_deadline},
    };
    if (!kvg_io_watch(&conn->io, EPOLLIN, err)) {
        close(fd);
        free(conn);
        return false;
    }
    LIST_INSERT_HEAD(&local.all, conn, link);
    *out = conn;
    return true;
}

kvg_buffer *kvg_conn_output(kvg_conn *conn)
{
    return &conn->output;
}

kvg_hold *kvg_conn_hold(kvg_conn *conn)
{
    return &conn->hold;
}

void kvg_conn_flush(kvg_conn *conn)
{
    if (conn->flush_posted)
        return;
    conn->flush_posted = true;
    conn->in_use++;
    kvg_loop_post(kvg_loop_current(), &conn->flush);
}

void kvg_conn_finish(kvg_conn *conn)
{
    stop_reading(conn, FINISHING, GOODBYE_S * KVG_SECOND_US);
}

bool kvg_conn_is_open(const kvg_conn *conn)
{
    return conn->phase != CLOSED;
}

void kvg_conn_retain(kvg_conn *conn)
{
    conn->retained++;
}

void kvg_conn_release(kvg_conn *conn)
{
    if (--conn->retained == 0 && conn->phase != READING)
        kvg_conn_flush(conn);
}

void kvg_conn_close_all(uint64_t patience_us)
{
    if (LIST_EMPTY(&local.all))
        return;
    for (kvg_conn *conn = LIST_FIRST(&local.all); conn != NULL; conn = LIST_NEXT(conn, link)) {
        if (conn->phase == LINGERING)
            kvg_conn_abort(conn);
        stop_reading(conn, WINDING_DOWN, patience_us);
    }
    local.closer = kvg_fiber_self();
    kvg_fiber_park();
}
