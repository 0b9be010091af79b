#include "gateway/base/gate.h"

void kvg_gate_move(kvg_gate *gate, kvg_hold reached)
{
    pthread_mutex_lock(&gate->lock);
    kvg_hold_merge(&reached, (kvg_hold){gate->written, gate->synced});
    gate->written = reached.written;
    gate->synced = reached.synced;
    for (kvg_gate_observer *at = LIST_FIRST(&gate->observers); at; at = LIST_NEXT(at, link))
        at->moved(at);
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
