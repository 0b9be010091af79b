#include "protocols/things/model/value.h"

#include <float.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <xxhash.h>

#include "gateway/base/text.h"
#include "gateway/base/time_text.h"
#include "gateway/ir/key.h"

enum { ORDERED_NULL = 1, ORDERED_BOOLEAN, ORDERED_NUMBER, ORDERED_STRING, ORDERED_DIGEST };

/* ---- From JSON ---- */

static bool pack(kvg_buffer *out, const json_t *value, unsigned depth)
{
    const char *name;
    size_t size;
    const json_t *member;
    bool fits = depth <= KVG_THINGS_MAX_DEPTH;
    switch (json_typeof(value)) {
    case JSON_OBJECT:
        kvg_mp_put_map(out, json_object_size(value));
        json_object_keylen_foreach((json_t *)value, name, size, member)
        {
            kvg_mp_put_str(out, kvg_bytes_of(name, size));
            fits = fits && pack(out, member, depth + 1);
        }
        break;
    case JSON_ARRAY:
        kvg_mp_put_array(out, json_array_size(value));
        for (size_t i = 0; fits && i < json_array_size(value); i++)
            fits = pack(out, json_array_get(value, i), depth + 1);
        break;
    case JSON_STRING:
        kvg_mp_put_str(out, kvg_bytes_of(json_string_value(value), json_string_length(value)));
        break;
    case JSON_INTEGER:
        kvg_mp_put_int(out, json_integer_value(value));
        break;
    case JSON_REAL:
        kvg_mp_put_double(out, json_real_value(value));
        break;
    case JSON_NULL:
        kvg_mp_put_nil(out);
        break;
    default:
        kvg_mp_put_bool(out, json_is_true(value));
    }
    return fits;
}

bool kvg_things_pack(kvg_buffer *out, const json_t *value, kvg_error *err)
{
    return pack(out, value, 0) ||
           kvg_fail(err, KVG_TOO_LARGE, "a value may be nested %d deep", KVG_THINGS_MAX_DEPTH);
}

static bool is_packed(kvg_bytes *in, unsigned depth)
{
    kvg_mp_item item;
    if (depth > KVG_THINGS_MAX_DEPTH || !kvg_mp_next(in, &item))
        return false;
    if (item.type != KVG_MP_ARRAY && item.type != KVG_MP_MAP)
        return item.type != KVG_MP_BIN && item.type != KVG_MP_EXT &&
               (item.type != KVG_MP_UINT || item.uint <= INT64_MAX) &&
               ((item.type != KVG_MP_FLOAT && item.type != KVG_MP_DOUBLE) || isfinite(item.real));
    for (uint32_t i = 0; i < item.count; i++) {
        if ((item.type == KVG_MP_MAP && !kvg_mp_read_str(in, &(kvg_bytes){0})) ||
            !is_packed(in, depth + 1))
            return false;
    }
    return true;
}

bool kvg_things_is_packed(kvg_bytes packed)
{
    return is_packed(&packed, 0) && packed.size == 0;
}

/* ---- To JSON ---- */

void kvg_things_put_date(kvg_buffer *out, uint64_t time_us)
{
    kvg_buffer_put_byte(out, '"');
    kvg_buffer_put(out, kvg_text(kvg_time_spell(time_us).text));
    kvg_buffer_put_byte(out, '"');
}

/* In few digits, and so that it is not read back as an integer. */
static void put_real(kvg_buffer *out, double real)
{
    char text[32];
    int digits = DBL_DIG;
    do
        snprintf(text, sizeof text, "%.*g", digits, real);
    while (digits++ < DBL_DECIMAL_DIG && strtod(text, NULL) != real);
    kvg_buffer_put(out, kvg_text(text));
    if (strpbrk(text, ".e") == NULL)
        kvg_buffer_put(out, KVG_LITERAL(".0"));
}

static void put_json(kvg_buffer *out, kvg_bytes *in)
{
    kvg_mp_item item = {0};
    kvg_mp_next(in, &item);
    const bool is_map = item.type == KVG_MP_MAP;
    switch (item.type) {
    case KVG_MP_MAP:
    case KVG_MP_ARRAY:
        kvg_buffer_put_byte(out, is_map ? '{' : '[');
        for (size_t i = 0; i < (size_t)item.count << is_map; i++) {
            if (i > 0)
                kvg_buffer_put_byte(out, is_map && i % 2 == 1 ? ':' : ',');
            put_json(out, in);
        }
        kvg_buffer_put_byte(out, is_map ? '}' : ']');
        break;
    case KVG_MP_STR:
        kvg_text_put_json_string(out, item.bytes);
        break;
    case KVG_MP_UINT:
        kvg_text_put_number(out, item.uint);
        break;
    case KVG_MP_INT:
        kvg_buffer_put_byte(out, '-');
        kvg_text_put_number(out, 0 - (uint64_t)item.sint);
        break;
    case KVG_MP_FLOAT:
    case KVG_MP_DOUBLE:
        put_real(out, item.real);
        break;
    default:
        kvg_buffer_put(out, kvg_text(item.type == KVG_MP_NIL ? "null"
                                     : item.boolean          ? "true"
                                                             : "false"));
    }
}

void kvg_things_put_json(kvg_buffer *out, kvg_bytes packed)
{
    put_json(out, &packed);
}

/* ---- To bytes that sort ---- */

static void put_digest(kvg_buffer *out, XXH128_hash_t digest)
{
    kvg_buffer_put_be64(out, digest.high64);
    kvg_buffer_put_be64(out, digest.low64);
}

static void put_ordered_number(kvg_buffer *out, double nearest, int remainder)
{
    const uint64_t sign = UINT64_C(1) << 63;
    uint64_t bits;
    nearest += 0.0; /* Minus zero becomes zero. */
    memcpy(&bits, &nearest, sizeof bits);
    kvg_buffer_put_byte(out, ORDERED_NUMBER);
    kvg_buffer_put_be64(out, bits & sign ? ~bits : bits | sign);
    kvg_buffer_put_be16(out, (uint16_t)(0x8000 + remainder));
}

void kvg_things_put_ordered_text(kvg_buffer *out, kvg_bytes text)
{
    const bool is_cut = text.size > KVG_THINGS_ORDERED_BYTES;
    kvg_buffer_put_byte(out, ORDERED_STRING);
    kvg_key_put_bytes(out, is_cut ? kvg_bytes_of(text.data, KVG_THINGS_ORDERED_BYTES) : text);
    kvg_buffer_put_byte(out, is_cut);
    if (is_cut)
        put_digest(out, XXH3_128bits(text.data, text.size));
}

static void put_ordered(kvg_buffer *out, kvg_bytes *in);

/* The sum of a digest for each member, with its name or its place. `out` is only scratch for that.
 */
static XXH128_hash_t digest_members(kvg_buffer *out, kvg_bytes *in, const kvg_mp_item *container)
{
    XXH128_hash_t sum = {.low64 = container->type == KVG_MP_MAP};
    const size_t start = out->size;
    for (uint32_t i = 0; i < container->count; i++) {
        if (container->type == KVG_MP_MAP)
            put_ordered(out, in);
        else
            kvg_buffer_put_be64(out, i);
        put_ordered(out, in);
        if (out->failed)
            continue;
        const XXH128_hash_t digest = XXH3_128bits(out->data + start, out->size - start);
        sum.high64 += digest.high64;
        sum.low64 += digest.low64;
        out->size = start;
    }
    return sum;
}

static void put_ordered(kvg_buffer *out, kvg_bytes *in)
{
    __extension__ typedef __int128 wide;
    kvg_mp_item item = {0};
    kvg_mp_next(in, &item);
    if (item.type == KVG_MP_UINT || item.type == KVG_MP_INT) {
        const int64_t whole = item.type == KVG_MP_INT ? item.sint : (int64_t)item.uint;
        put_ordered_number(out, (double)whole, (int)(whole - (wide)(double)whole));
    } else if (item.type == KVG_MP_FLOAT || item.type == KVG_MP_DOUBLE) {
        put_ordered_number(out, item.real, 0);
    } else if (item.type == KVG_MP_STR) {
        kvg_things_put_ordered_text(out, item.bytes);
    } else if (item.type == KVG_MP_ARRAY || item.type == KVG_MP_MAP) {
        const XXH128_hash_t digest = digest_members(out, in, &item);
        kvg_buffer_put_byte(out, ORDERED_DIGEST);
        put_digest(out, digest);
    } else if (item.type == KVG_MP_BOOL) {
        kvg_buffer_put_be16(out, ORDERED_BOOLEAN << 8 | item.boolean);
    } else {
        kvg_buffer_put_byte(out, ORDERED_NULL);
    }
}

void kvg_things_put_ordered(kvg_buffer *out, kvg_bytes packed)
{
    put_ordered(out, &packed);
}
