/* network.h: the library's one lock, and the thread that the application lends it.
 *
 * The lock guards every database, transaction and pending future. API calls take it and do their
 * work on the caller's thread, sending included, so a request costs no hand-off on its way out.
 * The network thread reads replies, fires timers and runs the application's callbacks:
 *
 *   wait -> sockets -> timers -> jobs, without the lock -> send what all that has queued
 *
 * Every function of the library whose name starts with kvg_fdb_ needs the lock, unless it says
 * otherwise. Structs that callers embed start zeroed. */
#pragma once

#include <sys/queue.h>

#include "protocols/fdb/client/errors.h"
#include "protocols/fdb/client/timers.h"

void kvg_fdb_lock(void);
void kvg_fdb_unlock(void);

static inline fdb_error_t kvg_fdb_unlock_with(fdb_error_t error)
{
    kvg_fdb_unlock();
    return error;
}

/* The version that the application selected, or 0. */
int kvg_fdb_api_version(void);
/* 0, or the error for a call that has come before fdb_setup_network. */
fdb_error_t kvg_fdb_network_check(void);
/* 0, or the error for a process that has inherited the network, but not its thread. */
fdb_error_t kvg_fdb_fork_check(void);
/* Needs no lock. */
bool kvg_fdb_on_network_thread(void);

typedef struct kvg_fdb_job kvg_fdb_job;
struct kvg_fdb_job {
    void (*run)(kvg_fdb_job *job); /* On the network thread, without the lock. May free the job. */
    STAILQ_ENTRY(kvg_fdb_job) link;
};
void kvg_fdb_post(kvg_fdb_job *job);

/* Starting a running timer moves it. kvg_fdb_timer_stop ends it. */
void kvg_fdb_timer_start(kvg_fdb_timer *timer, uint64_t due_us);

typedef struct kvg_fdb_socket kvg_fdb_socket;
struct kvg_fdb_socket {
    int fd;
    /* `events` are level-triggered EPOLL* bits, and may be spurious. */
    void (*ready)(kvg_fdb_socket *socket, uint32_t events);
    bool wants_turn, awaits_room;
    LIST_ENTRY(kvg_fdb_socket) link;
};
/* Takes the descriptor, also on failure. */
bool kvg_fdb_socket_add(kvg_fdb_socket *socket);
/* Sets whether `ready` is to be told of room to send. */
bool kvg_fdb_socket_await_room(kvg_fdb_socket *socket, bool wanted);
void kvg_fdb_socket_close(kvg_fdb_socket *socket);
/* Has the network thread call `ready` with EPOLLOUT before it next sleeps. */
void kvg_fdb_socket_request_turn(kvg_fdb_socket *socket);
