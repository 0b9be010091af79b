/* heap.h: giving freed memory back to the system.
 *
 * Each thread allocates from pages of its own, and only it can give them back. A block that another
 * thread frees waits there until the owner next allocates that size, which may be never. */
#pragma once

/* Any thread, after it has freed much. */
void kvg_heap_ask_for_release(void);
/* For every long-lived thread, about once a second. Cheap unless a release was asked for. */
void kvg_heap_release_if_asked(void);
