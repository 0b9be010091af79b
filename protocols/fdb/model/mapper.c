#include "protocols/fdb/model/mapper.h"

#include "protocols/fdb/model/codes.h"
#include "protocols/fdb/model/tuple.h"

/* Braces and digits are stored as they are, so a string can be examined without decoding it. */
static kvg_bytes encoded_content(kvg_bytes element)
{
    return element.data[0] == KVG_FDB_TUPLE_BYTES || element.data[0] == KVG_FDB_TUPLE_TEXT
               ? kvg_bytes_of(element.data + 1, element.size - 2)
               : (kvg_bytes){0};
}

static bool is_scan(kvg_bytes element)
{
    return kvg_bytes_equal(encoded_content(element), KVG_LITERAL("{...}"));
}

static bool is_doubled_brace(kvg_bytes text, size_t at)
{
    return at + 1 < text.size && (text.data[at] == '{' || text.data[at] == '}') &&
           text.data[at + 1] == text.data[at];
}

static bool has_doubled_brace(kvg_bytes text)
{
    for (size_t at = 0; at < text.size; at++)
        if (is_doubled_brace(text, at))
            return true;
    return false;
}

static bool is_reference(kvg_bytes text)
{
    return (kvg_bytes_start_with(text, KVG_LITERAL("{K[")) ||
            kvg_bytes_start_with(text, KVG_LITERAL("{V["))) &&
           text.size > 5 &&
           kvg_bytes_equal(kvg_bytes_after(text, text.size - 2), KVG_LITERAL("]}"));
}

static int put_reference(kvg_buffer *out, kvg_bytes text, kvg_bytes key, kvg_bytes value)
{
    size_t index = 0;
    for (size_t at = 3; at < text.size - 2; at++) {
        const unsigned digit = text.data[at] - (unsigned)'0';
        if (digit > 9 || index > INT32_MAX)
            return KVG_FDB_MAPPER_BAD_INDEX;
        index = index * 10 + digit;
    }
    const bool of_key = text.data[1] == 'K';
    kvg_bytes rest = of_key ? key : value, element;
    if (!kvg_fdb_is_tuple(rest))
        return of_key ? KVG_FDB_KEY_NOT_TUPLE : KVG_FDB_VALUE_NOT_TUPLE;
    do {
        if (!kvg_fdb_tuple_next(&rest, &element))
            return KVG_FDB_MAPPER_BAD_INDEX;
    } while (index-- > 0);
    kvg_buffer_put(out, element);
    return 0;
}

int kvg_fdb_mapper_check(kvg_bytes mapper)
{
    if (!kvg_fdb_is_tuple(mapper))
        return KVG_FDB_MAPPER_NOT_TUPLE;
    for (kvg_bytes element; kvg_fdb_tuple_next(&mapper, &element);)
        if (is_scan(element) && mapper.size > 0)
            return KVG_FDB_MAPPER_BAD_RANGE;
    return 0;
}

int kvg_fdb_mapper_apply(kvg_bytes mapper, kvg_bytes key, kvg_bytes value, kvg_arena *arena,
                         kvg_range *out)
{
    kvg_buffer end = kvg_buffer_in(arena);
    bool scans = false;
    for (kvg_bytes element; kvg_fdb_tuple_next(&mapper, &element);) {
        const kvg_bytes text = encoded_content(element);
        int code = 0;
        if (has_doubled_brace(text)) {
            for (size_t at = 0; at < element.size; at += 1 + is_doubled_brace(element, at))
                kvg_buffer_put_byte(&end, element.data[at]);
        } else if (is_reference(text)) {
            code = put_reference(&end, text, key, value);
        } else if (!(scans = is_scan(element))) {
            kvg_buffer_put(&end, element);
        }
        if (code != 0)
            return code;
    }
    kvg_buffer_put_byte(&end, scans ? KVG_FDB_TUPLE_ESCAPE : 0);
    if (end.failed)
        return KVG_FDB_NO_MEMORY;
    *out =
        (kvg_range){.begin = kvg_bytes_of(end.data, end.size - 1), .end = kvg_buffer_bytes(&end)};
    return 0;
}
