#include "protocols/tarantool/model/tuple.h"

#include <inttypes.h>
#include <stdio.h>

static bool check_range(const kvg_tnt_space *space, uint32_t field, const kvg_mp_item *value,
                        kvg_error *err)
{
    const kvg_tnt_named_type *range = space->fields[field].range;
    if (value->type == KVG_MP_NIL ||
        (value->type == KVG_MP_INT ? value->sint >= range->least : value->uint <= range->most))
        return true;
    char details[128];
    snprintf(details, sizeof details, "expected [%" PRId64 "..%" PRIu64 "], got %s%" PRIu64,
             range->least, range->most, value->type == KVG_MP_INT ? "-" : "",
             value->type == KVG_MP_INT ? -value->uint : value->uint);
    return kvg_tnt_fail(err, FIELD_VALUE_OUT_OF_RANGE, kvg_tnt_field_label(space, field).text,
                        range->name, details);
}

bool kvg_tnt_check_field(const kvg_tnt_space *space, uint32_t field, const kvg_mp_item *value,
                         kvg_error *err)
{
    const kvg_tnt_field *declared = &space->fields[field];
    const kvg_tnt_type admitted = declared->type | (declared->nullable ? KVG_TNT_NULL : 0);
    if ((kvg_tnt_kind_of(value) & admitted) != 0)
        return declared->range == NULL || check_range(space, field, value, err);
    return kvg_tnt_fail(err, FIELD_TYPE, kvg_tnt_field_label(space, field).text,
                        declared->range != NULL ? declared->range->name
                                                : kvg_tnt_type_name(declared->type),
                        kvg_tnt_kind_name(value->type));
}

bool kvg_tnt_check_size(size_t size_bytes, size_t most_bytes, kvg_error *err)
{
    return size_bytes <= most_bytes ||
           kvg_tnt_fail(err, MEMTX_MAX_TUPLE_SIZE, (int)KVG_MIN(size_bytes, INT32_MAX));
}

const kvg_mp_item *kvg_tnt_read_fields(const kvg_tnt_space *space, kvg_bytes tuple,
                                       kvg_arena *arena, kvg_error *err)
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

kvg_bytes kvg_tnt_tuple_field(kvg_bytes tuple, uint32_t field)
{
    kvg_bytes value = {0};
    if (kvg_tnt_seek_field(&tuple, field))
        kvg_mp_read_raw(&tuple, &value);
    return value;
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
