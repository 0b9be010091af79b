#include "protocols/tarantool/box/views.h"

#include <stdlib.h>

#include "protocols/tarantool/box/statement.h"
#include "protocols/tarantool/box/system.h"
#include "protocols/tarantool/model/terms.h"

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
        if (index->parts[i].has_options) {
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

static void put_options(kvg_buffer *out, const kvg_tnt_index *index)
{
    enum { USUAL_DIMENSION = 2 };
    const bool computed = index->formula.body.size > 0;
    const bool unusual = index->kind == KVG_TNT_RTREE && index->dimension != USUAL_DIMENSION;
    kvg_mp_put_map(out, 1 + computed + unusual + index->manhattan);
    kvg_mp_put_str(out, KVG_LITERAL("unique"));
    kvg_mp_put_bool(out, index->unique);
    if (computed || unusual) {
        kvg_mp_put_str(out, kvg_text(computed ? "func" : "dimension"));
        kvg_mp_put_uint(out, computed ? index->formula.id : index->dimension);
    }
    if (index->manhattan) {
        kvg_mp_put_str(out, KVG_LITERAL("distance"));
        kvg_mp_put_str(out, KVG_LITERAL("manhattan"));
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
        put_options(&tuple, index);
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
    kvg_mp_put_str(&tuple, space->sequence.path);
    return add_row(list, &tuple, err);
}

static bool list_collations(listing *list, kvg_error *err)
{
    static const char *const STRENGTHS[] = {NULL, "primary", "secondary", "tertiary"};
    for (uint32_t id = 0; id < KVG_TNT_COLLATIONS; id++) {
        const kvg_tnt_collation collation = kvg_tnt_collation_of(id);
        kvg_buffer tuple = begin_row(list, 6, id);
        kvg_mp_put_str(&tuple, kvg_text(collation.name));
        kvg_mp_put_uint(&tuple, ADMIN_ID);
        kvg_mp_put_str(&tuple, kvg_text(collation.strength > 0 ? "ICU" : "BINARY"));
        kvg_mp_put_str(&tuple, kvg_text(collation.locale));
        kvg_mp_put_map(&tuple, collation.strength > 0);
        if (collation.strength > 0) {
            kvg_mp_put_str(&tuple, KVG_LITERAL("strength"));
            kvg_mp_put_str(&tuple, kvg_text(STRENGTHS[collation.strength]));
        }
        if (!add_row(list, &tuple, err))
            return false;
    }
    return true;
}

static bool list_from_lua(listing *list, kvg_error *err)
{
    const kvg_tnt_context *context = list->context;
    kvg_bytes rows, row;
    if (context->describe == NULL)
        return kvg_tnt_leave_to_lua(err);
    if (!context->describe(context, list->view, &rows, err))
        return false;
    kvg_mp_read_array(&rows, &(uint32_t){0});
    while (kvg_mp_read_raw(&rows, &row))
        if (!add_row(list, &(kvg_buffer){(uint8_t *)row.data, .size = row.size}, err))
            return false;
    return true;
}

static bool is_filtered(const kvg_tnt_space *view)
{
    return strcmp(view->engine, "sysview") == 0;
}

static bool list_spaces(listing *list, describer *describe, kvg_error *err)
{
    const bool filtered = is_filtered(list->view);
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

static bool gather(listing *list, kvg_error *err)
{
    switch (kvg_tnt_contents_of(list->view)) {
    case KVG_TNT_OF_COLLATIONS:
        return list_collations(list, err);
    case KVG_TNT_OF_SPACES:
        return list_spaces(list, describe_space, err);
    case KVG_TNT_OF_INDEXES:
        return list_spaces(list, describe_indexes, err);
    case KVG_TNT_OF_SPACE_SEQUENCES:
        return list_spaces(list, describe_sequence, err);
    case KVG_TNT_FROM_LUA:
        return list_from_lua(list, err);
    default:
        return true;
    }
}

static int ascending(const void *a, const void *b)
{
    return kvg_bytes_compare(((const kvg_row *)a)->position, ((const kvg_row *)b)->position);
}

static int descending(const void *a, const void *b)
{
    return ascending(b, a);
}

static bool read_view(listing *list, kvg_op *op, kvg_error *err)
{
    const kvg_scan *scan = &op->scan;
    if (!gather(list, err))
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
    const bool reads = op->kind == KVG_OP_SCAN;
    const uint32_t needed = reads ? KVG_RIGHT_READ : KVG_RIGHT_WRITE;
    kvg_bytes name;
    if (!kvg_tnt_full_name(kvg_text(space->name), context->arena, &name, err))
        return false;
    if (!is_filtered(space) && (kvg_session_rights(context->session, name) & needed) == 0)
        return kvg_tnt_deny(context->session, reads ? "Read" : "Write", "space", space->name, err);

    if (kvg_tnt_contents_of(space) != KVG_TNT_STORED) {
        listing list = {context, space, index, op->scan.range, NULL, 0};
        return reads ? read_view(&list, op, err) : kvg_tnt_fail(err, VIEW_IS_RO, space->name);
    }
    kvg_tnt_run_trusted(context, KVG_TNT_SCHEMA_SPACE, true, op);
    return true;
}
