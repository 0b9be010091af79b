#include "protocols/fdb/client/network.h"

#include <dlfcn.h>
#include <limits.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "gateway/base/clock.h"

enum { OLDEST_API_VERSION = 510, EVENTS_PER_TURN = 16 };

typedef STAILQ_HEAD(, kvg_fdb_job) job_queue;

typedef struct {
    kvg_fdb_job job;
    void (*hook)(void *parameter);
    void *parameter;
} completion_hook;

static struct {
    pthread_mutex_t lock;
    int api_version;
    bool set_up, started, stopping, forked;
    int poller, doorbell;
    bool sleeping;     /* And nobody has rung yet. */
    uint64_t alarm_us; /* When it will next wake by itself. */
    job_queue jobs, hooks;
    LIST_HEAD(, kvg_fdb_socket) sockets;
} network = {
    .lock = PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP,
    .alarm_us = UINT64_MAX,
    .jobs = STAILQ_HEAD_INITIALIZER(network.jobs),
    .hooks = STAILQ_HEAD_INITIALIZER(network.hooks),
};

static _Thread_local bool on_network_thread;

void kvg_fdb_lock(void)
{
    pthread_mutex_lock(&network.lock);
}

void kvg_fdb_unlock(void)
{
    pthread_mutex_unlock(&network.lock);
}

int kvg_fdb_api_version(void)
{
    return network.api_version;
}

fdb_error_t kvg_fdb_network_check(void)
{
    if (network.api_version == 0)
        return KVG_FDB_API_VERSION_UNSET;
    return network.set_up ? 0 : KVG_FDB_NETWORK_NOT_SET_UP;
}

fdb_error_t kvg_fdb_fork_check(void)
{
    return network.forked ? kvg_fdb_explain(KVG_FDB_INVALID_OPERATION,
                                            "the process has forked since it set up the network; "
                                            "fork first, and open the database in each child")
                          : 0;
}

bool kvg_fdb_on_network_thread(void)
{
    return on_network_thread;
}

static void wake(void)
{
    if (network.sleeping)
        eventfd_write(network.doorbell, 1);
    network.sleeping = false;
}

void kvg_fdb_post(kvg_fdb_job *job)
{
    STAILQ_INSERT_TAIL(&network.jobs, job, link);
    wake();
}

void kvg_fdb_timer_start(kvg_fdb_timer *timer, uint64_t due_us)
{
    kvg_fdb_timer_stop(timer);
    timer->due_us = due_us;
    kvg_fdb_timers_add(timer);
    /* The alarm stays when its timer stops, so a stream of time-outs costs no wake-ups. */
    if (due_us < network.alarm_us) {
        network.alarm_us = due_us;
        wake();
    }
}

static bool watch(int operation, int fd, uint32_t events)
{
    struct epoll_event event = {.events = events, .data.fd = fd};
    return epoll_ctl(network.poller, operation, fd, &event) == 0;
}

bool kvg_fdb_socket_add(kvg_fdb_socket *socket)
{
    if (!watch(EPOLL_CTL_ADD, socket->fd, EPOLLIN)) {
        close(socket->fd);
        return false;
    }
    LIST_INSERT_HEAD(&network.sockets, socket, link);
    return true;
}

bool kvg_fdb_socket_await_room(kvg_fdb_socket *socket, bool wanted)
{
    if (socket->awaits_room == wanted)
        return true;
    socket->awaits_room = wanted;
    return watch(EPOLL_CTL_MOD, socket->fd, EPOLLIN | (wanted ? EPOLLOUT : 0));
}

void kvg_fdb_socket_close(kvg_fdb_socket *socket)
{
    LIST_REMOVE(socket, link);
    watch(EPOLL_CTL_DEL, socket->fd, 0); /* A forked child may keep it open. */
    close(socket->fd);
}

void kvg_fdb_socket_request_turn(kvg_fdb_socket *socket)
{
    socket->wants_turn = true;
    wake();
}

/* Runs those that are there now, without the lock. */
static void run_jobs(job_queue *queue)
{
    kvg_fdb_job *job = STAILQ_FIRST(queue);
    if (job == NULL)
        return;
    STAILQ_INIT(queue);
    kvg_fdb_unlock();
    for (kvg_fdb_job *next; job != NULL; job = next) {
        next = STAILQ_NEXT(job, link);
        job->run(job);
    }
    kvg_fdb_lock();
}

static void give_turns(void)
{
    for (kvg_fdb_socket *socket = LIST_FIRST(&network.sockets), *next; socket != NULL;
         socket = next) {
        next = LIST_NEXT(socket, link);
        if (socket->wants_turn) {
            socket->wants_turn = false;
            socket->ready(socket, EPOLLOUT);
        }
    }
}

static int sleep_ms(void)
{
    if (!STAILQ_EMPTY(&network.jobs) || network.stopping)
        return 0;
    if (network.alarm_us == UINT64_MAX)
        return -1;
    const uint64_t left_us = network.alarm_us - KVG_MIN(network.alarm_us, kvg_monotonic_us());
    return (int)KVG_MIN((left_us + 999) / 1000, INT_MAX);
}

static void poll_sockets(void)
{
    struct epoll_event events[EVENTS_PER_TURN];
    const int timeout_ms = sleep_ms();
    network.sleeping = timeout_ms != 0;
    kvg_fdb_unlock();
    const int count = epoll_wait(network.poller, events, EVENTS_PER_TURN, timeout_ms);
    kvg_fdb_lock();
    network.sleeping = false;

    /* By descriptor, as another thread may have freed a socket since its event. */
    for (int i = 0; i < count; i++) {
        kvg_fdb_socket *socket = LIST_FIRST(&network.sockets);
        while (socket != NULL && socket->fd != events[i].data.fd)
            socket = LIST_NEXT(socket, link);
        if (socket != NULL)
            socket->ready(socket, events[i].events);
    }
}

static void fire_timers(void)
{
    const uint64_t now_us = network.alarm_us == UINT64_MAX ? 0 : kvg_monotonic_us();
    if (now_us < network.alarm_us)
        return;
    kvg_fdb_timer *timer;
    while ((timer = kvg_fdb_timers_earliest()) != NULL && timer->due_us <= now_us) {
        kvg_fdb_timer_stop(timer);
        timer->fire(timer);
    }
    network.alarm_us = timer == NULL ? UINT64_MAX : timer->due_us;
}

fdb_error_t fdb_select_api_version_impl(int runtime_version, int header_version)
{
    kvg_fdb_lock();
    if (network.api_version != 0)
        return kvg_fdb_unlock_with(KVG_FDB_API_VERSION_ALREADY_SET);
    if (runtime_version > header_version)
        return kvg_fdb_unlock_with(KVG_FDB_API_VERSION_INVALID);
    if (runtime_version < OLDEST_API_VERSION || header_version > FDB_LATEST_API_VERSION)
        return kvg_fdb_unlock_with(KVG_FDB_API_VERSION_UNSUPPORTED);
    network.api_version = runtime_version;
    return kvg_fdb_unlock_with(0);
}

int fdb_get_max_api_version(void)
{
    return FDB_LATEST_API_VERSION;
}

/* The release whose API this is, the source and the protocol. */
const char *fdb_get_client_version(void)
{
    return "8.0.0,kvgate,0";
}

/* The poller and the sockets are shared with the parent, whose requests a child would disturb. */
static void enter_child(void)
{
    network.forked = true;
    close(network.poller);
    close(network.doorbell);
    network.poller = network.doorbell = -1;
    kvg_fdb_unlock();
}

/* A dialling thread may outlive the application's use of the library, so it is never unloaded. */
static void pin_library(void)
{
    Dl_info library;
    if (dladdr(&network, &library) != 0)
        dlopen(library.dli_fname, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE);
}

fdb_error_t fdb_setup_network(void)
{
    pin_library();
    kvg_fdb_lock();
    const fdb_error_t state = kvg_fdb_network_check();
    if (state != KVG_FDB_NETWORK_NOT_SET_UP)
        return kvg_fdb_unlock_with(state == 0 ? KVG_FDB_NETWORK_ALREADY_SET_UP : state);
    network.poller = epoll_create1(EPOLL_CLOEXEC);
    network.doorbell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    /* Each ring is an edge, so the doorbell is never read. */
    network.set_up = watch(EPOLL_CTL_ADD, network.doorbell, EPOLLIN | EPOLLET) &&
                     pthread_atfork(kvg_fdb_lock, kvg_fdb_unlock, enter_child) == 0;
    if (!network.set_up) {
        close(network.poller);
        close(network.doorbell);
    }
    return kvg_fdb_unlock_with(network.set_up ? 0 : KVG_FDB_PLATFORM_ERROR);
}

fdb_error_t fdb_run_network(void)
{
    kvg_fdb_lock();
    const fdb_error_t error =
        network.started ? KVG_FDB_NETWORK_CANNOT_RESTART : kvg_fdb_network_check();
    if (error != 0)
        return kvg_fdb_unlock_with(error);
    network.started = on_network_thread = true;
    do {
        give_turns();
        poll_sockets();
        fire_timers();
        run_jobs(&network.jobs);
    } while (!network.stopping);
    run_jobs(&network.jobs); /* Those that came while the last ones ran. */
    run_jobs(&network.hooks);
    on_network_thread = false;
    return kvg_fdb_unlock_with(0);
}

fdb_error_t fdb_stop_network(void)
{
    kvg_fdb_lock();
    network.stopping = network.set_up;
    wake();
    return kvg_fdb_unlock_with(kvg_fdb_network_check());
}

static void run_hook(kvg_fdb_job *job)
{
    completion_hook *self = KVG_CONTAINER(job, completion_hook, job);
    self->hook(self->parameter);
    free(self);
}

fdb_error_t fdb_add_network_thread_completion_hook(void (*hook)(void *), void *parameter)
{
    kvg_fdb_lock();
    const fdb_error_t error = kvg_fdb_network_check();
    completion_hook *self = error == 0 ? malloc(sizeof *self) : NULL;
    if (self == NULL)
        return kvg_fdb_unlock_with(error != 0 ? error : KVG_FDB_NO_MEMORY);
    *self = (completion_hook){{.run = run_hook}, hook, parameter};
    STAILQ_INSERT_TAIL(&network.hooks, &self->job, link);
    return kvg_fdb_unlock_with(0);
}
