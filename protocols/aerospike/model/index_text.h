/* index_text.h: an index that has a name, as info commands spell it and as it is stored.
 *
 *   command   KEY=VALUE;...      the arguments of sindex-create
 *   listing   KEY=VALUE:...      one item of sindex-list, with "null" for what it lacks
 *   record    key: the namespace, a NUL and the name; value: [set, spec]
 *
 * The set is empty for all of the namespace's, present and future. What is read lies in the input
 * or in `arena`. */
#pragma once

#include "protocols/aerospike/model/index.h"

#define KVG_AS_INDEXES_COLLECTION "system/aerospike/indexes"

typedef struct {
    kvg_bytes namespace, name, set, spec;
} kvg_as_named_index;

static inline bool kvg_as_index_covers(const kvg_as_named_index *index, kvg_bytes set)
{
    return index->set.size == 0 || kvg_bytes_equal(index->set, set);
}

bool kvg_as_index_read_command(kvg_bytes arguments, kvg_arena *arena, kvg_as_index_spec *out,
                               kvg_error *err);
bool kvg_as_index_read_listing(kvg_bytes item, kvg_arena *arena, kvg_as_named_index *out,
                               kvg_error *err);
const char *kvg_as_index_type_name(kvg_as_type type);
const char *kvg_as_index_parts_name(kvg_as_index_parts parts);

bool kvg_as_index_key(kvg_bytes namespace, kvg_bytes name, kvg_arena *arena, kvg_bytes *out,
                      kvg_error *err);
bool kvg_as_index_value(const kvg_as_named_index *index, kvg_arena *arena, kvg_bytes *out,
                        kvg_error *err);
/* With `value` empty, so are the set and the spec. */
bool kvg_as_index_of_record(kvg_bytes key, kvg_bytes value, kvg_as_named_index *out,
                            kvg_error *err);

/* The definition that gives the set those of `indexes`, all of its namespace, that cover it. *out
 * is empty if that is the schema's own. */
bool kvg_as_schema_cover(const kvg_schema *schema, kvg_bytes set, const kvg_as_named_index *indexes,
                         size_t count, kvg_arena *arena, kvg_bytes *out, kvg_error *err);
