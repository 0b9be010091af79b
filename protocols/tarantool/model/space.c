#include "protocols/tarantool/model/space.h"

#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#include "protocols/tarantool/model/facet.h"
#include "protocols/tarantool/model/shape.h"
#include "protocols/tarantool/model/terms.h"
#include "protocols/tarantool/model/tuple.h"

const char *const kvg_tnt_index_kinds[] = {"TREE", "HASH", "BITSET", "RTREE"};

/* The readers below take a member that is absent, or of another type, for zero or empty. */
kvg_bytes kvg_tnt_definition_member(kvg_bytes map, const char *name)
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
    kvg_bytes value = kvg_tnt_definition_member(map, name);
    uint64_t number = 0;
    kvg_mp_read_uint(&value, &number);
    return (uint32_t)KVG_MIN(number, UINT32_MAX);
}

static bool flag_member(kvg_bytes map, const char *name)
{
    kvg_bytes value = kvg_tnt_definition_member(map, name);
    bool flag = false;
    kvg_mp_read_bool(&value, &flag);
    return flag;
}

static kvg_bytes string_member(kvg_bytes map, const char *name)
{
    kvg_bytes value = kvg_tnt_definition_member(map, name), text = {0};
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

static bool fail_index(const kvg_tnt_space *space, const kvg_tnt_index *index, const char *reason,
                       kvg_error *err)
{
    return kvg_tnt_fail(err, MODIFY_INDEX, index->name, space->name, reason);
}

static bool is_same_array(const kvg_tnt_part *a, const kvg_tnt_part *b)
{
    bool same = a->field == b->field && a->steps_to_member == b->steps_to_member;
    for (uint32_t i = 0; same && i < a->steps_to_member; i++)
        same = a->steps[i].index == b->steps[i].index &&
               kvg_bytes_equal(a->steps[i].key, b->steps[i].key);
    return same;
}

static bool compile_path(kvg_tnt_space *space, kvg_tnt_index *index, kvg_bytes text,
                         kvg_tnt_part *part, kvg_error *err)
{
    const int number = (int)(part - index->parts) + 1;
    kvg_tnt_step *steps = NULL;
    for (kvg_tnt_path path = {.text = text}; path.at < text.size; part->step_count++) {
        part->steps = steps =
            kvg_arena_extend(&space->arena, steps, part->step_count, sizeof *steps, err);
        if (steps == NULL)
            return false;
        if (!kvg_tnt_path_next(&path, &steps[part->step_count]))
            return kvg_tnt_fail(err, WRONG_INDEX_PARTS, number, "invalid path");
        if (steps[part->step_count].kind != KVG_TNT_STEP_EACH)
            continue;
        if (part->steps_to_member > 0)
            return kvg_tnt_fail(err, WRONG_INDEX_PARTS, number,
                                "no more than one array index placeholder is allowed in JSON path");
        part->steps_to_member = part->step_count + 1;
    }
    space->key_has_paths |= index->id == 0 && part->step_count > 0;
    if (part->steps_to_member == 0)
        return true;
    index->multikey = index->multikey ?: part;
    return is_same_array(index->multikey, part) ||
           kvg_tnt_fail(err, WRONG_INDEX_PARTS, number, "incompatible multikey index path");
}

/* What the kind of index asks of a part. */
static bool check_part(const kvg_tnt_space *space, const kvg_tnt_index *index,
                       const kvg_tnt_part *part, kvg_error *err)
{
    const char *kind = kvg_tnt_index_kinds[index->kind];
    if (part->nullable && index->id == 0)
        return kvg_tnt_fail(err, NULLABLE_PRIMARY, space->name);
    if (index->kind != KVG_TNT_TREE && (part->nullable || part->descending))
        return kvg_tnt_fail(err, UNSUPPORTED, kind,
                            part->nullable ? "nullable parts" : "sort order");
    if (index->kind >= KVG_TNT_BITSET && (part->step_count > 0 || part->collator != NULL))
        return kvg_tnt_fail(err, UNSUPPORTED, kind, "JSON paths and collations");
    if (index->kind == KVG_TNT_RTREE)
        return part->type == KVG_TNT_KIND(KVG_MP_ARRAY) ||
               fail_index(space, index, "RTREE index field type must be ARRAY", err);
    if (index->kind == KVG_TNT_BITSET)
        return part->type == KVG_TNT_KIND(KVG_MP_UINT) || part->type == KVG_TNT_KIND(KVG_MP_STR) ||
               part->type == KVG_TNT_KIND(KVG_MP_BIN) ||
               fail_index(space, index,
                          "BITSET index field type must be unsigned, string or varbinary", err);
    char reason[64];
    snprintf(reason, sizeof reason, "field type '%s' is not supported",
             kvg_tnt_type_name(part->type));
    return (part->type & ~KVG_TNT_SCALAR) == 0 || fail_index(space, index, reason, err);
}

static bool compile_part(kvg_tnt_space *space, kvg_tnt_index *index, kvg_bytes written,
                         kvg_tnt_part *part, kvg_error *err)
{
    const int number = (int)(part - index->parts) + 1;
    const kvg_tnt_named_type *named = kvg_tnt_type_named(string_member(written, "type"));
    if (named == NULL)
        return kvg_tnt_fail(err, WRONG_INDEX_PARTS, number, "unknown field type");
    uint32_t members = 0;
    kvg_mp_read_map(&(kvg_bytes){written.data, written.size}, &members);
    *part = (kvg_tnt_part){
        .field = number_member(written, "field"),
        .type = named->type,
        .nullable = flag_member(written, "is_nullable"),
        .exclude_null = flag_member(written, "exclude_null"),
        .descending = kvg_bytes_equal(string_member(written, "sort_order"), KVG_LITERAL("desc")),
        .has_options = members > 2,
    };
    if (part->field >= KVG_TNT_MAX_DECLARED_FIELDS)
        return kvg_tnt_fail(err, WRONG_INDEX_PARTS, number, "field number is too big");
    if (!kvg_tnt_collator_open(number_member(written, "collation"), &part->collator, err) ||
        !compile_path(space, index, string_member(written, "path"), part, err))
        return false;
    if (part->collator != NULL && (part->type & KVG_TNT_KIND(KVG_MP_STR)) == 0)
        return kvg_tnt_fail(err, WRONG_INDEX_PARTS, number,
                            "collation is only reasonable for 'string' and 'scalar' parts");
    if (index->formula.body.size == 0)
        space->field_count = KVG_MAX(space->field_count, part->field + 1);
    else if (part->field != (uint32_t)number - 1 || part->step_count > 0)
        return kvg_tnt_fail(err, FUNC_INDEX_PARTS,
                            "key part numbers must be sequential and first part number must be 1");
    return check_part(space, index, part, err);
}

/* What the kind of index asks of the whole. */
static bool check_index(const kvg_tnt_space *space, const kvg_tnt_index *index, kvg_error *err)
{
    const bool shaped = index->kind >= KVG_TNT_BITSET, computed = index->formula.body.size > 0;
    const char *fault = NULL;
    if (index->id == 0 && (!index->unique || index->multikey != NULL || computed))
        return fail_index(space, index,
                          !index->unique ? "primary key must be unique"
                          : computed     ? "primary key can not use a function"
                                         : "primary key cannot be multikey",
                          err);
    if (index->kind == KVG_TNT_BITSET && index->unique)
        fault = "can not be unique";
    else if (shaped && index->unique)
        fault = "index can not be unique";
    else if (shaped && index->part_count > 1)
        fault = "index key can not be multipart";
    else if (index->kind == KVG_TNT_HASH && !index->unique)
        fault = "index must be unique";
    else if (index->kind != KVG_TNT_TREE && (computed || index->multikey != NULL))
        fault = computed ? "index can not use a function" : "index cannot be multikey";
    else if (index->kind == KVG_TNT_RTREE &&
             (index->dimension == 0 || index->dimension > KVG_TNT_MAX_DIMENSIONS))
        fault = "index dimension must belong to range [1, 20]";
    if (fault == NULL)
        return true;
    char reason[80];
    snprintf(reason, sizeof reason, "%s %s", kvg_tnt_index_kinds[index->kind], fault);
    return fail_index(space, index, reason, err);
}

static bool compile_sequence(kvg_tnt_space *space, kvg_bytes written, kvg_error *err)
{
    space->sequence.path = string_member(written, "path");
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
    for (size_t kind = 0; kind < KVG_COUNT(kvg_tnt_index_kinds); kind++)
        if (strcasecmp(index->type, kvg_tnt_index_kinds[kind]) == 0)
            index->kind = (kvg_tnt_index_kind)kind;
    index->dimension = number_member(written, "dimension");
    index->manhattan =
        kvg_bytes_equal(string_member(written, "distance"), KVG_LITERAL("manhattan"));
    const kvg_bytes formula = kvg_tnt_definition_member(written, "func");
    index->formula.body = string_member(formula, "body");
    index->formula.id = number_member(formula, "id");
    index->formula.gives_many = flag_member(formula, "is_multikey");
    index->unique = flag_member(written, "unique");
    index->written_parts = kvg_tnt_definition_member(written, "parts");

    if (index == space->indexes && index->id != 0)
        return kvg_tnt_fail(err, ALTER_SPACE, space->name,
                            "can not add a secondary key before primary");

    kvg_bytes list = index->written_parts;
    const uint32_t count = enter_list(&list);
    if (count == 0)
        return kvg_tnt_fail(err, ILLEGAL_PARAMS, "options.parts must have at least one part");
    index->parts = KVG_NEW(&space->arena, kvg_tnt_part, count, err);
    if (index->parts == NULL)
        return false;
    index->part_count = count;
    for (uint32_t i = 0; i < count; i++)
        if (!compile_part(space, index, next_in_list(&list), &index->parts[i], err))
            return false;
    return check_index(space, index, err) &&
           (index->id != 0 ||
            compile_sequence(space, kvg_tnt_definition_member(written, "sequence"), err));
}

static bool compile_field(kvg_tnt_space *space, kvg_bytes written, uint32_t at, kvg_error *err)
{
    kvg_tnt_field *field = &space->fields[at];
    if (!copy_text(space, written, "name", &field->name, err))
        return false;
    const kvg_tnt_named_type *named = kvg_tnt_type_named(string_member(written, "type"));
    if (named == NULL)
        return kvg_tnt_fail(err, WRONG_SPACE_FORMAT, (int)at + 1, "unknown field type");
    field->type = named->type;
    field->range = named->most != 0 ? named : NULL;
    field->nullable = flag_member(written, "is_nullable");
    if (kvg_tnt_definition_member(written, "default_func").size >
        0) /* Then `default` is its argument. */
        return true;
    field->default_value = kvg_tnt_definition_member(written, "default");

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
    const kvg_tnt_type type = part->step_count == 0 ? part->type
                              : part->steps[0].kind == KVG_TNT_STEP_KEY
                                  ? KVG_TNT_KIND(KVG_MP_MAP)
                                  : KVG_TNT_KIND(KVG_MP_ARRAY);
    const kvg_tnt_type both = field->type & type;
    if (both != field->type && both != type) {
        const kvg_tnt_label label = kvg_tnt_field_label(space, part->field);
        const char *was = kvg_tnt_type_name(field->type), *is = kvg_tnt_type_name(type);
        return field->name != NULL
                   ? kvg_tnt_fail(err, FORMAT_MISMATCH_INDEX_PART, label.text, was, is)
                   : kvg_tnt_fail(err, INDEX_PART_TYPE_MISMATCH, label.text, was, is);
    }
    field->type = both;
    field->nullable &= part->nullable || part->step_count > 0; /* The path has its own check. */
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
            if (space->indexes[i].formula.body.size == 0 &&
                !narrow_field(space, &space->indexes[i].parts[j], err))
                return false;
    return true;
}

static bool compile_space(kvg_tnt_space *space, kvg_bytes written, kvg_error *err)
{
    space->id = number_member(written, "id");
    space->exact_field_count = number_member(written, "field_count");
    space->written_flags = kvg_tnt_definition_member(written, "flags");
    space->written_format = kvg_tnt_definition_member(written, "format");
    space->temporary = flag_member(space->written_flags, "temporary");
    space->unreplicated = space->temporary || number_member(space->written_flags, "group_id") != 0;
    space->vinyl = kvg_bytes_equal(string_member(written, "engine"), KVG_LITERAL("vinyl"));
    space->scripted = flag_member(written, "scripted");
    space->rekeying = kvg_tnt_definition_member(written, "rekeying").size > 0;
    if (space->written_flags.size == 0 || space->written_format.size == 0)
        return kvg_fail(err, KVG_INVALID, "this is not the definition of a Tarantool space");
    if (!copy_text(space, written, "name", &space->name, err) ||
        !copy_text(space, written, "engine", &space->engine, err))
        return false;

    kvg_bytes list = kvg_tnt_definition_member(written, "indexes");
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
    for (uint32_t i = 0; space->indexes != NULL && i < space->index_count; i++)
        for (uint32_t j = 0; j < space->indexes[i].part_count; j++)
            kvg_tnt_collator_close(space->indexes[i].parts[j].collator);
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

static bool restore(kvg_restoration *made, kvg_error *err)
{
    const kvg_tnt_space *space = made->schema != NULL ? kvg_tnt_space_of(made->schema) : NULL;
    kvg_bytes key;
    if (space == NULL || space->index_count == 0)
        return kvg_fail(err, KVG_INVALID, "the space has no primary key");
    return kvg_tnt_tuple_key(space, &space->indexes[0], made->value, made->arena, &key, err) &&
           (kvg_bytes_equal(key, made->key) ||
            kvg_fail(err, KVG_INVALID, "the space has had another primary key since that version"));
}

const kvg_model kvg_tnt_model = {
    .name = "tarantool",
    .compile = compile,
    .release = release,
    .index = index_tuple,
    .restore = restore,
    .facet = &kvg_tnt_facet,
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

int64_t kvg_tnt_field_named(const kvg_tnt_space *space, kvg_bytes name)
{
    for (uint32_t i = 0; space != NULL && i < space->field_count; i++)
        if (space->fields[i].name != NULL && kvg_bytes_equal(name, kvg_text(space->fields[i].name)))
            return i;
    return -1;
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
