/* sets.h: Aerospike's sets as collections, named aerospike/NAMESPACE/SET. The records that have no
 * set are in aerospike/NAMESPACE/. */
#pragma once

#include "gateway/engine/catalog.h"
#include "protocols/aerospike/service.h"

#define KVG_AS_PREFIX "aerospike/"

enum { KVG_AS_MAX_SET_BYTES = 63 };

typedef struct {
    size_t set_at; /* Where the set starts in `text`. */
    size_t size;
    uint8_t text[sizeof KVG_AS_PREFIX + KVG_AS_MAX_NAMESPACE_BYTES + KVG_AS_MAX_SET_BYTES];
} kvg_as_set_name;

/* Fails for a namespace that is not configured, or a name that no set can have. */
bool kvg_as_set_name_make(const kvg_as_settings *settings, kvg_bytes namespace, kvg_bytes set,
                          kvg_as_set_name *out, kvg_error *err);

static inline kvg_bytes kvg_as_set_name_bytes(const kvg_as_set_name *name)
{
    return kvg_bytes_of(name->text, name->size);
}

typedef struct {
    const kvg_collection_info **items; /* Lent by the catalog. */
    size_t count;
} kvg_as_sets;

/* The named set if it exists, or for a name with no set all of the namespace's. Checks no right. */
bool kvg_as_sets_find(kvg_session *session, const kvg_as_set_name *name, kvg_arena *arena,
                      kvg_as_sets *out, kvg_error *err);

/* The same, and fails unless the session has `rights` on the name and on each of them. */
bool kvg_as_sets_claim(kvg_session *session, const kvg_as_set_name *name, uint32_t rights,
                       kvg_arena *arena, kvg_as_sets *out, kvg_error *err);

/* Fails, with the line to write instead, if the settings leave out a namespace that has sets. */
bool kvg_as_sets_check_none_hidden(kvg_session *session, const void *section, kvg_arena *arena,
                                   kvg_error *err);

/* Deletes those sets' records: all at once, or with `before_us` one by one those written earlier.
 */
bool kvg_as_sets_truncate(kvg_session *session, const kvg_as_set_name *name, uint64_t before_us,
                          kvg_arena *arena, kvg_error *err);

/* kvg_run, for a caller that passes its error on. */
static inline bool kvg_as_run(kvg_session *session, kvg_op *op, kvg_arena *arena, kvg_error *err)
{
    if (kvg_run(session, op, arena))
        return true;
    *err = *op->result.error;
    return false;
}
