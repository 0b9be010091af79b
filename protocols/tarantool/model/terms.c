#include "protocols/tarantool/model/terms.h"

#include <stdio.h>

#include "protocols/tarantool/model/formula.h"
#include "protocols/tarantool/model/key.h"
#include "protocols/tarantool/model/shape.h"
#include "protocols/tarantool/model/tuple.h"

static bool admits(const kvg_tnt_part *part, const kvg_mp_item *value)
{
    return (kvg_tnt_kind_of(value) & (part->type | (part->nullable ? KVG_TNT_NULL : 0))) != 0;
}

/* ---- Parts with paths ---- */

/* How messages name what the first `count` steps lead to. */
static kvg_tnt_label path_label(const kvg_tnt_space *space, const kvg_tnt_part *part,
                                uint32_t count)
{
    if (count == 0)
        return kvg_tnt_field_label(space, part->field);
    kvg_buffer text = {0};
    kvg_buffer_printf(&text, "[%u]", part->field + 1);
    for (const kvg_tnt_step *step = part->steps; step < part->steps + count; step++) {
        if (step->kind == KVG_TNT_STEP_KEY)
            kvg_buffer_printf(&text, "[\"%.*s\"]", KVG_PRINT(step->key));
        else if (step->kind == KVG_TNT_STEP_INDEX)
            kvg_buffer_printf(&text, "[%u]", step->index + 1);
        else
            kvg_buffer_printf(&text, "[*]");
    }
    const kvg_tnt_label label = kvg_tnt_label_of(kvg_buffer_bytes(&text));
    kvg_buffer_free(&text);
    return label;
}

/* Moves *value along the steps from `first` up to a [*] or the end, and leaves it empty if nothing
 * is there. */
static bool follow(const kvg_tnt_space *space, const kvg_tnt_part *part, uint32_t first,
                   kvg_bytes *value, kvg_error *err)
{
    for (uint32_t i = first; i < part->step_count && value->size > 0; i++) {
        const kvg_tnt_step *step = &part->steps[i];
        const kvg_mp_type wanted = step->kind == KVG_TNT_STEP_KEY ? KVG_MP_MAP : KVG_MP_ARRAY;
        kvg_mp_item item = {0};
        kvg_mp_peek(*value, &item);
        if (item.type != wanted && !(item.type == KVG_MP_NIL && part->nullable))
            return kvg_tnt_fail(err, FIELD_TYPE, path_label(space, part, i).text,
                                kvg_tnt_kind_name(wanted), kvg_tnt_kind_name(item.type));
        if (item.type == wanted && step->kind == KVG_TNT_STEP_EACH)
            break;
        if (!kvg_tnt_step_into(value, step, &(const uint8_t *){NULL}))
            value->size = 0;
    }
    return true;
}

/* `member` is the current one of the array that the index has a term for each of. */
static bool read_part(const kvg_tnt_space *space, const kvg_tnt_part *part, kvg_bytes tuple,
                      kvg_bytes member, kvg_mp_item *out, kvg_error *err)
{
    kvg_bytes value = part->steps_to_member > 0 ? member : kvg_tnt_tuple_field(tuple, part->field);
    if (!follow(space, part, part->steps_to_member, &value, err))
        return false;
    out->type = KVG_MP_NIL;
    const bool present = kvg_mp_next(&value, out);
    if (admits(part, out))
        return true;
    const kvg_tnt_label label = path_label(space, part, part->step_count);
    return present ? kvg_tnt_fail(err, FIELD_TYPE, label.text, kvg_tnt_type_name(part->type),
                                  kvg_tnt_kind_name(out->type))
                   : kvg_tnt_fail(err, FIELD_MISSING, label.text);
}

/* ---- Terms ---- */

/* `fields` are those of the tuple, or of a function's key. The primary index is only checked. */
static bool add_term(const kvg_tnt_space *space, const kvg_tnt_index *index, kvg_bytes tuple,
                     const kvg_mp_item *fields, kvg_bytes member, kvg_terms *terms, kvg_error *err)
{
    kvg_term term = {.index = index->number, .unique = index->unique};
    kvg_buffer encoded = kvg_tnt_key_buffer(terms->arena);
    bool excluded = index->id == 0;
    for (uint32_t i = 0; i < index->part_count; i++) {
        const kvg_tnt_part *part = &index->parts[i];
        kvg_mp_item nested;
        const kvg_mp_item *value = part->step_count > 0 ? &nested : &fields[part->field];
        if (part->step_count > 0 && !read_part(space, part, tuple, member, &nested, err))
            return false;
        if (value->type == KVG_MP_NIL) {
            excluded |= part->exclude_null;
            term.unique = false;
        }
        kvg_tnt_put_part(&encoded, part, value);
    }
    return excluded ||
           (kvg_buffer_finish(&encoded, &term.bytes, err) && kvg_terms_add(terms, term, err));
}

static bool add_member_terms(const kvg_tnt_space *space, const kvg_tnt_index *index,
                             kvg_bytes tuple, const kvg_mp_item *fields, kvg_terms *terms,
                             kvg_error *err)
{
    kvg_bytes members = kvg_tnt_tuple_field(tuple, index->multikey->field);
    if (!follow(space, index->multikey, 0, &members, err))
        return false;
    uint32_t count = 0;
    kvg_mp_read_array(&members, &count);
    if (count > KVG_MAX_TERMS)
        return kvg_fail(err, KVG_TOO_LARGE, "an indexed array may have at most %d members",
                        KVG_MAX_TERMS);
    for (; count > 0; count--, kvg_mp_skip(&members, 1))
        if (!add_term(space, index, tuple, fields, members, terms, err))
            return false;
    return true;
}

static bool add_computed_term(const kvg_tnt_space *space, const kvg_tnt_index *index, kvg_bytes key,
                              kvg_terms *terms, kvg_error *err)
{
    kvg_mp_item *parts = KVG_NEW(terms->arena, kvg_mp_item, index->part_count, err);
    if (parts == NULL)
        return false;
    uint32_t count;
    bool ok = kvg_mp_read_array(&key, &count) || kvg_tnt_fail(err, TUPLE_NOT_ARRAY);
    ok = ok && (count == index->part_count ||
                kvg_tnt_fail(err, EXACT_MATCH, (int)index->part_count, (int)count));
    for (uint32_t i = 0; ok && i < count; i++)
        ok = (kvg_mp_next(&key, &parts[i]) && admits(&index->parts[i], &parts[i])) ||
             kvg_tnt_fail(err, KEY_PART_TYPE, (int)i, kvg_tnt_type_name(index->parts[i].type));
    return ok ? add_term(space, index, key, parts, key, terms, err)
              : kvg_tnt_fail(err, FUNC_INDEX_FORMAT, index->name, space->name, err->message);
}

static bool add_computed_terms(const kvg_tnt_space *space, const kvg_tnt_index *index,
                               kvg_bytes tuple, kvg_terms *terms, kvg_error *err)
{
    kvg_bytes keys;
    if (!kvg_tnt_run_formula(space, index, tuple, terms->arena, &keys, err))
        return false;
    uint32_t count = 1;
    if (index->formula.gives_many)
        kvg_mp_read_array(&keys, &count);
    for (; count > 0; count--, kvg_mp_skip(&keys, 1))
        if (!add_computed_term(space, index, keys, terms, err))
            return false;
    return true;
}

static bool add_terms(const kvg_tnt_space *space, const kvg_tnt_index *index, kvg_bytes tuple,
                      const kvg_mp_item *fields, kvg_terms *terms, kvg_error *err)
{
    if (index->kind >= KVG_TNT_BITSET)
        return kvg_tnt_add_shape_terms(index, kvg_tnt_tuple_field(tuple, index->parts[0].field),
                                       terms, err);
    if (index->formula.body.size > 0)
        return add_computed_terms(space, index, tuple, terms, err);
    return index->multikey != NULL ? add_member_terms(space, index, tuple, fields, terms, err)
                                   : add_term(space, index, tuple, fields, tuple, terms, err);
}

static inline bool index_tuple(const kvg_tnt_space *space, kvg_bytes tuple, bool with_rectangles,
                               kvg_terms *terms, kvg_error *err)
{
    const kvg_mp_item *fields = kvg_tnt_read_fields(space, tuple, terms->arena, err);
    if (fields == NULL)
        return false;
    for (uint32_t i = !space->key_has_paths; i < space->index_count; i++)
        if ((with_rectangles || space->indexes[i].kind != KVG_TNT_RTREE) &&
            !add_terms(space, &space->indexes[i], tuple, fields, terms, err))
            return false;
    return true;
}

bool kvg_tnt_index_tuple(const kvg_tnt_space *space, kvg_bytes tuple, kvg_terms *terms,
                         kvg_error *err)
{
    return index_tuple(space, tuple, true, terms, err);
}

bool kvg_tnt_check_format(const kvg_tnt_space *space, kvg_bytes tuple, kvg_arena *arena,
                          kvg_error *err)
{
    return index_tuple(space, tuple, false, &(kvg_terms){.arena = arena}, err);
}

bool kvg_tnt_tuple_key(const kvg_tnt_space *space, const kvg_tnt_index *index, kvg_bytes tuple,
                       kvg_arena *arena, kvg_bytes *out, kvg_error *err)
{
    kvg_buffer encoded = kvg_tnt_key_buffer(arena);
    for (uint32_t i = 0; i < index->part_count; i++) {
        const kvg_tnt_part *part = &index->parts[i];
        kvg_bytes at = tuple;
        kvg_mp_item value;
        const bool plain = part->step_count == 0 && kvg_tnt_seek_field(&at, part->field) &&
                           kvg_mp_next(&at, &value) && admits(part, &value);
        if (!plain && !read_part(space, part, tuple, tuple, &value, err)) {
            /* An earlier field may be wrong too, and Tarantool names the first. */
            kvg_tnt_read_fields(space, tuple, arena, err);
            return false;
        }
        kvg_tnt_put_part(&encoded, part, &value);
    }
    return kvg_buffer_finish(&encoded, out, err);
}

bool kvg_tnt_tuple_position(const kvg_tnt_space *space, const kvg_tnt_index *index, kvg_bytes tuple,
                            kvg_arena *arena, kvg_bytes *out, kvg_error *err)
{
    if (index->multikey != NULL || index->formula.body.size > 0)
        return kvg_tnt_fail(err, UNSUPPORTED,
                            index->multikey != NULL ? "multikey index" : "functional index",
                            "position by tuple");
    kvg_bytes term = {0}, key;
    if ((index->id != 0 && !kvg_tnt_tuple_key(space, index, tuple, arena, &term, err)) ||
        !kvg_tnt_tuple_key(space, &space->indexes[0], tuple, arena, &key, err))
        return false;
    kvg_buffer position = kvg_tnt_key_buffer(arena);
    kvg_buffer_put(&position, term);
    kvg_buffer_put(&position, key);
    return kvg_buffer_finish(&position, out, err);
}
