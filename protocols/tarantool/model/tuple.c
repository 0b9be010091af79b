#include "protocols/tarantool/model/tuple.h"

#include "protocols/tarantool/model/key.h"

bool kvg_tnt_check_field(const kvg_tnt_space *space, uint32_t field, const kvg_mp_item *value,
                         kvg_error *err)
{
    const kvg_tnt_field *declared = &space->fields[field];
    const kvg_tnt_type admitted = declared->type | (declared->nullable ? KVG_TNT_NULL : 0);
    return (kvg_tnt_kind_of(value) & admitted) != 0 ||
           kvg_tnt_fail(err, FIELD_TYPE, kvg_tnt_field_label(space, field).text,
                        kvg_tnt_type_name(declared->type), kvg_tnt_kind_name(value->type));
}

bool kvg_tnt_check_size(size_t size_bytes, size_t most_bytes, kvg_error *err)
{
    return size_bytes <= most_bytes ||
           kvg_tnt_fail(err, MEMTX_MAX_TUPLE_SIZE, (int)KVG_MIN(size_bytes, INT32_MAX));
}

/* Checks the tuple, and returns its declared fields, with null for the absent; NULL on failure. */
static const kvg_mp_item *read_fields(const kvg_tnt_space *space, kvg_bytes tuple, kvg_arena *arena,
                                      kvg_error *err)
{
    uint32_t count;
    if (!kvg_mp_read_array(&tuple, &count)) {
        kvg_tnt_fail(err, TUPLE_NOT_ARRAY);
        return NULL;
    }
    if (space->exact_field_count != 0 && count != space->exact_field_count) {
        kvg_tnt_fail(err, EXACT_FIELD_COUNT, (int)count, (int)space->exact_field_count);
        return NULL;
    }
    kvg_mp_item *values = kvg_arena_alloc(arena, space->field_count * sizeof *values, err);
    for (uint32_t i = 0; values != NULL && i < space->field_count; i++) {
        const kvg_bytes start = tuple;
        if (i < count && kvg_mp_next(&tuple, &values[i])) {
            if (!kvg_tnt_check_field(space, i, &values[i], err))
                return NULL;
            if (values[i].type == KVG_MP_ARRAY || values[i].type == KVG_MP_MAP) {
                tuple = start;
                kvg_mp_skip(&tuple, 1);
            }
        } else if (space->fields[i].nullable) {
            values[i].type = KVG_MP_NIL;
        } else {
            kvg_tnt_fail(err, FIELD_MISSING, kvg_tnt_field_label(space, i).text);
            return NULL;
        }
    }
    return values;
}

bool kvg_tnt_check_tuple(const kvg_tnt_space *space, kvg_bytes tuple, kvg_arena *arena,
                         kvg_error *err)
{
    return read_fields(space, tuple, arena, err) != NULL;
}

static bool add_term(const kvg_tnt_index *index, const kvg_mp_item *values, kvg_terms *terms,
                     kvg_error *err)
{
    kvg_term term = {.index = index->number, .unique = index->unique};
    kvg_buffer encoded = kvg_tnt_key_buffer(terms->arena);
    for (uint32_t i = 0; i < index->part_count; i++) {
        const kvg_tnt_part *part = &index->parts[i];
        if (values[part->field].type == KVG_MP_NIL) {
            if (part->exclude_null)
                return true;
            term.unique = false;
        }
        kvg_tnt_put_part(&encoded, part, &values[part->field]);
    }
    return kvg_buffer_finish(&encoded, &term.bytes, err) && kvg_terms_add(terms, term, err);
}

bool kvg_tnt_index_tuple(const kvg_tnt_space *space, kvg_bytes tuple, kvg_terms *terms,
                         kvg_error *err)
{
    const kvg_mp_item *values = read_fields(space, tuple, terms->arena, err);
    if (values == NULL)
        return false;
    for (uint32_t i = 1; i < space->index_count; i++)
        if (!add_term(&space->indexes[i], values, terms, err))
            return false;
    return true;
}

static inline bool seek_field(kvg_bytes *tuple, uint32_t field)
{
    uint32_t count;
    return kvg_mp_read_array(tuple, &count) && field < count &&
           (field == 0 || kvg_mp_skip(tuple, field));
}

kvg_bytes kvg_tnt_tuple_field(kvg_bytes tuple, uint32_t field)
{
    kvg_bytes value = {0};
    if (seek_field(&tuple, field))
        kvg_mp_read_raw(&tuple, &value);
    return value;
}

bool kvg_tnt_tuple_key(const kvg_tnt_space *space, const kvg_tnt_index *index, kvg_bytes tuple,
                       kvg_arena *arena, kvg_bytes *out, kvg_error *err)
{
    kvg_buffer encoded = kvg_tnt_key_buffer(arena);
    for (uint32_t i = 0; i < index->part_count; i++) {
        const kvg_tnt_part *part = &index->parts[i];
        kvg_bytes at = tuple;
        kvg_mp_item value;
        if (!seek_field(&at, part->field) || !kvg_mp_next(&at, &value))
            value.type = KVG_MP_NIL;
        if ((kvg_tnt_kind_of(&value) & (part->type | (part->nullable ? KVG_TNT_NULL : 0))) == 0) {
            /* A field is at least as strict as its parts, so this fails, at the first fault. */
            read_fields(space, tuple, arena, err);
            return false;
        }
        kvg_tnt_put_part(&encoded, part, &value);
    }
    return kvg_buffer_finish(&encoded, out, err);
}

bool kvg_tnt_tuple_position(const kvg_tnt_space *space, const kvg_tnt_index *index, kvg_bytes tuple,
                            kvg_arena *arena, kvg_bytes *out, kvg_error *err)
{
    kvg_bytes term = {0}, key;
    if ((index->id != 0 && !kvg_tnt_tuple_key(space, index, tuple, arena, &term, err)) ||
        !kvg_tnt_tuple_key(space, &space->indexes[0], tuple, arena, &key, err))
        return false;
    kvg_buffer position = kvg_tnt_key_buffer(arena);
    kvg_buffer_put(&position, term);
    kvg_buffer_put(&position, key);
    return kvg_buffer_finish(&position, out, err);
}

bool kvg_tnt_fill_defaults(const kvg_tnt_space *space, kvg_bytes *tuple, kvg_arena *arena,
                           kvg_error *err)
{
    const kvg_bytes null = KVG_LITERAL("\xc0");
    kvg_bytes rest = *tuple;
    uint32_t count = 0;
    kvg_mp_read_array(&rest, &count);
    kvg_buffer filled = kvg_buffer_in(arena);
    kvg_mp_put_array(&filled, KVG_MAX(count, space->defaulted_field_count));
    for (uint32_t i = 0; i < space->defaulted_field_count; i++) {
        const kvg_bytes fallback = space->fields[i].default_value;
        kvg_bytes value = null;
        kvg_mp_read_raw(&rest, &value);
        kvg_buffer_put(&filled,
                       fallback.size > 0 && kvg_bytes_equal(value, null) ? fallback : value);
    }
    kvg_buffer_put(&filled, rest);
    return kvg_buffer_finish(&filled, tuple, err);
}
