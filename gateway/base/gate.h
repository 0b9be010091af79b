/* gate.h: holds replies back until the writes that they reveal are durable.
 *
 * A write is applied at once and reaches the disk a little later. Whoever has seen it carries its
 * version in a kvg_hold, and says nothing to a client until the gate has passed that hold. The
 * journal moves the gate; event loops wait on it. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>
#include <sys/queue.h>

#include "gateway/base/bytes.h"

/* Zeroed waits for nothing. */
typedef struct {
    uint64_t written; /* Commits up to this version must have been handed to the kernel. */
    uint64_t synced;  /* Commits up to this version must be on the disk. */
} kvg_hold;

static inline void kvg_hold_merge(kvg_hold *hold, kvg_hold other)
{
    hold->written = KVG_MAX(hold->written, other.written);
    hold->synced = KVG_MAX(hold->synced, other.synced);
}

typedef struct kvg_gate_observer kvg_gate_observer;
struct kvg_gate_observer {
    void (*moved)(kvg_gate_observer *observer); /* On the mover's thread; must not block. */
    LIST_ENTRY(kvg_gate_observer) link;
};

typedef struct kvg_gate kvg_gate;
struct kvg_gate {
    _Atomic uint64_t written;
    _Atomic uint64_t synced;
    /* Set by the journal, before any hold exists. Starts the work that will pass `wanted`. It may
     * write to a file, but never waits for a sync. */
    void (*request)(kvg_gate *gate, kvg_hold wanted);
    void *journal;
    pthread_mutex_t lock;
    LIST_HEAD(, kvg_gate_observer) observers;
};

#define KVG_GATE_INITIALIZER                                                                       \
    {                                                                                              \
        .lock = PTHREAD_MUTEX_INITIALIZER                                                          \
    }

static inline bool kvg_gate_passed(kvg_gate *gate, kvg_hold hold)
{
    return hold.written <= gate->written && hold.synced <= gate->synced;
}

/* Any thread may call these. The gate never moves back. */
void kvg_gate_move(kvg_gate *gate, kvg_hold reached);
void kvg_gate_observe(kvg_gate *gate, kvg_gate_observer *observer);
void kvg_gate_ignore(kvg_gate *gate, kvg_gate_observer *observer);
