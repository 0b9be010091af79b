#include "protocols/tarantool/model/space.h"

#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#include "protocols/tarantool/model/tuple.h"

/* The readers below take a member that is absent, or of another type, for zero or empty. */
static kvg_bytes member(kvg_bytes map, const char *name)
{
    uint32_t count = 0;
    kvg_mp_read_map(&map, &count);
    kvg_bytes key, value;
    while (count-- > 0 && kvg_mp_read_str(&map, &key) && kvg_mp_read_raw(&map, &value))
        if (kvg_bytes_equal(key, kvg_text(name)))
            return value;
    return (kvg_bytes){0};
}

static uint32_t number_member(kvg_bytes map, const char *name)
{
    kvg_bytes value = member(map, name);
    uint64_t number = 0;
    kvg_mp_read_uint(&value, &number);
    return (uint32_t)KVG_MIN(number, UINT32_MAX);
}

static bool flag_member(kvg_bytes map, const char *name)
{
    kvg_bytes value = member(map, name);
    bool flag = false;
    kvg_mp_read_bool(&value, &flag);
    return flag;
}

static kvg_bytes string_member(kvg_bytes map, const char *name)
{
    kvg_bytes value = member(map, name), text = {0};
    kvg_mp_read_str(&value, &text);
    return text;
}

static bool copy_text(kvg_tnt_space *space, kvg_bytes map, const char *name, const char **out,
                      kvg_error *err)
{
    const kvg_bytes text = string_member(map, name);
    *out = kvg_arena_printf(&space->arena, err, "%.*s", KVG_PRINT(text));
    return *out != NULL;
}

static uint32_t enter_list(kvg_bytes *list)
{
    uint32_t count = 0;
    kvg_mp_read_array(list, &count);
    return count;
}

static kvg_bytes next_in_list(kvg_bytes *list)
{
    kvg_bytes value = {0};
    kvg_mp_read_raw(list, &value);
    return value;
}

static bool compile_part(kvg_tnt_space *space, const kvg_tnt_index *index, kvg_bytes written,
                         kvg_tnt_part *part, kvg_error *err)
{
    *part = (kvg_tnt_part){
        .field = number_member(written, "field"),
        .type = kvg_tnt_type_named(string_member(written, "type")),
        .nullable = flag_member(written, "is_nullable"),
        .exclude_null = flag_member(written, "exclude_null"),
        .descending = kvg_bytes_equal(string_member(written, "sort_order"), KVG_LITERAL("desc")),
    };
    const int number = (int)(part - index->parts) + 1;
    if (part->type == 0)
        return kvg_tnt_fail(err, WRONG_INDEX_PARTS, number, "unknown field type");
    if (part->field >= KVG_TNT_MAX_DECLARED_FIELDS)
        return kvg_tnt_fail(err, WRONG_INDEX_PARTS, number, "field number is too big");
    if ((part->type & ~KVG_TNT_SCALAR) != 0) {
        char reason[64];
        snprintf(reason, sizeof reason, "field type '%s' is not supported",
                 kvg_tnt_type_name(part->type));
        return kvg_tnt_fail(err, MODIFY_INDEX, index->name, space->name, reason);
    }
    if (part->nullable && index->id == 0)
        return kvg_tnt_fail(err, NULLABLE_PRIMARY, space->name);
    if (index->hash && (part->nullable || part->descending))
        return kvg_tnt_fail(err, UNSUPPORTED, "HASH",
                            part->nullable ? "nullable parts" : "sort order");
    space->field_count = KVG_MAX(space->field_count, part->field + 1);
    return true;
}

static bool compile_sequence(kvg_tnt_space *space, kvg_bytes written, kvg_error *err)
{
    space->sequence.id = number_member(written, "id");
    space->sequence.field = number_member(written, "field");
    space->sequence.generated = flag_member(written, "generated");
    return written.size == 0 || copy_text(space, written, "name", &space->sequence.name, err);
}

static bool compile_index(kvg_tnt_space *space, kvg_bytes written, kvg_tnt_index *index,
                          kvg_error *err)
{
    if (!copy_text(space, written, "name", &index->name, err) ||
        !copy_text(space, written, "type", &index->type, err))
        return false;
    index->id = number_member(written, "id");
    index->number = index->id == 0 ? KVG_PRIMARY_INDEX : number_member(written, "number");
    index->hash = strcasecmp(index->type, "hash") == 0;
    index->unique = flag_member(written, "unique");
    index->written_parts = member(written, "parts");

    if (index == space->indexes && index->id != 0)
        return kvg_tnt_fail(err, ALTER_SPACE, space->name,
                            "can not add a secondary key before primary");
    if (!index->unique && (index->id == 0 || index->hash))
        return kvg_tnt_fail(err, MODIFY_INDEX, index->name, space->name,
                            index->id == 0 ? "primary key must be unique"
                                           : "HASH index must be unique");

    kvg_bytes list = index->written_parts;
    index->part_count = enter_list(&list);
    if (index->part_count == 0)
        return kvg_tnt_fail(err, ILLEGAL_PARAMS, "options.parts must have at least one part");
    kvg_tnt_part *parts = KVG_NEW(&space->arena, kvg_tnt_part, index->part_count, err);
    index->parts = parts;
    if (parts == NULL)
        return false;
    for (uint32_t i = 0; i < index->part_count; i++)
        if (!compile_part(space, index, next_in_list(&list), &parts[i], err))
            return false;
    return index->id != 0 || compile_sequence(space, member(written, "sequence"), err);
}

static bool compile_field(kvg_tnt_space *space, kvg_bytes written, uint32_t at, kvg_error *err)
{
    kvg_tnt_field *field = &space->fields[at];
    if (!copy_text(space, written, "name", &field->name, err))
        return false;
    field->type = kvg_tnt_type_named(string_member(written, "type"));
    field->nullable = flag_member(written, "is_nullable");
    field->default_value = member(written, "default");
    if (field->type == 0)
        return kvg_fail(err, KVG_INVALID, "Wrong space format field %u: unknown field type",
                        at + 1);

    kvg_bytes value = field->default_value;
    kvg_mp_item item;
    if (!kvg_mp_next(&value, &item))
        return true;
    space->defaulted_field_count = at + 1;
    return kvg_tnt_check_field(space, at, &item, err);
}

static bool narrow_field(kvg_tnt_space *space, const kvg_tnt_part *part, kvg_error *err)
{
    kvg_tnt_field *field = &space->fields[part->field];
    const kvg_tnt_type both = field->type & part->type;
    if (both != field->type && both != part->type) {
        const kvg_tnt_label label = kvg_tnt_field_label(space, part->field);
        const char *was = kvg_tnt_type_name(field->type), *is = kvg_tnt_type_name(part->type);
        return field->name != NULL
                   ? kvg_tnt_fail(err, FORMAT_MISMATCH_INDEX_PART, label.text, was, is)
                   : kvg_tnt_fail(err, INDEX_PART_TYPE_MISMATCH, label.text, was, is);
    }
    field->type = both;
    field->nullable &= part->nullable;
    return true;
}

static bool compile_fields(kvg_tnt_space *space, kvg_error *err)
{
    kvg_bytes list = space->written_format;
    const uint32_t named_count = enter_list(&list);
    if (named_count > KVG_TNT_MAX_DECLARED_FIELDS)
        return kvg_fail(err, KVG_TOO_LARGE, "a format may have at most %d fields",
                        KVG_TNT_MAX_DECLARED_FIELDS);
    space->field_count = KVG_MAX(space->field_count, named_count);
    space->fields = KVG_NEW(&space->arena, kvg_tnt_field, space->field_count, err);
    if (space->fields == NULL)
        return false;
    for (uint32_t i = 0; i < space->field_count; i++) {
        space->fields[i] = (kvg_tnt_field){.type = KVG_TNT_ANY, .nullable = true};
        if (i < named_count && !compile_field(space, next_in_list(&list), i, err))
            return false;
    }
    for (uint32_t i = 0; i < space->index_count; i++)
        for (uint32_t j = 0; j < space->indexes[i].part_count; j++)
            if (!narrow_field(space, &space->indexes[i].parts[j], err))
                return false;
    return true;
}

static bool compile_space(kvg_tnt_space *space, kvg_bytes written, kvg_error *err)
{
    space->id = number_member(written, "id");
    space->exact_field_count = number_member(written, "field_count");
    space->written_flags = member(written, "flags");
    space->written_format = member(written, "format");
    space->temporary = flag_member(space->written_flags, "temporary");
    if (space->written_flags.size == 0 || space->written_format.size == 0)
        return kvg_fail(err, KVG_INVALID, "this is not the definition of a Tarantool space");
    if (!copy_text(space, written, "name", &space->name, err) ||
        !copy_text(space, written, "engine", &space->engine, err))
        return false;

    kvg_bytes list = member(written, "indexes");
    space->index_count = enter_list(&list);
    space->indexes = KVG_NEW(&space->arena, kvg_tnt_index, space->index_count, err);
    if (space->indexes == NULL)
        return false;
    for (uint32_t i = 0; i < space->index_count; i++)
        if (!compile_index(space, next_in_list(&list), &space->indexes[i], err))
            return false;
    return compile_fields(space, err);
}

static void release(kvg_schema *schema)
{
    kvg_tnt_space *space = (kvg_tnt_space *)schema;
    kvg_arena_free(&space->arena);
    free(space);
}

static bool compile(kvg_bytes definition, kvg_schema **out, kvg_error *err)
{
    kvg_tnt_space *space = calloc(1, sizeof *space);
    if (space == NULL)
        return kvg_fail_memory(err);
    if (!compile_space(space, definition, err)) {
        release(&space->base);
        return false;
    }
    for (uint32_t i = 1; i < space->index_count; i++)
        space->base.has_unique_terms |= space->indexes[i].unique;
    *out = &space->base;
    return true;
}

static bool index_tuple(const kvg_schema *schema, kvg_bytes key, kvg_bytes value, kvg_terms *terms,
                        kvg_error *err)
{
    return schema == NULL || kvg_tnt_index_tuple(kvg_tnt_space_of(schema), value, terms, err);
}

const kvg_model kvg_tnt_model = {
    .name = "tarantool",
    .compile = compile,
    .release = release,
    .index = index_tuple,
};

const kvg_tnt_index *kvg_tnt_find_index(const kvg_tnt_space *space, uint32_t id, kvg_bytes name,
                                        kvg_error *err)
{
    for (uint32_t i = 0; i < space->index_count; i++) {
        const kvg_tnt_index *index = &space->indexes[i];
        if (name.data == NULL ? index->id == id : kvg_bytes_equal(name, kvg_text(index->name)))
            return index;
    }
    if (name.data == NULL)
        kvg_tnt_fail(err, NO_SUCH_INDEX_ID, (int)id, space->name);
    else
        kvg_tnt_fail(err, NO_SUCH_INDEX_NAME, kvg_tnt_label_of(name).text, space->name);
    return NULL;
}

kvg_tnt_label kvg_tnt_field_label(const kvg_tnt_space *space, uint32_t field)
{
    kvg_tnt_label label;
    const char *name = space->fields[field].name;
    if (name == NULL)
        snprintf(label.text, sizeof label.text, "%u", field + 1);
    else
        snprintf(label.text, sizeof label.text, "%u (%s)", field + 1, name);
    return label;
}
