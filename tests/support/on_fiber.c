#include "tests/support/on_fiber.h"

enum { MOST_LOOPS = 16 };

__attribute__((constructor)) static void abort_on_failure(void)
{
    setenv("CMOCKA_TEST_ABORT", "1", 1);
}

void on_fiber(kvg_loop *loop, kvg_fiber_body *body, void *argument)
{
    assert_ok(kvg_fiber_call(loop, body, argument, &err));
}

typedef struct {
    size_t position;
    kvg_loop *loop;
    kvg_fiber_body *body;
    pthread_t thread;
} runner;

static void *run_and_wait(void *argument)
{
    runner *self = argument;
    on_fiber(self->loop, self->body, &self->position);
    return NULL;
}

void on_loops(kvg_loop *const *loops, kvg_fiber_body *const *bodies, size_t count)
{
    runner runners[MOST_LOOPS];
    require(count <= MOST_LOOPS);
    for (size_t i = 0; i < count; i++) {
        runners[i] = (runner){.position = i, .loop = loops[i], .body = bodies[i]};
        require(pthread_create(&runners[i].thread, NULL, run_and_wait, &runners[i]) == 0);
    }
    for (size_t i = 0; i < count; i++)
        pthread_join(runners[i].thread, NULL);
}
