#include "protocols/tarantool/model/field.h"

#include <inttypes.h>
#include <stdio.h>

#include "protocols/tarantool/model/datetime.h"
#include "protocols/tarantool/model/decimal.h"
#include "protocols/tarantool/wire/iproto.h"

static const kvg_tnt_named_type TYPES[] = {
    {"unsigned", .type = KVG_TNT_KIND(KVG_MP_UINT)},
    {"string", .type = KVG_TNT_KIND(KVG_MP_STR)},
    {"integer", .type = KVG_TNT_INTEGER},
    {"number", .type = KVG_TNT_NUMBER},
    {"double", .type = KVG_TNT_DOUBLE},
    {"boolean", .type = KVG_TNT_KIND(KVG_MP_BOOL)},
    {"varbinary", .type = KVG_TNT_KIND(KVG_MP_BIN)},
    {"scalar", .type = KVG_TNT_SCALAR},
    {"decimal", .type = KVG_TNT_DECIMAL},
    {"uuid", .type = KVG_TNT_UUID},
    {"datetime", .type = KVG_TNT_DATETIME},
    {"interval", .type = KVG_TNT_INTERVAL},
    {"array", .type = KVG_TNT_KIND(KVG_MP_ARRAY)},
    {"map", .type = KVG_TNT_KIND(KVG_MP_MAP)},
    {"any", .type = KVG_TNT_ANY},
    {"float32", .type = KVG_TNT_KIND(KVG_MP_FLOAT)},
    {"float64", .type = KVG_TNT_KIND(KVG_MP_DOUBLE)},
    {"int8", KVG_TNT_INTEGER, INT8_MIN, INT8_MAX},
    {"int16", KVG_TNT_INTEGER, INT16_MIN, INT16_MAX},
    {"int32", KVG_TNT_INTEGER, INT32_MIN, INT32_MAX},
    {"int64", KVG_TNT_INTEGER, INT64_MIN, INT64_MAX},
    {"uint8", KVG_TNT_KIND(KVG_MP_UINT), 0, UINT8_MAX},
    {"uint16", KVG_TNT_KIND(KVG_MP_UINT), 0, UINT16_MAX},
    {"uint32", KVG_TNT_KIND(KVG_MP_UINT), 0, UINT32_MAX},
    {"uint64", KVG_TNT_KIND(KVG_MP_UINT), 0, UINT64_MAX},
};

const kvg_tnt_named_type *kvg_tnt_type_named(kvg_bytes name)
{
    for (size_t i = 0; i < KVG_COUNT(TYPES); i++)
        if (kvg_bytes_equal(name, kvg_text(TYPES[i].name)))
            return &TYPES[i];
    return NULL;
}

const char *kvg_tnt_type_name(kvg_tnt_type type)
{
    for (size_t i = 0; i < KVG_COUNT(TYPES); i++)
        if (TYPES[i].type == type)
            return TYPES[i].name;
    return "any";
}

kvg_tnt_type kvg_tnt_kind_of_extension(const kvg_mp_item *item)
{
    kvg_tnt_decimal decimal;
    if (kvg_tnt_decimal_of(item, &decimal))
        return KVG_TNT_DECIMAL;
    if (item->ext_type == KVG_TNT_EXT_UUID && item->bytes.size == KVG_TNT_UUID_BYTES)
        return KVG_TNT_UUID;
    if (kvg_tnt_datetime_of(item, &(kvg_tnt_datetime){0}))
        return KVG_TNT_DATETIME;
    return kvg_tnt_interval_of(item, &(kvg_tnt_interval){0}) ? KVG_TNT_INTERVAL
                                                             : KVG_TNT_KIND(KVG_MP_EXT);
}

const char *kvg_tnt_kind_name(kvg_mp_type type)
{
    static const char *const NAMES[] = {
        [KVG_MP_NIL] = "nil",     [KVG_MP_BOOL] = "boolean",  [KVG_MP_UINT] = "unsigned",
        [KVG_MP_INT] = "integer", [KVG_MP_FLOAT] = "float",   [KVG_MP_DOUBLE] = "double",
        [KVG_MP_STR] = "string",  [KVG_MP_BIN] = "blob",      [KVG_MP_ARRAY] = "array",
        [KVG_MP_MAP] = "map",     [KVG_MP_EXT] = "extension",
    };
    return NAMES[type];
}

void kvg_tnt_uuid_text(const uint8_t uuid[KVG_TNT_UUID_BYTES], char out[KVG_TNT_UUID_TEXT_BYTES])
{
    snprintf(out, KVG_TNT_UUID_TEXT_BYTES, "%08x-%04x-%04x-%04x-%04x%08x", kvg_load_be32(uuid),
             kvg_load_be16(uuid + 4), kvg_load_be16(uuid + 6), kvg_load_be16(uuid + 8),
             kvg_load_be16(uuid + 10), kvg_load_be32(uuid + 12));
}

typedef struct {
    kvg_buffer *out;
    kvg_bytes in;
    size_t end; /* The size of `out` at which to give up. */
    char quote;
} printer;

/* The size of the UTF-8 character that `text` starts with, or 0. */
static size_t character_size(kvg_bytes text)
{
    const unsigned first = text.data[0];
    const size_t size = first < 0x80   ? 1
                        : first < 0xc2 ? 0
                        : first < 0xe0 ? 2
                        : first < 0xf0 ? 3
                                       : 4;
    if (size > text.size || first > 0xf4)
        return 0;
    for (size_t i = 1; i < size; i++)
        if (text.data[i] >> 6 != 2)
            return 0;
    return size;
}

/* Drivers decode messages as UTF-8, so other bytes are escaped. */
static bool print_string(printer *p, kvg_bytes text)
{
    kvg_buffer_put_byte(p->out, (uint8_t)p->quote);
    while (text.size > 0) {
        if (p->out->size >= p->end)
            return false;
        const uint8_t first = text.data[0];
        const size_t size = character_size(text);
        if (size == 0 || first < ' ')
            kvg_buffer_printf(p->out, "\\u%04x", first);
        else if (first == (uint8_t)p->quote || first == '\\')
            kvg_buffer_printf(p->out, "\\%c", first);
        else
            kvg_buffer_put(p->out, kvg_bytes_of(text.data, size));
        text = kvg_bytes_after(text, KVG_MAX(size, 1));
    }
    kvg_buffer_put_byte(p->out, (uint8_t)p->quote);
    return true;
}

void kvg_tnt_print_extension(kvg_buffer *out, const kvg_mp_item *item)
{
    kvg_tnt_decimal decimal;
    kvg_tnt_datetime datetime;
    kvg_tnt_interval interval;
    kvg_bytes message;
    char uuid[KVG_TNT_UUID_TEXT_BYTES];
    if (kvg_tnt_decimal_of(item, &decimal)) {
        kvg_tnt_decimal_print(out, &decimal);
    } else if (kvg_tnt_datetime_of(item, &datetime)) {
        kvg_tnt_datetime_print(out, &datetime);
    } else if (kvg_tnt_interval_of(item, &interval)) {
        kvg_tnt_interval_print(out, &interval);
    } else if (item->ext_type == KVG_TNT_EXT_ERROR &&
               kvg_tnt_read_error_message(item->bytes, &message)) {
        kvg_buffer_put(out, message);
    } else if (kvg_tnt_kind_of(item) == KVG_TNT_UUID) {
        kvg_tnt_uuid_text(item->bytes.data, uuid);
        kvg_buffer_put(out, kvg_text(uuid));
    } else {
        kvg_buffer_printf(out, "(extension: type %d, len %zu)", item->ext_type, item->bytes.size);
    }
}

static bool print_value(printer *p, unsigned depth)
{
    kvg_mp_item item;
    if (p->out->size >= p->end || depth > KVG_MP_MAX_DEPTH || !kvg_mp_next(&p->in, &item))
        return false;
    switch (item.type) {
    case KVG_MP_NIL:
        kvg_buffer_printf(p->out, "null");
        return true;
    case KVG_MP_BOOL:
        kvg_buffer_printf(p->out, item.boolean ? "true" : "false");
        return true;
    case KVG_MP_UINT:
        kvg_buffer_printf(p->out, "%" PRIu64, item.uint);
        return true;
    case KVG_MP_INT:
        kvg_buffer_printf(p->out, "%" PRId64, item.sint);
        return true;
    case KVG_MP_FLOAT:
    case KVG_MP_DOUBLE:
        kvg_buffer_printf(p->out, "%.14g", item.real);
        return true;
    case KVG_MP_STR:
    case KVG_MP_BIN:
        return print_string(p, item.bytes);
    case KVG_MP_EXT:
        kvg_tnt_print_extension(p->out, &item);
        return true;
    default:
        break;
    }
    const bool map = item.type == KVG_MP_MAP;
    kvg_buffer_put_byte(p->out, map ? '{' : '[');
    for (uint64_t i = 0; i < (uint64_t)item.count << map; i++) {
        if (i > 0)
            kvg_buffer_printf(p->out, map && i % 2 == 1 ? ": " : ", ");
        if (!print_value(p, depth + 1))
            return false;
    }
    kvg_buffer_put_byte(p->out, map ? '}' : ']');
    return true;
}

void kvg_tnt_print(kvg_buffer *out, kvg_bytes value, char quote, size_t most_bytes)
{
    printer p = {out, value, out->size + most_bytes, quote};
    if (!print_value(&p, 0))
        kvg_buffer_printf(out, "...");
}
