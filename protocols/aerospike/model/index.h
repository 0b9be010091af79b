/* index.h: secondary indexes, and the definition of a set that has some.
 *
 *   definition   [the next number, [[number, spec], ...]]
 *   spec         [type, parts, bin, context, expression], of which the last three are binaries
 *   term         a 64-bit number, big-endian, with all bits but the first inverted
 *
 * An integer's number is itself, a string's or blob's is its XXH3 hash, and GeoJSON's are its
 * cells. Keys have their digests inverted too, so a backward scan gives the order that clients
 * resume by: ascending by number, then by digest. These bytes are stored, so they never change. */
#pragma once

#include "gateway/ir/model.h"
#include "protocols/aerospike/model/exp/exp.h"
#include "protocols/aerospike/model/geo/shape.h"

enum { KVG_AS_TERM_BYTES = 8, KVG_AS_CELLS_PER_REGION = 12 };

/* What is indexed of a bin, or of an expression's value. */
typedef enum {
    KVG_AS_WHOLE_VALUE,
    KVG_AS_LIST_MEMBERS,
    KVG_AS_MAP_KEYS,
    KVG_AS_MAP_VALUES,
    KVG_AS_SET_MEMBERSHIP, /* Nothing: every set has such an index as it is. */
} kvg_as_index_parts;

typedef struct {
    kvg_as_type type; /* Values of other types are not indexed. */
    kvg_as_index_parts parts;
    kvg_bytes bin, context, expression;
} kvg_as_index_spec;

/* Two specs are the same if these bytes are. */
bool kvg_as_index_spec_encode(const kvg_as_index_spec *spec, kvg_arena *arena, kvg_bytes *out,
                              kvg_error *err);
bool kvg_as_index_spec_decode(kvg_bytes encoded, kvg_as_index_spec *out, kvg_error *err);

/* Borrows its encoded spec. */
typedef struct {
    uint32_t number;
    kvg_bytes encoded;
    kvg_as_index_spec spec;
    kvg_as_exp source; /* The expression, or the context as a path. */
} kvg_as_index;

/* Fails with KVG_INVALID for a spec that no index can have. */
bool kvg_as_index_compile(kvg_bytes encoded, kvg_arena *arena, kvg_as_index *out, kvg_error *err);

/* A value that an index holds for a record. */
typedef struct {
    kvg_as_item item;
    kvg_as_shape shape; /* If it is GeoJSON. */
    int64_t numbers[KVG_AS_CELLS_PER_REGION];
    size_t count;
} kvg_as_index_entry;

/* Sets *done if it needs no more. */
typedef bool kvg_as_index_visitor(void *context, const kvg_as_index_entry *entry, bool *done,
                                  kvg_error *err);

bool kvg_as_index_visit(const kvg_as_index *index, const kvg_as_subject *subject,
                        kvg_as_index_visitor *visit, void *context, kvg_error *err);

int64_t kvg_as_index_hash(kvg_bytes string);

static inline void kvg_as_term_store(uint8_t term[KVG_AS_TERM_BYTES], int64_t number)
{
    kvg_store_be64(term, (uint64_t)(number ^ INT64_MAX));
}

static inline int64_t kvg_as_term_number(const uint8_t term[KVG_AS_TERM_BYTES])
{
    return (int64_t)kvg_load_be64(term) ^ INT64_MAX;
}

/* ---- A set's schema, which is NULL while it has never had an index ---- */

extern const kvg_model kvg_as_model;

/* The number of the index with that spec; 0 if there is none. */
uint32_t kvg_as_schema_find(const kvg_schema *schema, kvg_bytes spec);

/* The specs of its indexes, for position 0 and up; then nothing. */
kvg_bytes kvg_as_schema_spec(const kvg_schema *schema, size_t position);

/* The definition that has these specs, which differ, and no others. *out is empty if it is the
 * schema's own. */
bool kvg_as_schema_revise(const kvg_schema *schema, const kvg_bytes *specs, size_t count,
                          kvg_arena *arena, kvg_bytes *out, kvg_error *err);
