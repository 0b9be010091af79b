/* on_fiber.h: runs a test's body on a fiber, where it may park. cmocka cannot jump out of another
 * thread, so in a program that uses these, a failure prints and aborts. */
#pragma once

#include "gateway/net/fiber.h"
#include "tests/support/check.h"

void on_fiber(kvg_loop *loop, kvg_fiber_body *body, void *argument);

/* Runs each body on the loop in the same position, all at once, and waits for them. The argument of
 * each is a pointer to its position, a size_t. */
void on_loops(kvg_loop *const *loops, kvg_fiber_body *const *bodies, size_t count);
