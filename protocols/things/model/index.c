#include "protocols/things/model/index.h"

#include <stdlib.h>
#include <xxhash.h>

#include "gateway/ir/key.h"

static bool is_named(kvg_field_kind kind)
{
    return kind == KVG_FIELD_PROPERTY || kind == KVG_FIELD_MEMBER;
}

void kvg_field_put(kvg_buffer *out, kvg_field field)
{
    if (field.kind != KVG_FIELD_DATE)
        kvg_buffer_put_byte(out, (uint8_t)field.kind);
    if (is_named(field.kind))
        kvg_key_put_bytes(out, field.name);
}

static kvg_field_walk walk_value(const kvg_thing *thing, kvg_field_kind kind, kvg_bytes value)
{
    uint32_t count = !is_named(kind) || value.size > 0;
    if (kind == KVG_FIELD_MEMBER && !kvg_mp_read_array(&value, &count))
        count = 0;
    return (kvg_field_walk){thing, kind, value, count};
}

kvg_field_walk kvg_field_walk_of(const kvg_thing *thing, kvg_field field)
{
    return walk_value(thing, field.kind,
                      is_named(field.kind) ? kvg_thing_property(thing, field.name)
                                           : (kvg_bytes){0});
}

bool kvg_field_step(kvg_field_walk *walk, kvg_buffer *out)
{
    kvg_bytes value;
    if (walk->left == 0)
        return false;
    walk->left--;
    if (walk->kind == KVG_FIELD_KIND)
        kvg_things_put_ordered_text(out, walk->thing->kind);
    else if (walk->kind == KVG_FIELD_CREATOR)
        kvg_things_put_ordered_text(out, walk->thing->creator);
    else if (walk->kind == KVG_FIELD_SAVED)
        kvg_buffer_put_be64(out, walk->thing->saved.date_us);
    else if (kvg_mp_read_raw(&walk->rest, &value))
        kvg_things_put_ordered(out, value);
    return true;
}

static void visit_field(kvg_field field, kvg_field_walk walk, kvg_buffer *scratch,
                        kvg_equality_visit *visit, void *context)
{
    while (walk.left > 0) {
        scratch->size = 0;
        kvg_field_put(scratch, field);
        kvg_field_step(&walk, scratch);
        visit(context, kvg_buffer_bytes(scratch));
    }
}

void kvg_thing_each_equality(const kvg_thing *thing, kvg_buffer *scratch, kvg_equality_visit *visit,
                             void *context)
{
    static const kvg_field OWN[] = {{.kind = KVG_FIELD_CREATOR}, {.kind = KVG_FIELD_KIND}};
    static const kvg_field_kind NAMED[] = {KVG_FIELD_PROPERTY, KVG_FIELD_MEMBER};
    for (size_t i = 0; i < KVG_COUNT(OWN); i++)
        visit_field(OWN[i], kvg_field_walk_of(thing, OWN[i]), scratch, visit, context);
    kvg_property property;
    for (kvg_bytes rest = kvg_thing_properties(thing); kvg_thing_next_property(&rest, &property);) {
        for (size_t i = 0; i < KVG_COUNT(NAMED); i++)
            visit_field((kvg_field){NAMED[i], property.name},
                        walk_value(thing, NAMED[i], property.value), scratch, visit, context);
    }
}

uint32_t kvg_equality_tag(kvg_bytes field_and_value)
{
    return (uint32_t)XXH3_64bits(field_and_value.data, field_and_value.size);
}

/* ---- Declared indexes ---- */

static void put_declared_field(kvg_buffer *out, kvg_field field)
{
    kvg_mp_put_bin_head(out, (field.kind != KVG_FIELD_DATE) + field.name.size);
    if (field.kind != KVG_FIELD_DATE)
        kvg_buffer_put_byte(out, (uint8_t)field.kind);
    kvg_buffer_put(out, field.name);
}

void kvg_declared_index_put(kvg_buffer *out, const kvg_declared_index *index)
{
    kvg_mp_put_array(out, index->field_count + 1);
    for (size_t i = 0; i < index->field_count; i++)
        put_declared_field(out, index->fields[i]);
    put_declared_field(out, index->sort);
}

static bool read_declared(kvg_bytes *in, kvg_declared_index *out)
{
    const kvg_bytes start = *in;
    uint32_t count;
    if (!kvg_mp_read_array(in, &count) || count < 2 || count > KVG_THINGS_MAX_DECLARED_FIELDS + 1)
        return false;
    out->field_count = count - 1;
    for (size_t i = 0; i < count; i++) {
        kvg_field *field = i < out->field_count ? &out->fields[i] : &out->sort;
        kvg_bytes bytes;
        if (!kvg_mp_read_bin(in, &bytes))
            return false;
        if (bytes.size > 0)
            *field = (kvg_field){(kvg_field_kind)bytes.data[0], kvg_bytes_after(bytes, 1)};
    }
    out->id = XXH3_64bits(start.data, start.size - in->size);
    return true;
}

static bool compile(kvg_bytes definition, kvg_schema **out, kvg_error *err)
{
    kvg_things_schema *schema = calloc(1, sizeof *schema);
    if (schema == NULL)
        return kvg_fail_memory(err);
    uint32_t count;
    bool ok = kvg_mp_read_array(&definition, &count) && count <= KVG_THINGS_MAX_DECLARED;
    while (ok && schema->count < count)
        ok = read_declared(&definition, &schema->indexes[schema->count++]);
    if (!ok) {
        free(schema);
        return kvg_fail(err, KVG_INVALID, "the definition is not a site's list of indexes");
    }
    *out = &schema->base;
    return true;
}

static void release(kvg_schema *schema)
{
    free(schema);
}

/* ---- Terms ---- */

typedef struct {
    const kvg_thing *thing;
    kvg_terms *terms;
    size_t room; /* For more terms. */
    kvg_error *err;
    bool ok;
} indexer;

static void add_term(indexer *self, uint32_t index, kvg_bytes start)
{
    if (self->ok && self->room-- == 0)
        self->ok = kvg_fail(self->err, KVG_TOO_LARGE,
                            "a thing may have %d index entries: one for each property, each member "
                            "of a list, and each of those in a declared index",
                            KVG_THINGS_MAX_TERMS);
    const size_t size = start.size + sizeof self->thing->date_us;
    uint8_t *bytes = self->ok ? kvg_arena_alloc(self->terms->arena, size, self->err) : NULL;
    if (bytes != NULL)
        kvg_store_be64(kvg_bytes_copy(bytes, start), self->thing->date_us);
    self->ok = bytes != NULL &&
               kvg_terms_add(self->terms, (kvg_term){index, false, {bytes, size}}, self->err);
}

static void add_field_term(void *self, kvg_bytes field_and_value)
{
    add_term(self, KVG_THINGS_BY_FIELD, field_and_value);
}

/* For each value of the field at `position`, goes on to the next. */
static void add_declared_terms(indexer *self, const kvg_declared_index *index, size_t position,
                               kvg_buffer *start)
{
    if (position > index->field_count) {
        add_term(self, KVG_THINGS_DECLARED, kvg_buffer_bytes(start));
        return;
    }
    const size_t size = start->size;
    kvg_field_walk walk = kvg_field_walk_of(
        self->thing, position < index->field_count ? index->fields[position] : index->sort);
    for (; self->ok && kvg_field_step(&walk, start); start->size = size)
        add_declared_terms(self, index, position + 1, start);
}

static bool check_properties(const kvg_thing *thing, kvg_error *err)
{
    if (thing->properties.size > KVG_THINGS_MAX_BYTES)
        return kvg_fail(err, KVG_TOO_LARGE, "a thing's properties may come to %d bytes",
                        KVG_THINGS_MAX_BYTES);
    if (!kvg_things_is_packed(thing->properties))
        return kvg_fail(err, KVG_INVALID, "a thing's properties must be what JSON can hold");
    kvg_property property;
    size_t count = 0;
    for (kvg_bytes rest = kvg_thing_properties(thing); kvg_thing_next_property(&rest, &property);) {
        if (++count > KVG_THINGS_MAX_PROPERTIES)
            return kvg_fail(err, KVG_TOO_LARGE, "a thing may have %d properties",
                            KVG_THINGS_MAX_PROPERTIES);
        if (!kvg_property_check_name(property.name, err))
            return false;
    }
    return true;
}

static bool add_terms(const kvg_schema *schema, kvg_bytes key, kvg_bytes value, kvg_terms *terms,
                      kvg_error *err)
{
    kvg_thing thing;
    if (!kvg_thing_read(value, &thing, err) || !check_properties(&thing, err))
        return false;
    indexer self = {&thing, terms, KVG_THINGS_MAX_TERMS, err, true};
    kvg_buffer scratch = kvg_buffer_in(terms->arena);
    const kvg_field saved = {.kind = KVG_FIELD_SAVED};
    add_term(&self, KVG_THINGS_BY_DATE, (kvg_bytes){0});
    kvg_thing_each_equality(&thing, &scratch, add_field_term, &self);
    visit_field(saved, kvg_field_walk_of(&thing, saved), &scratch, add_field_term, &self);

    const kvg_things_schema *declared = (const kvg_things_schema *)schema;
    for (size_t i = 0; declared != NULL && i < declared->count; i++) {
        scratch.size = 0;
        kvg_buffer_put_be64(&scratch, declared->indexes[i].id);
        add_declared_terms(&self, &declared->indexes[i], 0, &scratch);
    }
    return self.ok && (!scratch.failed || kvg_fail_memory(err));
}

const kvg_model kvg_things_model = {.name = "things",
                                    .compile = compile,
                                    .release = release,
                                    .index = add_terms,
                                    .keeps_revisions = true,
                                    .restore = kvg_thing_restore,
                                    .merge = kvg_thing_merge};
