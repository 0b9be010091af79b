#include "protocols/fdb/model/tuple.h"

#include <stdlib.h>

static bool is_escaped_zero(kvg_bytes bytes, size_t at)
{
    return at + 1 < bytes.size && bytes.data[at] == 0 && bytes.data[at + 1] == KVG_FDB_TUPLE_ESCAPE;
}

/* The size of the element, not a nested one, that starts `in`. Above in.size if it is none. */
static size_t scalar_size(kvg_bytes in)
{
    const uint8_t type = in.data[0];
    switch (type) {
    case KVG_FDB_TUPLE_NULL:
    case KVG_FDB_TUPLE_FALSE:
    case KVG_FDB_TUPLE_TRUE:
        return 1;
    case KVG_FDB_TUPLE_BYTES:
    case KVG_FDB_TUPLE_TEXT: {
        size_t at = 1;
        while (at < in.size && (in.data[at] != 0 || is_escaped_zero(in, at)))
            at++;
        return at + 1;
    }
    case KVG_FDB_TUPLE_LONG_NEGATIVE:
        return 2 + (in.size > 1 ? in.data[1] ^ 0xffU : 0);
    case KVG_FDB_TUPLE_LONG_POSITIVE:
        return 2 + (in.size > 1 ? in.data[1] : 0U);
    case KVG_FDB_TUPLE_FLOAT:
        return 1 + sizeof(float);
    case KVG_FDB_TUPLE_DOUBLE:
        return 1 + sizeof(double);
    case KVG_FDB_TUPLE_UUID:
        return 1 + 16;
    case KVG_FDB_TUPLE_VERSIONSTAMP:
        return 1 + 12;
    default:
        return type > KVG_FDB_TUPLE_LONG_NEGATIVE && type < KVG_FDB_TUPLE_LONG_POSITIVE
                   ? 1 + (size_t)abs(type - KVG_FDB_TUPLE_ZERO)
                   : SIZE_MAX;
    }
}

bool kvg_fdb_tuple_next(kvg_bytes *in, kvg_bytes *element)
{
    kvg_bytes rest = *in;
    size_t depth = 0;
    do {
        if (rest.size == 0)
            return false;
        size_t size = 1;
        if (rest.data[0] == KVG_FDB_TUPLE_NESTED)
            depth++;
        else if (depth > 0 && is_escaped_zero(rest, 0))
            size = 2;
        else if (depth > 0 && rest.data[0] == 0)
            depth--;
        else if ((size = scalar_size(rest)) > rest.size)
            return false;
        rest = kvg_bytes_after(rest, size);
    } while (depth > 0);
    *element = kvg_bytes_of(in->data, in->size - rest.size);
    *in = rest;
    return true;
}

bool kvg_fdb_is_tuple(kvg_bytes bytes)
{
    for (kvg_bytes element; kvg_fdb_tuple_next(&bytes, &element);)
        continue;
    return bytes.size == 0;
}

void kvg_fdb_tuple_put_string(kvg_buffer *out, kvg_fdb_tuple_type type, kvg_bytes content)
{
    kvg_buffer_put_byte(out, (uint8_t)type);
    for (const uint8_t *zero; content.size > 0 && (zero = memchr(content.data, 0, content.size));) {
        const size_t size = (size_t)(zero - content.data) + 1;
        kvg_buffer_put(out, kvg_bytes_of(content.data, size));
        kvg_buffer_put_byte(out, KVG_FDB_TUPLE_ESCAPE);
        content = kvg_bytes_after(content, size);
    }
    kvg_buffer_put(out, content);
    kvg_buffer_put_byte(out, 0);
}

void kvg_fdb_tuple_get_string(kvg_bytes element, kvg_buffer *out)
{
    for (size_t i = 1; i + 1 < element.size; i += element.data[i] == 0 ? 2 : 1)
        kvg_buffer_put_byte(out, element.data[i]);
}

bool kvg_fdb_tuple_put_integer(kvg_buffer *out, kvg_bytes decimal)
{
    const bool negative = decimal.size > 0 && decimal.data[0] == '-';
    const kvg_bytes digits = kvg_bytes_after(decimal, negative);
    if (digits.size == 0 || (digits.data[0] == '0' && decimal.size > 1))
        return false;
    uint64_t magnitude = 0;
    for (size_t i = 0; i < digits.size; i++) {
        const unsigned digit = digits.data[i] - (unsigned)'0';
        if (digit > 9 || __builtin_mul_overflow(magnitude, 10, &magnitude) ||
            __builtin_add_overflow(magnitude, digit, &magnitude))
            return false;
    }
    kvg_fdb_tuple_put_magnitude(out, negative, magnitude);
    return true;
}

void kvg_fdb_tuple_put_magnitude(kvg_buffer *out, bool negative, uint64_t magnitude)
{
    const int size = magnitude == 0 ? 0 : 8 - __builtin_clzll(magnitude) / 8;
    uint8_t body[sizeof magnitude];
    kvg_store_be64(body, negative ? ~magnitude : magnitude);
    kvg_buffer_put_byte(out, (uint8_t)(KVG_FDB_TUPLE_ZERO + (negative ? -size : size)));
    kvg_buffer_put(out, kvg_bytes_of(body + sizeof body - size, (size_t)size));
}
