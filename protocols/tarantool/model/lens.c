#include "protocols/tarantool/model/lens.h"

#include "gateway/ir/key.h"
#include "protocols/tarantool/model/json.h"
#include "protocols/tarantool/model/key.h"
#include "protocols/tarantool/model/tuple.h"

enum { STRING_TAG = 0xfa, MOST_PRINTED_BYTES = 1024 };

static const kvg_tnt_index *primary_of(const kvg_lens_subject *subject)
{
    const kvg_tnt_space *space = kvg_tnt_space_of(subject->schema);
    return space != NULL && space->index_count > 0 ? space->indexes : NULL;
}

static bool read_key(const kvg_lens_subject *subject, kvg_bytes typed, kvg_bytes *out,
                     kvg_error *err)
{
    const kvg_tnt_index *index = primary_of(subject);
    if (index == NULL)
        return kvg_fail(err, KVG_INVALID, "the space has no index");
    const bool is_list = kvg_bytes_start_with(typed, KVG_LITERAL("["));
    const bool only_text = index->parts[0].type == KVG_TNT_KIND(KVG_MP_STR) && !is_list &&
                           !kvg_bytes_start_with(typed, KVG_LITERAL("\""));
    kvg_buffer parts = kvg_buffer_in(subject->arena);
    if (!is_list)
        kvg_mp_put_array(&parts, 1);
    if (only_text || !kvg_tnt_read_json(typed, KVG_TNT_JSON_DEFAULTS, &parts, err)) {
        parts.size = 0;
        kvg_mp_put_array(&parts, 1);
        kvg_mp_put_str(&parts, typed);
    }
    return kvg_buffer_finish(&parts, out, err) &&
           (kvg_tnt_exact_key(index, *out, subject->arena, out, err) ||
            kvg_fail(err, KVG_INVALID, "%s", err->message));
}

/* Only plain integers and strings can be read back from a key. */
static bool decode_part(const kvg_tnt_part *part, kvg_bytes *key, kvg_buffer *out)
{
    uint64_t number;
    if (part->descending || key->size == 0)
        return false;
    if ((part->type & ~KVG_TNT_INTEGER) == 0 && kvg_key_read_uint(key, &number)) {
        kvg_mp_put_uint(out, number);
        return true;
    }
    kvg_buffer text = kvg_buffer_in(out->arena);
    if (key->data[0] != STRING_TAG || !kvg_mp_advance(key, 1) || !kvg_key_read_bytes(key, &text))
        return false;
    kvg_mp_put_str(out, kvg_buffer_bytes(&text));
    return true;
}

static void put_key(const kvg_lens_subject *subject, kvg_bytes key, kvg_bytes tuple,
                    kvg_buffer *out)
{
    const kvg_tnt_index *index = primary_of(subject);
    kvg_buffer parts = kvg_buffer_in(subject->arena);
    kvg_bytes rest = key;
    bool known = index != NULL;
    if (known && index->part_count > 1)
        kvg_mp_put_array(&parts, index->part_count);
    for (uint32_t i = 0; known && i < index->part_count; i++) {
        if (tuple.size > 0)
            kvg_buffer_put(&parts, kvg_tnt_tuple_field(tuple, index->parts[i].field));
        else
            known = decode_part(&index->parts[i], &rest, &parts);
    }
    kvg_error malformed;
    if (known && kvg_mp_check(kvg_buffer_bytes(&parts), &malformed))
        kvg_tnt_print(out, kvg_buffer_bytes(&parts), '"', MOST_PRINTED_BYTES);
    else
        kvg_lens_put_bytes(subject, key, tuple, out);
}

static bool next_item(kvg_bytes *in, kvg_mp_item *item, json_t **shown)
{
    const kvg_bytes start = *in;
    if (!kvg_mp_next(in, item))
        return false;
    if (item->type == KVG_MP_EXT && (kvg_tnt_kind_of(item) & (KVG_TNT_DECIMAL | KVG_TNT_UUID))) {
        kvg_buffer text = {0};
        kvg_tnt_print(&text, kvg_bytes_of(start.data, start.size - in->size), '"',
                      MOST_PRINTED_BYTES);
        *shown = kvg_json_text(kvg_buffer_bytes(&text));
        kvg_buffer_free(&text);
    }
    return true;
}

/* An object if the format names every field of the tuple, and otherwise a list. */
static json_t *show_value(const kvg_lens_subject *subject, kvg_bytes value)
{
    const kvg_tnt_space *space = kvg_tnt_space_of(subject->schema);
    json_t *tuple = kvg_lens_show_msgpack(value, next_item), *named = json_object();
    const size_t count = json_array_size(tuple);
    for (size_t i = 0; space != NULL && i < KVG_MIN(count, space->field_count); i++)
        json_object_set(named, space->fields[i].name, json_array_get(tuple, i));
    const bool all_named = count > 0 && json_object_size(named) == count;
    json_decref(all_named ? tuple : named);
    return all_named ? named : tuple;
}

const kvg_lens kvg_tnt_lens = {"tarantool", "a number, a string, or a JSON list of parts",
                               read_key,    put_key,
                               show_value,  .keys_are_one_way = true};
