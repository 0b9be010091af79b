/* space.h: a space's definition, compiled.
 *
 * The catalog stores this map, which Lua's box.schema writes:
 *
 *   {id, name, engine, field_count, flags: {temporary, group_id}, scripted, rekeying,
 *    format: [{name, type, is_nullable, default}],
 *    indexes: [{id, name, type, unique, number, dimension, distance,
 *               sequence: {id, name, field, path, generated}, func: {id, body, is_multikey},
 *               parts: [{field, type, path, collation, is_nullable, exclude_null, sort_order}]}]}
 *
 * Fields count from 0. Indexes are in the order of their ids. `number` is the engine's for the
 * index, and is new whenever its terms change. Other members are for Lua alone. */
#pragma once

#include "gateway/ir/model.h"
#include "protocols/tarantool/model/collation.h"
#include "protocols/tarantool/model/field.h"
#include "protocols/tarantool/model/path.h"
#include "protocols/tarantool/wire/errors.h"

#define KVG_TNT_PREFIX "tarantool/"

enum { KVG_TNT_MAX_DECLARED_FIELDS = 65535 };

typedef struct {
    const char *name;  /* NULL past the format. */
    kvg_tnt_type type; /* The narrowest that the format or an index gives it. */
    bool nullable;
    const kvg_tnt_named_type *range; /* NULL unless its type is one such as int8. */
    kvg_bytes default_value;         /* MessagePack, or empty. */
} kvg_tnt_field;

typedef struct {
    uint32_t field;
    kvg_tnt_type type;
    bool nullable, exclude_null, descending;
    bool has_options; /* Beyond its field and its type. */
    kvg_tnt_collator *collator;
    const kvg_tnt_step *steps; /* From the field to the value. */
    uint32_t step_count;
    uint32_t steps_to_member; /* Up to and with its [*]; 0 if it has none. */
} kvg_tnt_part;

typedef enum { KVG_TNT_TREE, KVG_TNT_HASH, KVG_TNT_BITSET, KVG_TNT_RTREE } kvg_tnt_index_kind;
extern const char *const kvg_tnt_index_kinds[]; /* Their names. */

typedef struct {
    uint32_t id;
    uint32_t number;
    const char *name;
    const char *type; /* As its creator spelt it. */
    kvg_tnt_index_kind kind;
    bool unique;
    kvg_tnt_part *parts;
    uint32_t part_count;
    const kvg_tnt_part *multikey; /* The first that has a [*]. All of them share its array. */
    struct {
        kvg_bytes body; /* Empty unless the parts are those of what this Lua function returns. */
        uint32_t id;
        bool gives_many;
    } formula;
    uint32_t dimension; /* These two are an RTREE's. */
    bool manhattan;
    kvg_bytes written_parts;
} kvg_tnt_index;

typedef struct {
    kvg_schema base;
    uint32_t id;
    const char *name;
    const char *engine;
    uint32_t exact_field_count; /* 0 for any. */
    bool temporary;             /* Emptied at each start. */
    bool unreplicated;          /* Temporary or local, so box.cfg's read_only does not cover it. */
    bool vinyl;
    bool scripted;      /* Lua has rules for its writes: constraints, foreign keys or defaults. */
    bool rekeying;      /* Its tuples may still be under an earlier primary key. */
    bool key_has_paths; /* So the format alone does not check it. */
    kvg_bytes written_flags, written_format;

    kvg_tnt_field *fields; /* Up to the last that the format or an index mentions. */
    uint32_t field_count;
    uint32_t defaulted_field_count; /* Up to the last that has a default. */
    kvg_tnt_index *indexes;         /* The first, if there is one, is the primary. */
    uint32_t index_count;

    struct {
        const char *name; /* NULL if the primary key has none. */
        uint32_t id, field;
        kvg_bytes path;
        bool generated;
    } sequence;
    kvg_arena arena;
} kvg_tnt_space;

/* Its `compile` makes a kvg_tnt_space. */
extern const kvg_model kvg_tnt_model;

static inline const kvg_tnt_space *kvg_tnt_space_of(const kvg_schema *schema)
{
    return (const kvg_tnt_space *)schema;
}

/* A member of a map in a definition; nothing if there is none. */
kvg_bytes kvg_tnt_definition_member(kvg_bytes map, const char *name);

/* By `name` unless its data is NULL, and then by `id`. Fails, with NULL, if there is none. */
const kvg_tnt_index *kvg_tnt_find_index(const kvg_tnt_space *space, uint32_t id, kvg_bytes name,
                                        kvg_error *err);

/* The field's number, or -1. Accepts NULL, which has no names. */
int64_t kvg_tnt_field_named(const kvg_tnt_space *space, kvg_bytes name);

/* How messages name a field, counting from 1: "2", or "2 (name)". */
kvg_tnt_label kvg_tnt_field_label(const kvg_tnt_space *space, uint32_t field);
