/* index.h: how things are indexed. These bytes are stored, so they never change.
 *
 *   by date    be64 date
 *   by field   field | value | be64 date
 *   declared   be64 XXH3-64 of the declaration | its fields' values | be64 date
 *
 * A *field* is a letter, which for a property is followed by its name as key.h has bytes. Values
 * are ordered as value.h says. So all things with one value of a field lie together, by date, and
 * all that have the field lie in its order. Each position ends with the thing's name.
 *
 * A site's definition is its declared indexes: an array of arrays of fields, as `bin`. The last
 * field of each is what it is sorted by, and is empty for the date. */
#pragma once

#include "protocols/things/model/thing.h"

enum { KVG_THINGS_BY_DATE = KVG_FIRST_INDEX, KVG_THINGS_BY_FIELD, KVG_THINGS_DECLARED };

enum {
    KVG_THINGS_MAX_TERMS = 10000,
    KVG_THINGS_MAX_DECLARED = 32,
    KVG_THINGS_MAX_DECLARED_FIELDS = 4, /* Beside the one that it is sorted by. */
};

typedef enum {
    KVG_FIELD_DATE = 0, /* It has no bytes. */
    KVG_FIELD_CREATOR = 'c',
    KVG_FIELD_KIND = 'k',
    KVG_FIELD_MEMBER = 'm', /* Each member of a property that is a list. */
    KVG_FIELD_PROPERTY = 'p',
    KVG_FIELD_SAVED = 's', /* The date of the last save, whose value is be64. */
} kvg_field_kind;

typedef struct {
    kvg_field_kind kind;
    kvg_bytes name; /* Of the property. */
} kvg_field;

static inline bool kvg_field_equal(kvg_field a, kvg_field b)
{
    return a.kind == b.kind && kvg_bytes_equal(a.name, b.name);
}

void kvg_field_put(kvg_buffer *out, kvg_field field);

/* Steps through the values that a thing has for a field: none or one, unless it is a member. */
typedef struct {
    const kvg_thing *thing;
    kvg_field_kind kind;
    kvg_bytes rest;
    size_t left;
} kvg_field_walk;

kvg_field_walk kvg_field_walk_of(const kvg_thing *thing, kvg_field field);
/* Appends the next, ordered. */
bool kvg_field_step(kvg_field_walk *walk, kvg_buffer *out);

typedef struct {
    uint64_t id;
    kvg_field fields[KVG_THINGS_MAX_DECLARED_FIELDS]; /* At most one is a member. */
    size_t field_count;
    kvg_field sort;
} kvg_declared_index;

typedef struct {
    kvg_schema base;
    kvg_declared_index indexes[KVG_THINGS_MAX_DECLARED];
    size_t count;
} kvg_things_schema;

/* Appends it to a definition. */
void kvg_declared_index_put(kvg_buffer *out, const kvg_declared_index *index);

/* Calls `visit` with each field that a query can ask to be equal, and that field's value after it.
 */
typedef void kvg_equality_visit(void *context, kvg_bytes field_and_value);
void kvg_thing_each_equality(const kvg_thing *thing, kvg_buffer *scratch, kvg_equality_visit *visit,
                             void *context);

/* What stands for such bytes where a cache is told what to drop. */
uint32_t kvg_equality_tag(kvg_bytes field_and_value);

extern const kvg_model kvg_things_model;
