/* gate.h: holds replies back until the writes that they reveal are durable.
 *
 * A write is applied at once and reaches the disk a little later. Whoever has seen it carries its
 * version in a kvg_hold, and says nothing to a client until the gate has passed that hold. The
 * journal moves the gate; event loops wait on it. Replication adds how far other nodes have got. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>
#include <sys/queue.h>

#include "gateway/base/bytes.h"

enum { KVG_MAX_COPIES = 5, KVG_MAX_PEER_COPIES = KVG_MAX_COPIES - 1 };

/* Zeroed waits for nothing. */
typedef struct {
    uint64_t written; /* Commits up to this version must have been handed to the kernel. */
    uint64_t synced;  /* Commits up to this version must be on the disk. */
    /* Commits up to `wished` must be on the disks of `wished_peers` other nodes, or of as many as
     * keep up. */
    uint64_t wished, wished_peers;
    /* Commits up to required[i] must be on the disks of i + 1 other nodes. */
    uint64_t required[KVG_MAX_PEER_COPIES];
} kvg_hold;

static inline void kvg_hold_merge(kvg_hold *hold, kvg_hold other)
{
    hold->written = KVG_MAX(hold->written, other.written);
    hold->synced = KVG_MAX(hold->synced, other.synced);
    if (other.wished == 0)
        return;
    hold->wished = KVG_MAX(hold->wished, other.wished);
    hold->wished_peers = KVG_MAX(hold->wished_peers, other.wished_peers);
    for (size_t i = 0; i < KVG_MAX_PEER_COPIES; i++)
        hold->required[i] = KVG_MAX(hold->required[i], other.required[i]);
}

/* `copies` counts this node, and is at least 2. Only what is synced here is sent to others. */
static inline void kvg_hold_wish(kvg_hold *hold, uint64_t version, unsigned copies)
{
    kvg_hold_merge(hold,
                   (kvg_hold){.synced = version, .wished = version, .wished_peers = copies - 1});
}

static inline void kvg_hold_require(kvg_hold *hold, uint64_t version, unsigned copies)
{
    kvg_hold_wish(hold, version, copies);
    hold->required[copies - 2] = KVG_MAX(hold->required[copies - 2], version);
}

/* How far the other nodes have got. Element i is for i + 1 of them. */
typedef struct {
    unsigned in_touch;
    uint64_t copied[KVG_MAX_PEER_COPIES];
    /* The first version that a wish still waits for; 0 if no node keeps up. */
    uint64_t awaited[KVG_MAX_PEER_COPIES];
} kvg_peer_progress;

typedef struct kvg_gate_observer kvg_gate_observer;
struct kvg_gate_observer {
    void (*moved)(kvg_gate_observer *observer); /* On the mover's thread; must not block. */
    LIST_ENTRY(kvg_gate_observer) link;
};

typedef struct kvg_gate kvg_gate;
struct kvg_gate {
    _Atomic uint64_t written;
    _Atomic uint64_t synced;
    _Atomic unsigned peers_in_touch;
    _Atomic uint64_t copied[KVG_MAX_PEER_COPIES], awaited[KVG_MAX_PEER_COPIES];
    _Atomic uint64_t awaited_copy; /* The last commit that a reply has wanted on other nodes. */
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

bool kvg_gate_passed_copies(kvg_gate *gate, const kvg_hold *hold);

static inline bool kvg_gate_passed(kvg_gate *gate, kvg_hold hold)
{
    return hold.written <= gate->written && hold.synced <= gate->synced &&
           (hold.wished == 0 || kvg_gate_passed_copies(gate, &hold));
}

/* Whether the hold waits for more nodes than are in touch, so that nobody should wait for it. */
bool kvg_gate_lacks_peers(kvg_gate *gate, const kvg_hold *hold);

/* Any thread may call these. What is written, synced or copied never moves back. */
void kvg_gate_move(kvg_gate *gate, kvg_hold reached);
void kvg_gate_move_peers(kvg_gate *gate, const kvg_peer_progress *progress);
void kvg_gate_await_copy(kvg_gate *gate, uint64_t version);
void kvg_gate_observe(kvg_gate *gate, kvg_gate_observer *observer);
void kvg_gate_ignore(kvg_gate *gate, kvg_gate_observer *observer);
