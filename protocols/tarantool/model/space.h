/* space.h: a space's definition, compiled.
 *
 * The catalog stores this map, which Lua's box.schema writes:
 *
 *   {id, name, engine, field_count, flags: {}, format: [{name, type, is_nullable, default}],
 *    indexes: [{id, name, type, unique, number, sequence: {id, name, field, generated},
 *               parts: [{field, type, is_nullable, exclude_null, sort_order}]}]}
 *
 * Fields count from 0. Indexes are in the order of their ids. `number` is the engine's for the
 * index, and is new whenever its terms change. */
#pragma once

#include "gateway/ir/model.h"
#include "protocols/tarantool/model/field.h"
#include "protocols/tarantool/wire/errors.h"

#define KVG_TNT_PREFIX "tarantool/"

enum { KVG_TNT_MAX_DECLARED_FIELDS = 65535 };

typedef struct {
    const char *name;  /* NULL past the format. */
    kvg_tnt_type type; /* The narrowest that the format or an index gives it. */
    bool nullable;
    kvg_bytes default_value; /* MessagePack, or empty. */
} kvg_tnt_field;

typedef struct {
    uint32_t field;
    kvg_tnt_type type;
    bool nullable, exclude_null, descending;
} kvg_tnt_part;

typedef struct {
    uint32_t id;
    uint32_t number;
    const char *name;
    const char *type; /* As its creator spelt it. */
    bool hash, unique;
    const kvg_tnt_part *parts;
    uint32_t part_count;
    kvg_bytes written_parts;
} kvg_tnt_index;

typedef struct {
    kvg_schema base;
    uint32_t id;
    const char *name;
    const char *engine;
    uint32_t exact_field_count; /* 0 for any. */
    bool temporary;             /* Emptied at each start. */
    kvg_bytes written_flags, written_format;

    kvg_tnt_field *fields; /* Up to the last that the format or an index mentions. */
    uint32_t field_count;
    uint32_t defaulted_field_count; /* Up to the last that has a default. */
    kvg_tnt_index *indexes;         /* The first, if there is one, is the primary. */
    uint32_t index_count;

    struct {
        const char *name; /* NULL if the primary key has none. */
        uint32_t id, field;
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

/* By `name` unless its data is NULL, and then by `id`. Fails, with NULL, if there is none. */
const kvg_tnt_index *kvg_tnt_find_index(const kvg_tnt_space *space, uint32_t id, kvg_bytes name,
                                        kvg_error *err);

/* How messages name a field, counting from 1: "2", or "2 (name)". */
kvg_tnt_label kvg_tnt_field_label(const kvg_tnt_space *space, uint32_t field);
