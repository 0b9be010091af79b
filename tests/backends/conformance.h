/* conformance.h: the contract of gateway/ir/store.h as tests. A store's own test program gives a
 * way to open it, and returns what conformance_run does. */
#pragma once

#include "gateway/ir/store.h"

typedef struct {
    const char *name;
    /* These two are called on a fiber. With `empty` it has no data; otherwise all that it had when
     * it was closed.
     */
    kvg_store *(*open)(kvg_gate *gate, bool empty);
    void (*close)(kvg_store *store);
    /* Optional: does at once what the store does in the background from time to time. */
    void (*maintain)(void);
} conformance_subject;

int conformance_run(const conformance_subject *tested);
