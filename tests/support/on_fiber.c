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
    kvg_gate *gate;
    kvg_fiber_body *body;
    pthread_t thread;
} runner;

static void *run_on_new_loop(void *argument)
{
    runner *self = argument;
    kvg_loop *loop;
    assert_ok(kvg_loop_open("test", self->gate, &loop, &err));
    on_fiber(loop, self->body, &self->position);
    kvg_loop_close(loop);
    return NULL;
}

void on_loops(kvg_gate *gate, kvg_fiber_body *const *bodies, size_t count)
{
    runner runners[MOST_LOOPS];
    require(count <= MOST_LOOPS);
    for (size_t i = 0; i < count; i++) {
        runners[i] = (runner){.position = i, .gate = gate, .body = bodies[i]};
        require(pthread_create(&runners[i].thread, NULL, run_on_new_loop, &runners[i]) == 0);
    }
    for (size_t i = 0; i < count; i++)
        pthread_join(runners[i].thread, NULL);
}
