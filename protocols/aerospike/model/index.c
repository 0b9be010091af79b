#include "protocols/aerospike/model/index.h"

#include <stdlib.h>
#include <xxhash.h>

#include "protocols/aerospike/model/cdt/step.h"
#include "protocols/aerospike/model/facet.h"
#include "protocols/aerospike/model/geo/cells.h"
#include "protocols/aerospike/model/key.h"

/* ---- Specs ---- */

bool kvg_as_index_spec_encode(const kvg_as_index_spec *spec, kvg_arena *arena, kvg_bytes *out,
                              kvg_error *err)
{
    kvg_buffer encoded = kvg_buffer_in(arena);
    kvg_mp_put_array(&encoded, 5);
    kvg_mp_put_uint(&encoded, spec->type);
    kvg_mp_put_uint(&encoded, spec->parts);
    kvg_mp_put_bin(&encoded, spec->bin);
    kvg_mp_put_bin(&encoded, spec->context);
    kvg_mp_put_bin(&encoded, spec->expression);
    return kvg_buffer_finish(&encoded, out, err);
}

static bool fail_damaged(kvg_error *err)
{
    return kvg_fail(err, KVG_CORRUPT, "the stored definition of a secondary index is damaged");
}

bool kvg_as_index_spec_decode(kvg_bytes in, kvg_as_index_spec *out, kvg_error *err)
{
    uint32_t count;
    uint64_t type, parts;
    if (!kvg_mp_read_array(&in, &count) || !kvg_mp_read_uint(&in, &type) ||
        !kvg_mp_read_uint(&in, &parts) || parts > KVG_AS_SET_MEMBERSHIP ||
        !kvg_mp_read_bin(&in, &out->bin) || !kvg_mp_read_bin(&in, &out->context) ||
        !kvg_mp_read_bin(&in, &out->expression))
        return fail_damaged(err);
    out->type = (kvg_as_type)type;
    out->parts = (kvg_as_index_parts)parts;
    return true;
}

static bool compile_context(kvg_as_index *index, kvg_arena *arena, kvg_error *err)
{
    kvg_bytes steps = index->spec.context, path;
    kvg_buffer request = kvg_buffer_in(arena);
    kvg_mp_put_array(&request, 3);
    kvg_mp_put_uint(&request, KVG_AS_PATH_CODE);
    kvg_buffer_put(&request, steps);
    kvg_mp_put_uint(&request, KVG_AS_PATH_VALUES | KVG_AS_PATH_NO_FAIL);
    if (!kvg_buffer_finish(&request, &path, err) ||
        !kvg_as_path_compile(path, false, arena, &index->source, err))
        return false;

    kvg_as_step step = {0};
    kvg_mp_read_array(&steps, &(uint32_t){0});
    while (steps.size > 0 && !kvg_as_step_branches(&step))
        if (!kvg_as_step_read(&steps, &step, err))
            return false;
    return !kvg_as_step_branches(&step) ||
           kvg_fail(err, KVG_INVALID, "an index's context must lead to one member");
}

static bool compile_expression(kvg_as_index *index, kvg_arena *arena, kvg_error *err)
{
    const kvg_as_index_spec *spec = &index->spec;
    if (spec->bin.size + spec->context.size > 0)
        return kvg_fail(err, KVG_INVALID, "an index on an expression has no bin or context");
    if (!kvg_as_exp_compile(spec->expression, arena, &index->source, err))
        return false;
    if (index->source.reads_header)
        return kvg_fail(err, KVG_INVALID,
                        "an index's expression may not read a record's times, size or set");
    const kvg_as_type needed = spec->parts == KVG_AS_WHOLE_VALUE    ? spec->type
                               : spec->parts == KVG_AS_LIST_MEMBERS ? KVG_AS_LIST
                                                                    : KVG_AS_MAP;
    return index->source.type == kvg_as_exp_type_of(needed) ||
           kvg_fail(err, KVG_INVALID, "the expression's type is not the index's");
}

bool kvg_as_index_compile(kvg_bytes encoded, kvg_arena *arena, kvg_as_index *out, kvg_error *err)
{
    *out = (kvg_as_index){.encoded = encoded};
    const kvg_as_index_spec *spec = &out->spec;
    if (!kvg_as_index_spec_decode(encoded, &out->spec, err))
        return false;
    if (spec->expression.size > 0)
        return compile_expression(out, arena, err);
    if ((spec->bin.size == 0) != (spec->parts == KVG_AS_SET_MEMBERSHIP) ||
        !kvg_as_is_bin_name(spec->bin))
        return kvg_fail(err, KVG_INVALID, "an index needs a bin's name, of at most %d bytes",
                        KVG_AS_MAX_BIN_NAME_BYTES);
    return spec->context.size == 0 || compile_context(out, arena, err);
}

/* ---- Entries ---- */

int64_t kvg_as_index_hash(kvg_bytes string)
{
    return (int64_t)XXH3_64bits(string.data, string.size);
}

/* The value whose parts are indexed; empty if there is none. */
static bool find_source(const kvg_as_index *index, const kvg_as_subject *subject, kvg_bytes *out,
                        kvg_error *err)
{
    kvg_as_outcome outcome;
    *out = kvg_as_record_get(subject->record, index->spec.bin);
    if (index->source.root == NULL)
        return true;
    const bool is_context = index->spec.context.size > 0;
    if (!(is_context ? kvg_as_path_run(&index->source, subject, *out, &outcome, err)
                     : kvg_as_exp_evaluate(&index->source, subject, false, &outcome, err)))
        return false;
    *out = outcome.result;
    if (is_context) /* The path gives a list of one member, or of none. */
        kvg_mp_read_array(out, &(uint32_t){0});
    return true;
}

/* Leaves entry->count 0 for GeoJSON that is not valid, which a list or map can hold. */
static bool number_entry(kvg_as_index_entry *entry, kvg_arena *arena, kvg_error *err)
{
    const kvg_as_item *item = &entry->item;
    entry->count = item->type != KVG_AS_GEOJSON;
    if (entry->count > 0) {
        entry->numbers[0] =
            item->type == KVG_AS_INTEGER ? item->integer : kvg_as_index_hash(item->bytes);
        return true;
    }
    if (!kvg_as_shape_read(item->bytes, arena, &entry->shape, err))
        return err->code == KVG_PROTOCOL;
    entry->count = kvg_as_cells_cover(&entry->shape, KVG_AS_CELLS_PER_REGION, entry->numbers);
    return true;
}

bool kvg_as_index_visit(const kvg_as_index *index, const kvg_as_subject *subject,
                        kvg_as_index_visitor *visit, void *context, kvg_error *err)
{
    const kvg_as_index_parts parts = index->spec.parts;
    kvg_bytes values, value;
    kvg_as_item head;
    if (!find_source(index, subject, &values, err))
        return false;
    if (parts != KVG_AS_WHOLE_VALUE &&
        (!kvg_as_next(&values, &head) ||
         head.type != (parts == KVG_AS_LIST_MEMBERS ? KVG_AS_LIST : KVG_AS_MAP)))
        return true;

    bool done = false;
    for (size_t i = 0; !done && kvg_mp_read_raw(&values, &value); i++) {
        kvg_as_index_entry entry;
        entry.item = kvg_as_peek(value);
        if (entry.item.type != index->spec.type ||
            parts == (i % 2 == 0 ? KVG_AS_MAP_VALUES : KVG_AS_MAP_KEYS))
            continue;
        if (!number_entry(&entry, subject->record->arena, err) ||
            (entry.count > 0 && !visit(context, &entry, &done, err)))
            return false;
    }
    return true;
}

/* ---- Schemas ---- */

typedef struct {
    kvg_schema base;
    uint64_t next_number;
    kvg_as_index *indexes;
    uint32_t count;
    kvg_arena arena;
} set_schema;

static const set_schema *schema_of(const kvg_schema *schema)
{
    static const set_schema NONE = {.next_number = KVG_FIRST_INDEX};
    return schema != NULL ? (const set_schema *)schema : &NONE;
}

static void release(kvg_schema *schema)
{
    kvg_arena_free(&((set_schema *)schema)->arena);
    free(schema);
}

static bool read_definition(kvg_bytes in, set_schema *schema, kvg_error *err)
{
    uint32_t parts;
    if (!kvg_mp_read_array(&in, &parts) || !kvg_mp_read_uint(&in, &schema->next_number) ||
        !kvg_mp_read_array(&in, &schema->count))
        return fail_damaged(err);
    if ((schema->indexes = KVG_NEW(&schema->arena, kvg_as_index, schema->count, err)) == NULL)
        return false;
    for (kvg_as_index *index = schema->indexes; index < schema->indexes + schema->count; index++) {
        uint64_t number;
        kvg_bytes spec;
        if (!kvg_mp_read_array(&in, &parts) || !kvg_mp_read_uint(&in, &number) ||
            number < KVG_FIRST_INDEX || !kvg_mp_read_raw(&in, &spec))
            return fail_damaged(err);
        if (!kvg_as_index_compile(spec, &schema->arena, index, err))
            return false;
        index->number = (uint32_t)number;
    }
    return true;
}

static bool compile(kvg_bytes definition, kvg_schema **out, kvg_error *err)
{
    set_schema *schema = calloc(1, sizeof *schema);
    if (schema == NULL)
        return kvg_fail_memory(err);
    if (!read_definition(definition, schema, err)) {
        release(&schema->base);
        return false;
    }
    *out = &schema->base;
    return true;
}

typedef struct {
    kvg_terms *terms;
    uint32_t number;
} collector;

static bool add_terms(void *context, const kvg_as_index_entry *entry, bool *done, kvg_error *err)
{
    const collector *into = context;
    uint8_t *term = kvg_arena_alloc(into->terms->arena, entry->count * KVG_AS_TERM_BYTES, err);
    if (term == NULL)
        return false;
    for (size_t i = 0; i < entry->count; i++, term += KVG_AS_TERM_BYTES) {
        kvg_as_term_store(term, entry->numbers[i]);
        if (!kvg_terms_add(into->terms,
                           (kvg_term){into->number, false, kvg_bytes_of(term, KVG_AS_TERM_BYTES)},
                           err))
            return false;
    }
    return true;
}

/* Apart from index_record, so that sets without indexes do not pay for its frame. */
static __attribute__((noinline)) bool collect_terms(const set_schema *schema, kvg_bytes key,
                                                    kvg_bytes value, kvg_terms *terms,
                                                    kvg_error *err)
{
    kvg_as_record record;
    const kvg_as_subject subject = {.record = &record, .key = key.data};
    if (key.size != KVG_AS_KEY_BYTES)
        return kvg_fail(err, KVG_INVALID, "a key is not an Aerospike record's");
    if (!kvg_as_record_open(value, terms->arena, &record, err))
        return false;
    for (const kvg_as_index *each = schema->indexes; each < schema->indexes + schema->count; each++)
        if (!kvg_as_index_visit(each, &subject, add_terms, &(collector){terms, each->number}, err))
            return false;
    return true;
}

static bool index_record(const kvg_schema *schema, kvg_bytes key, kvg_bytes value, kvg_terms *terms,
                         kvg_error *err)
{
    return schema == NULL || collect_terms(schema_of(schema), key, value, terms, err);
}

const kvg_model kvg_as_model = {.name = "aerospike",
                                .compile = compile,
                                .release = release,
                                .index = index_record,
                                .facet = &kvg_as_facet};

uint32_t kvg_as_schema_find(const kvg_schema *schema, kvg_bytes spec)
{
    const set_schema *own = schema_of(schema);
    for (uint32_t i = 0; i < own->count; i++)
        if (kvg_bytes_equal(own->indexes[i].encoded, spec))
            return own->indexes[i].number;
    return 0;
}

kvg_bytes kvg_as_schema_spec(const kvg_schema *schema, size_t position)
{
    const set_schema *own = schema_of(schema);
    return position < own->count ? own->indexes[position].encoded : (kvg_bytes){0};
}

bool kvg_as_schema_revise(const kvg_schema *schema, const kvg_bytes *specs, size_t count,
                          kvg_arena *arena, kvg_bytes *out, kvg_error *err)
{
    uint64_t next_number = schema_of(schema)->next_number, added = 0;
    for (size_t i = 0; i < count; i++)
        added += kvg_as_schema_find(schema, specs[i]) == 0;
    *out = (kvg_bytes){0};
    if (added == 0 && count == schema_of(schema)->count)
        return true;

    kvg_buffer definition = kvg_buffer_in(arena);
    kvg_mp_put_array(&definition, 2);
    kvg_mp_put_uint(&definition, next_number + added);
    kvg_mp_put_array(&definition, count);
    for (size_t i = 0; i < count; i++) {
        const uint32_t number = kvg_as_schema_find(schema, specs[i]);
        kvg_mp_put_array(&definition, 2);
        kvg_mp_put_uint(&definition, number != 0 ? number : next_number++);
        kvg_buffer_put(&definition, specs[i]);
    }
    return kvg_buffer_finish(&definition, out, err);
}
