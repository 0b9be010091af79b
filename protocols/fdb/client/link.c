#include "protocols/fdb/client/link.h"

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <unistd.h>

#include "gateway/base/clock.h"
#include "protocols/fdb/client/dial.h"

enum {
    IDLE_BUFFER_BYTES = 1024 * 1024, /* A larger buffer is freed once it is empty. */
    MAX_CREDENTIAL_BYTES = 1024,
    FIRST_PAUSE_US = 10000,
    LONGEST_PAUSE_US = 500000,
    PATIENCE_US = 10000000, /* After this long without a gateway, the user is told. */
};

/* A request in flight; its place in the array is its id. It is taken until the reply has come. */
typedef struct {
    kvg_fdb_call *call; /* NULL if nobody waits for the reply any more. */
    kvg_fdb_kind kind;  /* 0 if the slot is free. */
    uint32_t next_free;
} slot;

struct kvg_fdb_link {
    kvg_arena arena;
    kvg_fdb_cluster cluster;
    kvg_fdb_hello hello;
    enum { DOWN, DIALLING, UP } state;
    /* An answer may close the link that is giving it, so its freeing can have to wait. */
    bool in_use, closed;
    kvg_fdb_timer redial;
    TAILQ_HEAD(, kvg_fdb_call) waiting;

    kvg_fdb_socket socket;
    kvg_fdb_tls *tls;
    kvg_buffer input, output;
    kvg_buffer sealed; /* With TLS, the output moves here to be sent. */
    size_t sent_bytes; /* Of whichever is sent. */
    kvg_buffer slots;
    uint32_t first_free; /* The slots' count, if all are taken. */
    size_t replies_due;  /* Not counting watches. */
};

static uint32_t slot_count(const kvg_fdb_link *link)
{
    return (uint32_t)(link->slots.size / sizeof(slot));
}

static slot *slot_at(const kvg_fdb_link *link, uint32_t id)
{
    return (slot *)link->slots.data + id;
}

static void enqueue(kvg_fdb_call *call, bool in_doubt)
{
    call->state = in_doubt ? KVG_FDB_IN_DOUBT : KVG_FDB_QUEUED;
    TAILQ_INSERT_TAIL(&call->link->waiting, call, queue);
}

/* ---- While it is up ---- */

static void hang_up(kvg_fdb_link *link)
{
    kvg_fdb_socket_close(&link->socket);
    for (uint32_t id = 0; id < slot_count(link); id++)
        if (slot_at(link, id)->call != NULL)
            enqueue(slot_at(link, id)->call, slot_at(link, id)->kind == KVG_FDB_COMMIT);
    kvg_buffer_free(&link->slots);
    kvg_buffer_free(&link->input);
    kvg_buffer_free(&link->output);
    kvg_buffer_free(&link->sealed);
    kvg_fdb_tls_close(link->tls);
    link->tls = NULL;
    link->first_free = 0;
    link->sent_bytes = link->replies_due = 0;
    link->state = DOWN;
    if (!TAILQ_EMPTY(&link->waiting))
        kvg_fdb_timer_start(&link->redial, kvg_monotonic_us() + FIRST_PAUSE_US);
}

static void end_use(kvg_fdb_link *link)
{
    link->in_use = false;
    if (!link->closed)
        return;
    if (link->state == UP)
        hang_up(link);
    kvg_fdb_timer_stop(&link->redial);
    kvg_arena_free(&link->arena);
    free(link);
}

static void discard(kvg_buffer *buffer, size_t size)
{
    kvg_buffer_consume(buffer, size);
    if (buffer->size == 0 && buffer->capacity > IDLE_BUFFER_BYTES)
        kvg_buffer_free(buffer);
}

static bool has_unsent(const kvg_fdb_link *link)
{
    return link->output.size > 0 || link->sealed.size > 0;
}

/* Sends what the socket will take. False if the connection is of no more use. */
static bool flush(kvg_fdb_link *link)
{
    kvg_buffer *output = &link->output;
    if (output->failed)
        return false;
    if (link->tls != NULL) {
        if ((output->failed =
                 !kvg_fdb_tls_seal(link->tls, kvg_buffer_bytes(output), &link->sealed)))
            return false;
        discard(output, output->size);
        output = &link->sealed;
    }
    if (output->size == 0)
        return true;
    const ssize_t sent = send(link->socket.fd, output->data + link->sent_bytes,
                              output->size - link->sent_bytes, MSG_DONTWAIT | MSG_NOSIGNAL);
    if (sent < 0)
        return errno == EAGAIN;
    link->sent_bytes += (size_t)sent;
    if (link->sent_bytes >= output->size / 2) { /* So that a byte is moved once, on average. */
        discard(output, link->sent_bytes);
        link->sent_bytes = 0;
    }
    return true;
}

static fdb_error_t transmit(kvg_fdb_link *link, kvg_fdb_call *call)
{
    if (link->first_free == slot_count(link)) {
        const slot added = {.next_free = link->first_free + 1};
        kvg_buffer_put(&link->slots, kvg_bytes_of(&added, sizeof added));
        if (link->slots.failed)
            return KVG_FDB_NO_MEMORY;
    }
    call->state = KVG_FDB_SENT;
    call->id = link->first_free;
    link->first_free = slot_at(link, call->id)->next_free;
    *slot_at(link, call->id) = (slot){.call = call, .kind = call->kind};
    kvg_fdb_frame_put(&link->output, (kvg_fdb_frame){call->id, (uint16_t)call->kind,
                                                     kvg_buffer_bytes(&call->body)});

    /* A lone request leaves at once. Those behind it share a send by the network thread, which is
     * also the only one to hang up. */
    const bool alone = call->kind != KVG_FDB_WATCH && link->replies_due++ == 0;
    if (!alone || kvg_fdb_on_network_thread() || !flush(link) || has_unsent(link))
        kvg_fdb_socket_request_turn(&link->socket);
    return 0;
}

static bool deliver(kvg_fdb_link *link, kvg_fdb_frame frame)
{
    if (frame.id >= slot_count(link) || slot_at(link, frame.id)->kind == 0)
        return false;
    const slot taken = *slot_at(link, frame.id);
    kvg_fdb_reply reply = {0};
    if (frame.code == 0 && taken.kind != KVG_FDB_WATCH && !kvg_fdb_reply_parse(frame.body, &reply))
        return false;
    if (frame.code != 0 && frame.body.size > 0)
        kvg_fdb_explain(frame.code, "error %u: %.*s", frame.code, KVG_PRINT(frame.body));

    *slot_at(link, frame.id) = (slot){.next_free = link->first_free};
    link->first_free = frame.id;
    link->replies_due -= taken.kind != KVG_FDB_WATCH;
    if (taken.call != NULL) {
        taken.call->state = KVG_FDB_IDLE;
        taken.call->answered(taken.call, frame.code, &reply);
    }
    return true;
}

static bool receive(kvg_fdb_link *link)
{
    const ssize_t got = kvg_fdb_receive(link->socket.fd, link->tls, MSG_DONTWAIT, &link->input);
    if (got < 0)
        return errno == EAGAIN;

    kvg_bytes rest = kvg_buffer_bytes(&link->input);
    kvg_fdb_frame frame;
    kvg_fdb_framing framing;
    while ((framing = kvg_fdb_frame_next(&rest, KVG_FDB_MAX_BODY_BYTES, &frame)) ==
           KVG_FDB_FRAME_WHOLE)
        if (!deliver(link, frame))
            return false;
    discard(&link->input, link->input.size - rest.size);
    return got > 0 && framing == KVG_FDB_FRAME_PARTIAL;
}

static void socket_ready(kvg_fdb_socket *socket, uint32_t events)
{
    kvg_fdb_link *link = KVG_CONTAINER(socket, kvg_fdb_link, socket);
    link->in_use = true;
    const bool working =
        (!(events & ~(uint32_t)EPOLLOUT) || receive(link)) && (!(events & EPOLLOUT) || flush(link));
    if (!working || !kvg_fdb_socket_await_room(socket, has_unsent(link)))
        hang_up(link);
    end_use(link);
}

/* ---- Getting it up ---- */

static void take_answer(kvg_fdb_link *link, kvg_fdb_answer answer)
{
    if (answer.refusal == 0) {
        link->hello.previous = answer.token;
        link->socket = (kvg_fdb_socket){.fd = answer.fd, .ready = socket_ready};
        if (kvg_fdb_socket_add(&link->socket)) {
            link->state = UP;
            link->tls = answer.tls;
        } else {
            answer.refusal = KVG_FDB_PLATFORM_ERROR;
            kvg_fdb_tls_close(answer.tls);
        }
    }
    for (kvg_fdb_call *call; (call = TAILQ_FIRST(&link->waiting)) != NULL;) {
        TAILQ_REMOVE(&link->waiting, call, queue);
        fdb_error_t error =
            call->state == KVG_FDB_IN_DOUBT ? KVG_FDB_COMMIT_UNKNOWN : answer.refusal;
        call->state = KVG_FDB_IDLE;
        if (error == 0)
            error = transmit(link, call);
        if (error != 0)
            call->answered(call, error, &(kvg_fdb_reply){0});
    }
    if (link->state != UP) /* Not earlier: the calls that those answers start share the refusal. */
        link->state = DOWN;
}

/* On a thread of its own, because resolving a name blocks. */
static void *dial(void *argument)
{
    kvg_fdb_link *link = argument;
    const uint64_t started_us = kvg_monotonic_us();
    kvg_fdb_answer answer;
    bool answered;
    for (useconds_t pause_us = FIRST_PAUSE_US;;
         pause_us = KVG_MIN(2 * pause_us, LONGEST_PAUSE_US)) {
        answered = kvg_fdb_dial(&link->cluster, &link->hello, &answer);
        kvg_fdb_lock();
        if (answered || link->closed)
            break;
        kvg_fdb_unlock();
        if (kvg_monotonic_us() - started_us > PATIENCE_US)
            kvg_fdb_explain(0, "no gateway answers for %.*s; still trying",
                            KVG_PRINT(link->cluster.text));
        usleep(pause_us);
    }
    if (answered)
        take_answer(link, answer);
    end_use(link);
    kvg_fdb_unlock();
    return NULL;
}

static void start_dialling(kvg_fdb_timer *redial)
{
    kvg_fdb_link *link = KVG_CONTAINER(redial, kvg_fdb_link, redial);
    if (link->state != DOWN)
        return;
    /* The application's signals are not for our thread, which inherits this mask. */
    sigset_t all, usual;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &usual);
    pthread_t thread;
    if (pthread_create(&thread, NULL, dial, link) == 0) {
        pthread_detach(thread);
        link->state = DIALLING;
        link->in_use = true;
    } else {
        kvg_fdb_timer_start(redial, kvg_monotonic_us() + LONGEST_PAUSE_US);
    }
    pthread_sigmask(SIG_SETMASK, &usual, NULL);
}

static fdb_error_t read_credential(const char *name, kvg_arena *arena, kvg_bytes *out)
{
    const char *text = getenv(name);
    if (text != NULL && strlen(text) > MAX_CREDENTIAL_BYTES)
        return kvg_fdb_explain(KVG_FDB_PERMISSION_DENIED, "%s is over %d bytes", name,
                               MAX_CREDENTIAL_BYTES);
    return text == NULL || kvg_arena_copy(arena, kvg_text(text), out, NULL) ? 0 : KVG_FDB_NO_MEMORY;
}

fdb_error_t kvg_fdb_link_open(const kvg_fdb_cluster *cluster, kvg_arena *arena, kvg_fdb_link **out)
{
    kvg_fdb_hello hello = {.wire_version = KVG_FDB_WIRE_VERSION,
                           .description = cluster->description};
    fdb_error_t error = read_credential("KVGATE_FDB_USER", arena, &hello.user);
    if (error == 0)
        error = read_credential("KVGATE_FDB_PASSWORD", arena, &hello.password);
    kvg_fdb_link *link = error == 0 ? malloc(sizeof *link) : NULL;
    if (link == NULL) {
        kvg_arena_free(arena);
        return error != 0 ? error : KVG_FDB_NO_MEMORY;
    }
    *link = (kvg_fdb_link){
        .arena = *arena, .cluster = *cluster, .hello = hello, .redial.fire = start_dialling};
    TAILQ_INIT(&link->waiting);
    *out = link;
    return 0;
}

void kvg_fdb_link_close(kvg_fdb_link *link)
{
    link->closed = true;
    if (!link->in_use)
        end_use(link);
}

const kvg_fdb_cluster *kvg_fdb_link_cluster(const kvg_fdb_link *link)
{
    return &link->cluster;
}

bool kvg_fdb_link_is_up(const kvg_fdb_link *link)
{
    return link->state == UP;
}

/* ---- Calls ---- */

void kvg_fdb_call_prepare(kvg_fdb_call *call, const kvg_fdb_request *request)
{
    call->kind = request->kind;
    call->body.size = 0;
    kvg_fdb_request_put(&call->body, request);
}

fdb_error_t kvg_fdb_call_start(kvg_fdb_call *call, kvg_fdb_link *link)
{
    const fdb_error_t error = call->body.failed ? KVG_FDB_NO_MEMORY : kvg_fdb_fork_check();
    if (error != 0)
        return error;
    call->link = link;
    if (link->state == UP)
        return transmit(link, call);
    enqueue(call, false);
    start_dialling(&link->redial);
    return 0;
}

static void repeat(kvg_fdb_timer *delay)
{
    kvg_fdb_call *call = KVG_CONTAINER(delay, kvg_fdb_call, delay);
    const fdb_error_t error = kvg_fdb_call_start(call, call->link);
    if (error != 0)
        call->answered(call, error, &(kvg_fdb_reply){0});
}

void kvg_fdb_call_repeat_later(kvg_fdb_call *call)
{
    call->delay.fire = repeat;
    kvg_fdb_timer_start(&call->delay, kvg_monotonic_us() + KVG_SECOND_US);
}

void kvg_fdb_call_end(kvg_fdb_call *call)
{
    kvg_fdb_link *link = call->link;
    if (call->state == KVG_FDB_SENT) {
        slot_at(link, call->id)->call = NULL;
        if (call->kind == KVG_FDB_WATCH) {
            kvg_fdb_frame_put(&link->output,
                              (kvg_fdb_frame){.id = call->id, .code = KVG_FDB_UNWATCH});
            kvg_fdb_socket_request_turn(&link->socket);
        }
    } else if (call->state != KVG_FDB_IDLE) {
        TAILQ_REMOVE(&link->waiting, call, queue);
    }
    call->state = KVG_FDB_IDLE;
    kvg_fdb_timer_stop(&call->delay);
    kvg_buffer_free(&call->body);
}
