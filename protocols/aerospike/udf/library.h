/* library.h: the registered Lua modules as of one moment.
 *
 * A library never changes, and lasts while anyone holds it. A call holds the library that was
 * current when it was accepted, so it runs to its end whatever is removed meanwhile. */
#pragma once

#include "gateway/base/arena.h"
#include "gateway/base/gate.h"

#define KVG_AS_MODULE_SUFFIX ".lua"

typedef struct {
    kvg_bytes name; /* Without the suffix. */
    kvg_bytes source;
    uint8_t sha1[20]; /* For udf-list, once it is in a library. */
} kvg_as_module;

typedef struct {
    atomic_uint holders;
    uint64_t serial;         /* Differs between any two libraries of one gateway; never 0. */
    uint64_t marker_version; /* Of the record that modules.h describes, when it was read. */
    kvg_hold hold;           /* What must be durable before a reply shows this library. */
    kvg_as_module *modules;  /* Sorted by name. */
    size_t count;
    kvg_arena arena; /* Holds the modules. */
} kvg_as_library;

/* Any thread. Accepts NULL. */
void kvg_as_library_release(kvg_as_library *library);

/* NULL if there is none. */
const kvg_as_module *kvg_as_library_find(const kvg_as_library *library, kvg_bytes name);
