/* normalize.h: turns a value from outside into one that may be stored.
 *
 * In a normal value every map is sorted by key, whatever order it declares, and its keys are
 * distinct integers, text or blobs. Every ordered list is sorted. There is no wildcard or infinity,
 * and nothing lies deeper than KVG_AS_MAX_DEPTH. */
#pragma once

#include "protocols/aerospike/model/value.h"

typedef struct {
    kvg_arena *arena; /* For sorting. */
    unsigned depth;   /* How many lists and maps the value will lie in. */
    bool repairs;     /* Sort a list or map that claims an order it lacks; otherwise refuse it. */
} kvg_as_normalizer;

/* Appends the normal form of `value`. Fails with KVG_INVALID or KVG_TOO_LARGE. */
bool kvg_as_normalize(kvg_as_normalizer how, kvg_bytes value, kvg_buffer *out, kvg_error *err);

static inline bool kvg_as_is_map_key(kvg_as_type type)
{
    return type == KVG_AS_INTEGER || type == KVG_AS_TEXT || kvg_as_is_blob(type);
}
