#include "gateway/base/gate.h"

bool kvg_gate_passed_copies(kvg_gate *gate, const kvg_hold *hold)
{
    for (size_t i = 0; i < KVG_MAX_PEER_COPIES; i++) {
        if (hold->required[i] > gate->copied[i])
            return false;
    }
    const uint64_t awaited = gate->awaited[hold->wished_peers - 1];
    return awaited == 0 || hold->wished < awaited;
}

bool kvg_gate_lacks_peers(kvg_gate *gate, const kvg_hold *hold)
{
    for (size_t i = gate->peers_in_touch; hold->wished != 0 && i < KVG_MAX_PEER_COPIES; i++) {
        if (hold->required[i] > gate->copied[i])
            return true;
    }
    return false;
}

static void tell_observers(kvg_gate *gate)
{
    for (kvg_gate_observer *at = LIST_FIRST(&gate->observers); at; at = LIST_NEXT(at, link))
        at->moved(at);
}

void kvg_gate_move(kvg_gate *gate, kvg_hold reached)
{
    pthread_mutex_lock(&gate->lock);
    kvg_hold_merge(&reached, (kvg_hold){.written = gate->written, .synced = gate->synced});
    gate->written = reached.written;
    gate->synced = reached.synced;
    tell_observers(gate);
    pthread_mutex_unlock(&gate->lock);
}

void kvg_gate_move_peers(kvg_gate *gate, const kvg_peer_progress *progress)
{
    pthread_mutex_lock(&gate->lock);
    bool moved = gate->peers_in_touch != progress->in_touch;
    for (size_t i = 0; i < KVG_MAX_PEER_COPIES; i++) {
        moved |= progress->copied[i] > gate->copied[i] || progress->awaited[i] != gate->awaited[i];
        if (progress->copied[i] > gate->copied[i])
            gate->copied[i] = progress->copied[i];
        gate->awaited[i] = progress->awaited[i];
    }
    gate->peers_in_touch = progress->in_touch;
    if (moved)
        tell_observers(gate);
    pthread_mutex_unlock(&gate->lock);
}

void kvg_gate_await_copy(kvg_gate *gate, uint64_t version)
{
    pthread_mutex_lock(&gate->lock);
    if (version > gate->awaited_copy) {
        gate->awaited_copy = version;
        tell_observers(gate);
    }
    pthread_mutex_unlock(&gate->lock);
}

void kvg_gate_observe(kvg_gate *gate, kvg_gate_observer *observer)
{
    pthread_mutex_lock(&gate->lock);
    LIST_INSERT_HEAD(&gate->observers, observer, link);
    pthread_mutex_unlock(&gate->lock);
}

void kvg_gate_ignore(kvg_gate *gate, kvg_gate_observer *observer)
{
    pthread_mutex_lock(&gate->lock);
    LIST_REMOVE(observer, link);
    pthread_mutex_unlock(&gate->lock);
}
