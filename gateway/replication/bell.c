#include <errno.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "gateway/replication/replication_internal.h"

void kvg_bell_ring(kvg_bell *bell)
{
    eventfd_write(bell->fd, 1);
}

static void ring_if_due(kvg_gate_observer *observer)
{
    kvg_bell *bell = (kvg_bell *)observer;
    const kvg_gate *gate = bell->gate;
    if ((gate->synced > bell->synced || gate->written > bell->written ||
         gate->awaited_copy > bell->awaited_copy) &&
        atomic_exchange(&bell->armed, false))
        kvg_bell_ring(bell);
}

bool kvg_bell_open(kvg_bell *bell, kvg_gate *gate, kvg_error *err)
{
    *bell = (kvg_bell){.observer.moved = ring_if_due, .fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)};
    if (bell->fd < 0)
        return kvg_fail_system(err, errno, "cannot make an event descriptor");
    bell->gate = gate;
    kvg_gate_observe(gate, &bell->observer);
    return true;
}

void kvg_bell_close(kvg_bell *bell)
{
    if (bell->gate == NULL)
        return;
    kvg_gate_ignore(bell->gate, &bell->observer);
    close(bell->fd);
}

void kvg_bell_arm(kvg_bell *bell, uint64_t synced, uint64_t written, uint64_t awaited_copy)
{
    eventfd_t rings;
    eventfd_read(bell->fd, &rings);
    bell->synced = synced;
    bell->written = written;
    bell->awaited_copy = awaited_copy;
    bell->armed = true;
    ring_if_due(&bell->observer);
}
