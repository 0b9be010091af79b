#include "gateway/ir/lens.h"

#include <ctype.h>
#include <inttypes.h>
#include <math.h>
#include <unicode/utf8.h>

#include "gateway/base/text.h"

bool kvg_lens_read_bytes(const kvg_lens_subject *subject, kvg_bytes typed, kvg_bytes *out,
                         kvg_error *err)
{
    kvg_buffer key = kvg_buffer_in(subject->arena);
    while (typed.size > 0) {
        if (kvg_text_strip_prefix(&typed, "\\\\")) {
            kvg_buffer_put_byte(&key, '\\');
        } else if (typed.size >= 4 && kvg_bytes_start_with(typed, KVG_LITERAL("\\x")) &&
                   kvg_text_put_unhex(&key, kvg_bytes_of(typed.data + 2, 2))) {
            typed = kvg_bytes_after(typed, 4);
        } else {
            kvg_buffer_put_byte(&key, typed.data[0]);
            typed = kvg_bytes_after(typed, 1);
        }
    }
    return kvg_buffer_finish(&key, out, err);
}

/* The size of the character that `bytes` start with, or 0 if that is not one to print. */
static size_t printable_size(kvg_bytes bytes)
{
    size_t size = 0;
    UChar32 character;
    U8_NEXT(bytes.data, size, bytes.size, character);
    return character >= ' ' && (character < 0x7f || character > 0x9f) ? size : 0;
}

void kvg_lens_put_bytes(const kvg_lens_subject *subject, kvg_bytes key, kvg_bytes value,
                        kvg_buffer *out)
{
    while (key.size > 0) {
        const size_t size = printable_size(key);
        if (size == 0)
            kvg_buffer_printf(out, "\\x%02x", key.data[0]);
        else
            kvg_buffer_put(out, key.data[0] == '\\' ? KVG_LITERAL("\\\\")
                                                    : kvg_bytes_of(key.data, size));
        key = kvg_bytes_after(key, KVG_MAX(size, (size_t)1));
    }
}

json_t *kvg_lens_show_bytes(kvg_bytes bytes)
{
    for (kvg_bytes rest = bytes; rest.size > 0;) {
        const size_t size = isspace(rest.data[0]) ? 1 : printable_size(rest);
        if (size == 0)
            return json_pack("{so}", "$hex", kvg_json_hex(bytes));
        rest = kvg_bytes_after(rest, size);
    }
    return kvg_json_text(bytes);
}

/* ---- MessagePack ---- */

static json_t *show_scalar(const kvg_mp_item *item)
{
    switch (item->type) {
    case KVG_MP_BOOL:
        return json_boolean(item->boolean);
    case KVG_MP_UINT:
        return item->uint <= INT64_MAX ? json_integer((json_int_t)item->uint)
                                       : json_sprintf("%" PRIu64, item->uint);
    case KVG_MP_INT:
        return json_integer(item->sint);
    case KVG_MP_FLOAT:
    case KVG_MP_DOUBLE:
        return isfinite(item->real) ? json_real(item->real) : json_sprintf("%g", item->real);
    case KVG_MP_STR:
    case KVG_MP_BIN:
        return kvg_lens_show_bytes(item->bytes);
    case KVG_MP_EXT:
        return json_pack("{si,so}", "$extension", item->ext_type, "$hex",
                         kvg_json_hex(item->bytes));
    default:
        return json_null();
    }
}

/* Takes `pairs`. */
static json_t *as_map(json_t *pairs)
{
    json_t *object = json_object(), *pair;
    size_t i;
    json_array_foreach(pairs, i, pair)
    {
        const json_t *key = json_array_get(pair, 0);
        if (json_is_string(key))
            json_object_set(object, json_string_value(key), json_array_get(pair, 1));
    }
    if (pairs != NULL && json_object_size(object) == json_array_size(pairs)) {
        json_decref(pairs);
        return object;
    }
    json_decref(object);
    return json_pack("{so}", "$pairs", pairs);
}

static json_t *show_next(kvg_bytes *in, kvg_lens_reader *next)
{
    kvg_mp_item item;
    json_t *shown = NULL;
    if (!(next != NULL ? next(in, &item, &shown) : kvg_mp_next(in, &item)))
        return NULL;
    if (shown != NULL || (item.type != KVG_MP_ARRAY && item.type != KVG_MP_MAP))
        return shown != NULL ? shown : show_scalar(&item);
    json_t *members = json_array();
    for (uint32_t i = 0; members != NULL && i < item.count; i++) {
        json_t *first = show_next(in, next);
        kvg_json_append(&members, item.type == KVG_MP_ARRAY
                                      ? first
                                      : json_pack("[oo]", first, show_next(in, next)));
    }
    return item.type == KVG_MP_ARRAY ? members : as_map(members);
}

json_t *kvg_lens_show_msgpack(kvg_bytes value, kvg_lens_reader *next)
{
    kvg_error malformed;
    return kvg_mp_check(value, &malformed) ? show_next(&value, next) : NULL;
}
