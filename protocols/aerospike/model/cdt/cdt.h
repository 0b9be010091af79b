/* cdt.h: operations on lists and maps, which Aerospike calls collection data types.
 *
 *   request   [code, arguments...]   or   [255, [step, argument, ...], [code, arguments...]]
 *
 * The second form first follows the steps down to a nested list or map. */
#pragma once

#include "protocols/aerospike/model/value.h"

enum { KVG_AS_MAX_CONTEXT_STEPS = 32 };

typedef struct {
    kvg_bytes value;   /* The bin's new value; empty if it stays as it is. */
    kvg_bytes result;  /* For the client; empty if there is none. */
    size_t work_bytes; /* What it cost, as the bytes that could be copied in the same time. */
} kvg_as_cdt_outcome;

/* Runs `request` on a bin's value, which is empty for a missing bin. Takes time and memory in
 * proportion to the two, and a sort where ranks are needed. */
bool kvg_as_cdt_run(kvg_bytes request, bool may_modify, kvg_bytes value, kvg_arena *arena,
                    kvg_as_cdt_outcome *out, kvg_error *err);
