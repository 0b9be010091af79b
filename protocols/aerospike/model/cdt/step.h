/* step.h: one step of a context or a path, from a list or map down to its members. */
#pragma once

#include "protocols/aerospike/model/cdt/select.h"

enum { KVG_AS_MAX_CONTEXT_STEPS = 32 };

/* Whether a step makes a member that is missing, and the order of the list or map that it looks in,
 * should that be missing too. */
typedef enum {
    KVG_AS_CREATE_NOTHING,
    KVG_AS_CREATE_UNORDERED,
    KVG_AS_CREATE_PADDED_OR_BY_KEY,
    KVG_AS_CREATE_FULLY_ORDERED,
} kvg_as_creation;

typedef struct {
    kvg_as_type type; /* Of what it looks in. */
    kvg_as_selector selector;
    kvg_as_arguments arguments;
    kvg_as_creation creates;
    bool keeps_index; /* Which only the bin's own list or map can. */
    kvg_bytes filter; /* In place of all those: an expression that picks members. */
    bool narrows;     /* The filter picks among those of the step before. */
} kvg_as_step;

/* Reads a step's kind and argument. Fails with KVG_INVALID. */
bool kvg_as_step_read(kvg_bytes *steps, kvg_as_step *out, kvg_error *err);

/* Whether it can lead to several members, as only a path's may. */
static inline bool kvg_as_step_branches(const kvg_as_step *step)
{
    return step->filter.size > 0 || step->selector == KVG_AS_KEY_LIST;
}

static inline bool kvg_as_check_step_count(size_t count, kvg_error *err)
{
    return count <= KVG_AS_MAX_CONTEXT_STEPS ||
           kvg_fail(err, KVG_TOO_LARGE, "a context may have at most %d steps",
                    KVG_AS_MAX_CONTEXT_STEPS);
}
