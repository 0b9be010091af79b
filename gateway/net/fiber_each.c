#include "gateway/net/fiber.h"

typedef struct {
    kvg_fiber_visit *visit;
    void *context;
    size_t count, started, running;
    kvg_fiber *waiter;
    kvg_error *err;
    bool failed;
} tour;

static void note_failure(tour *self, const kvg_error *err)
{
    if (!self->failed || self->err->code == KVG_UNAVAILABLE)
        *self->err = *err;
    self->failed = true;
}

/* A visit that does not park leaves no need for another fiber. */
static void visit_remaining(void *argument)
{
    tour *self = argument;
    kvg_error err;
    self->running++;
    while (self->started < self->count) {
        if (!self->visit(self->context, self->started++, &err))
            note_failure(self, &err);
    }
    if (--self->running == 0 && self->waiter != NULL)
        kvg_fiber_wake(self->waiter);
}

bool kvg_fiber_each(size_t count, size_t most_at_once, kvg_fiber_visit *visit, void *context,
                    kvg_error *err)
{
    tour all = {visit, context, count, .err = err};
    kvg_error no_fiber;
    /* The caller's own fiber is the last, and does all for which there is no other. */
    while (all.started + 1 < count && all.running + 1 < most_at_once &&
           kvg_fiber_start(visit_remaining, &all, &no_fiber))
        continue;
    visit_remaining(&all);
    if (all.running > 0) {
        all.waiter = kvg_fiber_self();
        kvg_fiber_park();
    }
    return !all.failed;
}
