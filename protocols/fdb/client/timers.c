#include "protocols/fdb/client/timers.h"

#include <stdlib.h>

#include "protocols/fdb/client/errors.h"

/* A binary heap. Place 0 is unused, so a place's children are at twice it and the next. */
static kvg_fdb_timer **heap;
static size_t count, capacity;

static void put(kvg_fdb_timer *timer, size_t place)
{
    heap[place] = timer;
    timer->place = place;
}

/* Puts the timer where it belongs, starting from an empty place. */
static void settle(kvg_fdb_timer *timer, size_t place)
{
    for (; place > 1 && timer->due_us < heap[place / 2]->due_us; place /= 2)
        put(heap[place / 2], place);
    for (size_t child; (child = 2 * place) <= count; place = child) {
        child += child < count && heap[child + 1]->due_us < heap[child]->due_us;
        if (timer->due_us <= heap[child]->due_us)
            break;
        put(heap[child], place);
    }
    put(timer, place);
}

void kvg_fdb_timers_add(kvg_fdb_timer *timer)
{
    if (++count >= capacity) {
        capacity = 2 * count;
        kvg_fdb_timer **larger = realloc(heap, capacity * sizeof *heap);
        if (larger == NULL)
            kvg_fdb_out_of_memory();
        heap = larger;
    }
    settle(timer, count);
}

kvg_fdb_timer *kvg_fdb_timers_earliest(void)
{
    return count == 0 ? NULL : heap[1];
}

void kvg_fdb_timer_stop(kvg_fdb_timer *timer)
{
    if (timer->place == 0)
        return;
    kvg_fdb_timer *last = heap[count--];
    if (last != timer)
        settle(last, timer->place);
    timer->place = 0;
}
