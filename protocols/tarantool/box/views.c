#include "protocols/tarantool/box/views.h"

#include <stdlib.h>

#include "protocols/tarantool/model/json.h"
#include "protocols/tarantool/model/tuple.h"

typedef struct {
    const kvg_tnt_context *context;
    const kvg_tnt_space *view;
    const kvg_tnt_index *index;
    kvg_range range;
    kvg_row *rows;
    size_t count;
} listing;

/* Adds the rows that `space` has in a view. */
typedef bool describer(listing *list, const kvg_tnt_space *space, kvg_error *err);

enum { ADMIN_ID = 1 };

static bool add_row(listing *list, const kvg_buffer *tuple, kvg_error *err)
{
    kvg_arena *arena = list->context->arena;
    kvg_row row = {0};
    if (!kvg_buffer_finish(tuple, &row.record.value, err) ||
        !kvg_tnt_tuple_position(list->view, list->index, row.record.value, arena, &row.position,
                                err))
        return false;
    if (!kvg_range_contains(&list->range, row.position))
        return true;
    list->rows = kvg_arena_extend(arena, list->rows, list->count, sizeof row, err);
    if (list->rows != NULL)
        list->rows[list->count++] = row;
    return list->rows != NULL;
}

static kvg_buffer begin_row(const listing *list, size_t field_count, uint32_t id)
{
    kvg_buffer tuple = kvg_buffer_in(list->context->arena);
    kvg_mp_put_array(&tuple, field_count);
    kvg_mp_put_uint(&tuple, id);
    return tuple;
}

static bool describe_space(listing *list, const kvg_tnt_space *space, kvg_error *err)
{
    kvg_buffer tuple = begin_row(list, 7, space->id);
    kvg_mp_put_uint(&tuple, ADMIN_ID);
    kvg_mp_put_str(&tuple, kvg_text(space->name));
    kvg_mp_put_str(&tuple, kvg_text(space->engine));
    kvg_mp_put_uint(&tuple, space->exact_field_count);
    kvg_buffer_put(&tuple, space->written_flags);
    kvg_buffer_put(&tuple, space->written_format);
    return add_row(list, &tuple, err);
}

/* Parts with no options are shown as pairs, which is all that old drivers read. */
static void put_parts(kvg_buffer *out, const kvg_tnt_index *index)
{
    for (uint32_t i = 0; i < index->part_count; i++) {
        if (index->parts[i].nullable || index->parts[i].descending) {
            kvg_buffer_put(out, index->written_parts);
            return;
        }
    }
    kvg_mp_put_array(out, index->part_count);
    for (uint32_t i = 0; i < index->part_count; i++) {
        kvg_mp_put_array(out, 2);
        kvg_mp_put_uint(out, index->parts[i].field);
        kvg_mp_put_str(out, kvg_text(kvg_tnt_type_name(index->parts[i].type)));
    }
}

static bool describe_indexes(listing *list, const kvg_tnt_space *space, kvg_error *err)
{
    for (uint32_t i = 0; i < space->index_count; i++) {
        const kvg_tnt_index *index = &space->indexes[i];
        kvg_buffer tuple = begin_row(list, 6, space->id);
        kvg_mp_put_uint(&tuple, index->id);
        kvg_mp_put_str(&tuple, kvg_text(index->name));
        kvg_mp_put_str(&tuple, kvg_text(index->type));
        kvg_mp_put_map(&tuple, 1);
        kvg_mp_put_str(&tuple, KVG_LITERAL("unique"));
        kvg_mp_put_bool(&tuple, index->unique);
        put_parts(&tuple, index);
        if (!add_row(list, &tuple, err))
            return false;
    }
    return true;
}

static bool describe_sequence(listing *list, const kvg_tnt_space *space, kvg_error *err)
{
    if (space->sequence.name == NULL)
        return true;
    kvg_buffer tuple = begin_row(list, 5, space->id);
    kvg_mp_put_uint(&tuple, space->sequence.id);
    kvg_mp_put_bool(&tuple, space->sequence.generated);
    kvg_mp_put_uint(&tuple, space->sequence.field);
    kvg_mp_put_str(&tuple, KVG_LITERAL(""));
    return add_row(list, &tuple, err);
}

/* The one collation that there is, which compares bytes. */
static bool describe_collations(listing *list, const kvg_tnt_space *space, kvg_error *err)
{
    kvg_buffer tuple = kvg_buffer_in(list->context->arena);
    return space != list->view ||
           (kvg_tnt_read_json(KVG_LITERAL("[0, \"none\", 1, \"BINARY\", \"\", {}]"), &tuple, err) &&
            add_row(list, &tuple, err));
}

#define JSON(...) #__VA_ARGS__
// clang-format off
#define SPACES JSON(                                                                               \
    "format": [{"name": "id", "type": "unsigned"}, {"name": "owner", "type": "unsigned"},          \
               {"name": "name", "type": "string"}, {"name": "engine", "type": "string"},           \
               {"name": "field_count", "type": "unsigned"}, {"name": "flags", "type": "map"},      \
               {"name": "format", "type": "array"}],                                               \
    "indexes": [{"id": 0, "name": "primary", "type": "tree", "unique": true,                       \
                 "parts": [{"field": 0, "type": "unsigned"}]},                                     \
                {"id": 1, "name": "owner", "type": "tree", "unique": false,                        \
                 "parts": [{"field": 1, "type": "unsigned"}]},                                     \
                {"id": 2, "name": "name", "type": "tree", "unique": true,                          \
                 "parts": [{"field": 2, "type": "string"}]}])
#define INDEXES JSON(                                                                              \
    "format": [{"name": "id", "type": "unsigned"}, {"name": "iid", "type": "unsigned"},            \
               {"name": "name", "type": "string"}, {"name": "type", "type": "string"},             \
               {"name": "opts", "type": "map"}, {"name": "parts", "type": "array"}],               \
    "indexes": [{"id": 0, "name": "primary", "type": "tree", "unique": true,                       \
                 "parts": [{"field": 0, "type": "unsigned"}, {"field": 1, "type": "unsigned"}]},   \
                {"id": 2, "name": "name", "type": "tree", "unique": true,                          \
                 "parts": [{"field": 0, "type": "unsigned"}, {"field": 2, "type": "string"}]}])
#define COLLATIONS JSON(                                                                           \
    "format": [{"name": "id", "type": "unsigned"}, {"name": "name", "type": "string"},             \
               {"name": "owner", "type": "unsigned"}, {"name": "type", "type": "string"},          \
               {"name": "locale", "type": "string"}, {"name": "opts", "type": "map"}],             \
    "indexes": [{"id": 0, "name": "primary", "type": "tree", "unique": true,                       \
                 "parts": [{"field": 0, "type": "unsigned"}]},                                     \
                {"id": 1, "name": "name", "type": "tree", "unique": true,                          \
                 "parts": [{"field": 1, "type": "string"}]}])
#define SEQUENCES JSON(                                                                            \
    "format": [{"name": "id", "type": "unsigned"}, {"name": "sequence_id", "type": "unsigned"},    \
               {"name": "is_generated", "type": "boolean"}, {"name": "field", "type": "unsigned"}, \
               {"name": "path", "type": "string"}],                                                \
    "indexes": [{"id": 0, "name": "primary", "type": "tree", "unique": true,                       \
                 "parts": [{"field": 0, "type": "unsigned"}]},                                     \
                {"id": 1, "name": "sequence", "type": "tree", "unique": false,                     \
                 "parts": [{"field": 1, "type": "unsigned"}]}])
#define SETTINGS JSON(                                                                             \
    "format": [{"name": "key", "type": "string"},                                                  \
               {"name": "value", "type": "any", "is_nullable": true}],                             \
    "indexes": [{"id": 0, "name": "primary", "type": "tree", "unique": true,                       \
                 "parts": [{"field": 0, "type": "string"}]}])
// clang-format on

static const struct {
    const char *name;
    const char *shape;
    describer *describe; /* NULL for the one that is stored. */
    uint32_t id;
    bool filtered; /* Anyone may read it. */
} SYSTEM_SPACES[KVG_TNT_SYSTEM_SPACES] = {
    {"_schema", SETTINGS, NULL, 272, false},
    {"_collation", COLLATIONS, describe_collations, 276, false},
    {"_vcollation", COLLATIONS, describe_collations, 277, true},
    {"_space", SPACES, describe_space, 280, false},
    {"_vspace", SPACES, describe_space, 281, true},
    {"_index", INDEXES, describe_indexes, 288, false},
    {"_vindex", INDEXES, describe_indexes, 289, true},
    {"_space_sequence", SEQUENCES, describe_sequence, 340, false},
    {"_vspace_sequence", SEQUENCES, describe_sequence, 341, true},
};

bool kvg_tnt_compile_system_spaces(kvg_tnt_box *box, kvg_error *err)
{
    for (size_t i = 0; i < KVG_TNT_SYSTEM_SPACES; i++) {
        const char *json = kvg_arena_printf(
            &box->arena, err,
            "{\"id\": %u, \"name\": \"%s\", \"engine\": \"%s\", \"flags\": {}, %s}",
            SYSTEM_SPACES[i].id, SYSTEM_SPACES[i].name,
            SYSTEM_SPACES[i].filtered ? "sysview" : "memtx", SYSTEM_SPACES[i].shape);
        kvg_buffer definition = kvg_buffer_in(&box->arena);
        if (json == NULL || !kvg_tnt_read_json(kvg_text(json), &definition, err) ||
            !kvg_tnt_model.compile(kvg_buffer_bytes(&definition), &box->system_spaces[i], err))
            return false;
        box->system_spaces[i]->definition = kvg_buffer_bytes(&definition);
    }
    return true;
}

static size_t place_of(uint32_t id, kvg_bytes name)
{
    size_t i = 0;
    while (i < KVG_TNT_SYSTEM_SPACES &&
           !(name.data == NULL ? SYSTEM_SPACES[i].id == id
                               : kvg_bytes_equal(name, kvg_text(SYSTEM_SPACES[i].name))))
        i++;
    return i;
}

const kvg_tnt_space *kvg_tnt_find_system_space(const kvg_tnt_box *box, uint32_t id, kvg_bytes name)
{
    const size_t place = place_of(id, name);
    return place < KVG_TNT_SYSTEM_SPACES ? kvg_tnt_space_of(box->system_spaces[place]) : NULL;
}

static bool gather(listing *list, size_t place, kvg_error *err)
{
    describer *describe = SYSTEM_SPACES[place].describe;
    const bool filtered = SYSTEM_SPACES[place].filtered;
    const kvg_tnt_context *context = list->context;
    for (size_t i = 0; i < KVG_TNT_SYSTEM_SPACES; i++)
        if (!describe(list, kvg_tnt_space_of(context->box->system_spaces[i]), err))
            return false;
    const kvg_collection_info **spaces;
    size_t count;
    if (!kvg_tnt_list_spaces(context, &spaces, &count, err))
        return false;
    for (size_t i = 0; i < count; i++) {
        const uint32_t rights = kvg_session_rights(context->session, spaces[i]->name);
        if (spaces[i]->schema != NULL && (!filtered || (rights & ~KVG_RIGHT_EXECUTE) != 0) &&
            !describe(list, kvg_tnt_space_of(spaces[i]->schema), err))
            return false;
    }
    return true;
}

static int ascending(const void *a, const void *b)
{
    return kvg_bytes_compare(((const kvg_row *)a)->position, ((const kvg_row *)b)->position);
}

static int descending(const void *a, const void *b)
{
    return ascending(b, a);
}

static bool read_view(listing *list, size_t place, kvg_op *op, kvg_error *err)
{
    const kvg_scan *scan = &op->scan;
    if (!gather(list, place, err))
        return false;
    if (list->count <= scan->offset)
        return true;
    qsort(list->rows, list->count, sizeof *list->rows, scan->reverse ? descending : ascending);
    op->result.rows = list->rows + scan->offset;
    op->result.count = KVG_MIN(list->count - scan->offset, scan->max_rows ?: UINT64_MAX);
    return true;
}

bool kvg_tnt_run_on_system_space(const kvg_tnt_context *context, const kvg_tnt_space *space,
                                 const kvg_tnt_index *index, kvg_op *op, kvg_error *err)
{
    const size_t place = place_of(space->id, (kvg_bytes){0});
    const bool reads = op->kind == KVG_OP_SCAN;
    const uint32_t needed = reads ? KVG_RIGHT_READ : KVG_RIGHT_WRITE;
    kvg_bytes name;
    if (!kvg_tnt_full_name(kvg_text(space->name), context->arena, &name, err))
        return false;
    if (!SYSTEM_SPACES[place].filtered &&
        (kvg_session_rights(context->session, name) & needed) == 0)
        return kvg_tnt_deny(context->session, reads ? "Read" : "Write", "space", space->name, err);

    if (SYSTEM_SPACES[place].describe != NULL) {
        listing list = {context, space, index, op->scan.range, NULL, 0};
        return reads ? read_view(&list, place, op, err)
                     : kvg_tnt_fail(err, VIEW_IS_RO, space->name);
    }
    if (!reads && kvg_txn_is_open(context->session))
        return kvg_tnt_refuse(err, "writing to _schema in a transaction");
    kvg_tnt_run_trusted(context, KVG_TNT_SCHEMA_SPACE, op);
    return true;
}
