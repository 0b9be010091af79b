#include "gateway/backup/value_json.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <unicode/utf8.h>

#include "gateway/base/msgpack.h"
#include "gateway/base/text.h"

/* ---- Writing ---- */

typedef struct {
    kvg_buffer *out;
    kvg_buffer scratch;
} writer;

static bool is_text(kvg_bytes bytes, bool allows_controls)
{
    for (int64_t at = 0; at < (int64_t)bytes.size;) {
        UChar32 character;
        U8_NEXT(bytes.data, at, (int64_t)bytes.size, character);
        if (character < 0 ||
            (!allows_controls && character < ' ' && !strchr("\t\n\r", character)) ||
            (!allows_controls && character == 0))
            return false;
    }
    return true;
}

static void put(kvg_buffer *out, const char *text)
{
    kvg_buffer_put(out, kvg_text(text));
}

static void put_base64(kvg_buffer *out, const char *tag, kvg_bytes bytes)
{
    kvg_buffer_printf(out, "{\"%s\":\"", tag);
    kvg_text_put_base64(out, bytes);
    put(out, "\"}");
}

void kvg_bytes_put_json(kvg_buffer *out, kvg_bytes bytes)
{
    if (is_text(bytes, false))
        kvg_text_put_json_string(out, bytes);
    else
        put_base64(out, "$base64", bytes);
}

static void put_real(kvg_buffer *out, double real)
{
    char text[32];
    snprintf(text, sizeof text, "%.15g", real);
    if (strtod(text, NULL) != real)
        snprintf(text, sizeof text, "%.17g", real);
    kvg_buffer_printf(out, "%s%s", text, strpbrk(text, ".e") != NULL ? "" : ".0");
}

/* Whether writing the item again would give the bytes that it was read from. */
static bool is_shortest(writer *self, const kvg_mp_item *item, kvg_bytes encoded)
{
    kvg_buffer *again = &self->scratch;
    again->size = 0;
    switch (item->type) {
    case KVG_MP_UINT:
        kvg_mp_put_uint(again, item->uint);
        break;
    case KVG_MP_INT:
        kvg_mp_put_int(again, item->sint);
        break;
    case KVG_MP_STR:
        kvg_mp_put_str_head(again, item->bytes.size);
        break;
    case KVG_MP_BIN:
        kvg_mp_put_bin_head(again, item->bytes.size);
        break;
    case KVG_MP_EXT:
        kvg_mp_put_ext(again, item->ext_type, item->bytes);
        break;
    case KVG_MP_ARRAY:
        kvg_mp_put_array(again, item->count);
        break;
    case KVG_MP_MAP:
        kvg_mp_put_map(again, item->count);
        break;
    default:
        return (item->type != KVG_MP_FLOAT && item->type != KVG_MP_DOUBLE) || isfinite(item->real);
    }
    return !again->failed && kvg_bytes_start_with(encoded, kvg_buffer_bytes(again));
}

static int by_bytes(const void *a, const void *b)
{
    return kvg_bytes_compare(*(const kvg_bytes *)a, *(const kvg_bytes *)b);
}

/* Whether its keys are strings that a JSON object would keep apart, and that look like no tag. */
static bool fits_object(writer *self, kvg_bytes pairs, uint32_t count)
{
    kvg_buffer keys = {0};
    bool fits = true;
    for (uint32_t i = 0; fits && i < count; i++) {
        const kvg_bytes encoded = pairs;
        kvg_mp_item key;
        fits = kvg_mp_read_typed(&pairs, KVG_MP_STR, &key) && is_shortest(self, &key, encoded) &&
               is_text(key.bytes, false) && !kvg_bytes_start_with(key.bytes, KVG_LITERAL("$")) &&
               kvg_mp_skip(&pairs, 1);
        kvg_buffer_put(&keys, kvg_bytes_of(&key.bytes, sizeof key.bytes));
    }
    fits &= !keys.failed;
    kvg_bytes *sorted = (kvg_bytes *)keys.data;
    if (fits && count > 1)
        qsort(sorted, count, sizeof *sorted, by_bytes);
    for (uint32_t i = 1; fits && i < count; i++)
        fits = !kvg_bytes_equal(sorted[i - 1], sorted[i]);
    kvg_buffer_free(&keys);
    return fits;
}

static void put_value(writer *self, kvg_bytes *in);

static void put_map(writer *self, kvg_bytes *in, uint32_t count)
{
    const bool is_object = fits_object(self, *in, count);
    put(self->out, is_object ? "{" : "{\"$map\":[");
    for (uint32_t i = 0; i < count; i++) {
        put(self->out, is_object ? (i > 0 ? "," : "") : (i > 0 ? ",[" : "["));
        put_value(self, in);
        put(self->out, is_object ? ":" : ",");
        put_value(self, in);
        put(self->out, is_object ? "" : "]");
    }
    put(self->out, is_object ? "}" : "]}");
}

static void put_scalar(kvg_buffer *out, const kvg_mp_item *item)
{
    switch (item->type) {
    case KVG_MP_BOOL:
        put(out, item->boolean ? "true" : "false");
        break;
    case KVG_MP_UINT:
        kvg_buffer_printf(out, item->uint > INT64_MAX ? "{\"$uint\":\"%" PRIu64 "\"}" : "%" PRIu64,
                          item->uint);
        break;
    case KVG_MP_INT:
        kvg_buffer_printf(out, "%" PRId64, item->sint);
        break;
    case KVG_MP_FLOAT:
        put(out, "{\"$float\":");
        put_real(out, item->real);
        put(out, "}");
        break;
    case KVG_MP_DOUBLE:
        put_real(out, item->real);
        break;
    case KVG_MP_STR:
        kvg_text_put_json_string(out, item->bytes);
        break;
    case KVG_MP_BIN:
        put(out, "{\"$bin\":");
        kvg_bytes_put_json(out, item->bytes);
        put(out, "}");
        break;
    case KVG_MP_EXT:
        kvg_buffer_printf(out, "{\"$ext\":[%d,", item->ext_type);
        put_base64(out, "$base64", item->bytes);
        put(out, "]}");
        break;
    default:
        put(out, "null");
    }
}

static void put_value(writer *self, kvg_bytes *in)
{
    kvg_bytes encoded = *in;
    kvg_mp_item item;
    kvg_mp_next(in, &item);
    if (!is_shortest(self, &item, encoded) ||
        (item.type == KVG_MP_STR && !is_text(item.bytes, true))) {
        *in = encoded;
        kvg_mp_read_raw(in, &encoded);
        put_base64(self->out, "$msgpack", encoded);
    } else if (item.type == KVG_MP_MAP) {
        put_map(self, in, item.count);
    } else if (item.type == KVG_MP_ARRAY) {
        put(self->out, "[");
        for (uint32_t i = 0; i < item.count; i++) {
            put(self->out, i > 0 ? "," : "");
            put_value(self, in);
        }
        put(self->out, "]");
    } else {
        put_scalar(self->out, &item);
    }
}

void kvg_value_put_json(kvg_buffer *out, kvg_bytes value)
{
    writer self = {.out = out};
    kvg_error given_as_it_is;
    if (kvg_mp_check(value, &given_as_it_is))
        put_value(&self, &value);
    else
        put_base64(out, "$msgpack", value);
    kvg_buffer_free(&self.scratch);
}

/* ---- Reading. The parser has bounded the depth. ---- */

static kvg_bytes text_of(const json_t *string)
{
    return kvg_bytes_of(json_string_value(string), json_string_length(string));
}

bool kvg_bytes_read_json(const json_t *json, kvg_arena *arena, kvg_bytes *out, kvg_error *err)
{
    const json_t *encoded = json_object_get(json, "$base64");
    if (json_is_string(json))
        return kvg_arena_copy(arena, text_of(json), out, err);
    return json_is_string(encoded)
               ? kvg_text_read_base64(text_of(encoded), arena, out, err)
               : kvg_fail(err, KVG_INVALID, "bytes are a string, or {\"$base64\": \"...\"}");
}

static bool read_pairs(const json_t *pairs, kvg_arena *arena, kvg_buffer *out, kvg_error *err)
{
    kvg_mp_put_map(out, json_array_size(pairs));
    for (size_t i = 0; i < json_array_size(pairs); i++) {
        const json_t *pair = json_array_get(pairs, i);
        if (json_array_size(pair) != 2)
            return kvg_fail(err, KVG_INVALID, "a $map is a list of [key, value]");
        if (!kvg_value_read_json(json_array_get(pair, 0), arena, out, err) ||
            !kvg_value_read_json(json_array_get(pair, 1), arena, out, err))
            return false;
    }
    return true;
}

static bool read_uint(const json_t *digits, uint64_t *out)
{
    return json_is_string(digits) && kvg_text_read_number(text_of(digits), out) &&
           (*out != UINT64_MAX || kvg_text_is(text_of(digits), "18446744073709551615"));
}

static bool read_tagged(const char *tag, const json_t *content, kvg_arena *arena, kvg_buffer *out,
                        kvg_error *err)
{
    const json_int_t ext_type = json_integer_value(json_array_get(content, 0));
    kvg_bytes bytes = {0};
    uint64_t number;
    bool ok = true;
    if (strcmp(tag, "$map") == 0 && json_is_array(content)) {
        ok = read_pairs(content, arena, out, err);
    } else if (strcmp(tag, "$uint") == 0 && read_uint(content, &number)) {
        kvg_mp_put_uint(out, number);
    } else if (strcmp(tag, "$float") == 0 && json_is_number(content)) {
        kvg_mp_put_float(out, (float)json_number_value(content));
    } else if (strcmp(tag, "$bin") == 0) {
        ok = kvg_bytes_read_json(content, arena, &bytes, err);
        kvg_mp_put_bin(out, bytes);
    } else if (strcmp(tag, "$ext") == 0 && json_is_integer(json_array_get(content, 0)) &&
               ext_type >= INT8_MIN && ext_type <= INT8_MAX) {
        ok = kvg_bytes_read_json(json_array_get(content, 1), arena, &bytes, err);
        kvg_mp_put_ext(out, (int8_t)ext_type, bytes);
    } else if (strcmp(tag, "$msgpack") == 0 && json_is_string(content)) {
        ok = kvg_text_read_base64(text_of(content), arena, &bytes, err) &&
             (kvg_mp_measure(bytes, 1) == bytes.size ||
              kvg_fail(err, KVG_INVALID, "a $msgpack is not one MessagePack value"));
        kvg_buffer_put(out, bytes);
    } else {
        ok = kvg_fail(err, KVG_INVALID, "%.40s is no tag, or does not hold what it should", tag);
    }
    return ok;
}

static bool read_object(const json_t *object, kvg_arena *arena, kvg_buffer *out, kvg_error *err)
{
    const char *key;
    json_t *member;
    const char *first = json_object_iter_key(json_object_iter((json_t *)object));
    if (json_object_size(object) == 1 && *first == '$')
        return read_tagged(first, json_object_get(object, first), arena, out, err);
    kvg_mp_put_map(out, json_object_size(object));
    json_object_foreach((json_t *)object, key, member)
    {
        kvg_mp_put_str(out, kvg_text(key));
        if (!kvg_value_read_json(member, arena, out, err))
            return false;
    }
    return true;
}

bool kvg_value_read_json(const json_t *json, kvg_arena *arena, kvg_buffer *out, kvg_error *err)
{
    switch (json_typeof(json)) {
    case JSON_OBJECT:
        return read_object(json, arena, out, err);
    case JSON_ARRAY:
        kvg_mp_put_array(out, json_array_size(json));
        for (size_t i = 0; i < json_array_size(json); i++) {
            if (!kvg_value_read_json(json_array_get(json, i), arena, out, err))
                return false;
        }
        break;
    case JSON_STRING:
        kvg_mp_put_str(out, text_of(json));
        break;
    case JSON_INTEGER:
        kvg_mp_put_int(out, json_integer_value(json));
        break;
    case JSON_REAL:
        kvg_mp_put_double(out, json_real_value(json));
        break;
    case JSON_NULL:
        kvg_mp_put_nil(out);
        break;
    default:
        kvg_mp_put_bool(out, json_is_true(json));
    }
    return true;
}
