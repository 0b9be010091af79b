/* timer_heap.h: a loop's running timers, soonest at the root. A pairing heap threaded through the
 * timers themselves, so that starting one cannot fail. Each call returns the new root. */
#pragma once

#include "gateway/net/loop.h"

kvg_timer *kvg_timer_heap_add(kvg_timer *root, kvg_timer *timer);
kvg_timer *kvg_timer_heap_remove(kvg_timer *root, kvg_timer *timer);
