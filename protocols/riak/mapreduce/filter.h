/* filter.h: key filters, which choose a job's inputs by their keys alone.
 *
 * A filter is a list of steps, each a name and its arguments. All but the last transform the key,
 * and the last tests it: [["tokenize", "-", 2], ["string_to_int"], ["less_than", 10]]. */
#pragma once

#include "protocols/riak/model/term.h"

enum {
    KVG_RIAK_MAX_FILTER_STEPS = 1024,
    KVG_RIAK_MAX_SIMILAR_BYTES = 1024, /* Of the text that similar_to is given. */
};

typedef struct kvg_riak_filter kvg_riak_filter;

/* It lives in `arena`, and points into `steps`. Fails with KVG_INVALID or KVG_TOO_LARGE. End *out
 * with kvg_riak_filter_close either way. */
bool kvg_riak_filter_open(kvg_riak_term steps, kvg_arena *arena, kvg_riak_filter **out,
                          kvg_error *err);
void kvg_riak_filter_close(kvg_riak_filter *filter); /* Accepts NULL. */

/* A key that a step cannot transform does not pass that list of steps. May park. */
bool kvg_riak_filter_test(const kvg_riak_filter *filter, kvg_bytes key, kvg_arena *arena,
                          bool *passes, kvg_error *err);
