#include "gateway/base/json_reader.h"

#include <ctype.h>
#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <unicode/utf16.h>
#include <unicode/utf8.h>

#include "gateway/base/msgpack.h"
#include "gateway/base/text.h"

enum { LONGEST_SHOWN_NAME_BYTES = 100 };

typedef struct {
    const uint8_t *start, *at, *end;
    kvg_json_rules rules;
    kvg_buffer *out;
    kvg_error *err;
} reader;

static int skip_blanks(reader *r)
{
    while (r->at < r->end && (*r->at == ' ' || *r->at == '\n' || *r->at == '\t' || *r->at == '\r'))
        r->at++;
    return r->at < r->end ? *r->at : -1;
}

static bool take(reader *r, int wanted)
{
    const bool there = skip_blanks(r) == wanted;
    r->at += there;
    return there;
}

static bool expected(const reader *r, const char *what)
{
    size_t line = 1, column = 1;
    for (const uint8_t *at = r->start; at < r->at; at++) {
        line += *at == '\n';
        column = *at == '\n' ? 1 : column + 1;
    }
    return kvg_fail(r->err, KVG_INVALID, "Expected %s but found %s on line %zu at character %zu",
                    what, r->at == r->end ? "end" : "invalid token", line, column);
}

static bool read_unit(reader *r, uint32_t *out)
{
    if (r->end - r->at < 6 || r->at[0] != '\\' || r->at[1] != 'u')
        return false;
    *out = 0;
    for (size_t i = 2; i < 6; i++) {
        if (!isxdigit(r->at[i]))
            return false;
        *out = 16 * *out + (r->at[i] & 0xfU) + (isdigit(r->at[i]) ? 0 : 9);
    }
    r->at += 6;
    return true;
}

static bool read_escape(reader *r)
{
    const char *letter =
        r->end - r->at > 1 ? memchr(KVG_JSON_LETTERS, r->at[1], sizeof KVG_JSON_LETTERS - 1) : NULL;
    if (letter != NULL) {
        kvg_buffer_put_byte(r->out, (uint8_t)KVG_JSON_ESCAPED[letter - KVG_JSON_LETTERS]);
        r->at += 2;
        return true;
    }
    uint32_t point, low = 0;
    if (!read_unit(r, &point) || U16_IS_TRAIL(point) ||
        (U16_IS_LEAD(point) && !(read_unit(r, &low) && U16_IS_TRAIL(low))))
        return false;
    point = low != 0 ? U16_GET_SUPPLEMENTARY(point, low) : point;
    uint8_t bytes[U8_MAX_LENGTH];
    size_t size = 0;
    U8_APPEND_UNSAFE(bytes, size, point);
    kvg_buffer_put(r->out, kvg_bytes_of(bytes, size));
    return true;
}

/* After its opening quote. */
static bool read_string(reader *r)
{
    const size_t start = kvg_mp_begin_long(r->out, KVG_MP_STR);
    for (;;) {
        const uint8_t *plain = r->at;
        while (r->at < r->end && *r->at != '"' && *r->at != '\\')
            r->at++;
        kvg_buffer_put(r->out, kvg_bytes_of(plain, (size_t)(r->at - plain)));
        if (take(r, '"')) {
            kvg_mp_end_long(r->out, start, r->out->size - start);
            return true;
        }
        if (!read_escape(r))
            return expected(r, "the rest of a string");
    }
}

static bool put_number(const reader *r, kvg_bytes word)
{
    char text[512], *end;
    if (word.size == 0 || word.size >= sizeof text)
        return false;
    *kvg_bytes_copy(text, word) = '\0';
    errno = 0;
    const uint64_t bits =
        text[0] == '-' ? (uint64_t)strtoll(text, &end, 10) : strtoull(text, &end, 10);
    if (*end == '\0' && errno == 0) {
        if (text[0] == '-')
            kvg_mp_put_int(r->out, (int64_t)bits);
        else
            kvg_mp_put_uint(r->out, bits);
        return true;
    }
    if (r->rules.is_exact && (*end == '\0' || strspn(text, "+-.0123456789eE") < word.size))
        return false;
    const double real = strtod(text, &end);
    kvg_mp_put_double(r->out, real);
    return *end == '\0' && (isfinite(real) || r->rules.allows_nan);
}

static bool read_word(reader *r)
{
    kvg_bytes word = {r->at, 0};
    for (const uint8_t *at = r->at;
         at < r->end && (isalnum(*at) || *at == '-' || *at == '+' || *at == '.'); at++)
        word.size++;
    if (kvg_bytes_equal(word, KVG_LITERAL("null")))
        kvg_mp_put_nil(r->out);
    else if (kvg_bytes_equal(word, KVG_LITERAL("true")) ||
             kvg_bytes_equal(word, KVG_LITERAL("false")))
        kvg_mp_put_bool(r->out, word.data[0] == 't');
    else if (!put_number(r, word))
        return expected(r, r->rules.is_exact ? "a value, with any number in the range of 64 bits,"
                                             : "value");
    r->at += word.size;
    return true;
}

static bool read_value(reader *r, unsigned depth)
{
    if (take(r, '"'))
        return read_string(r);
    const bool map = take(r, '{');
    if (!map && !take(r, '['))
        return read_word(r);
    if (depth >= KVG_MIN(r->rules.max_depth, KVG_MP_MAX_DEPTH))
        return kvg_fail(r->err, KVG_INVALID, "Found too many nested data structures (%u)",
                        depth + 1);
    const size_t start = kvg_mp_begin_long(r->out, map ? KVG_MP_MAP : KVG_MP_ARRAY);
    size_t count = 0;
    for (; !take(r, map ? '}' : ']'); count++) {
        if (count > 0 && !take(r, ','))
            return expected(r, map ? "comma or '}'" : "comma or ']'");
        if (map && !take(r, '"'))
            return expected(r, "object key string");
        const uint8_t *name = r->at;
        if (map && !read_string(r))
            return false;
        const int name_size = (int)KVG_MIN(r->at - name - 1, LONGEST_SHOWN_NAME_BYTES);
        if (!(!map || take(r, ':') || expected(r, "colon")) || !read_value(r, depth + 1))
            return map && depth == 0 && r->rules.is_exact &&
                   kvg_fail(r->err, KVG_INVALID, "the field '%.*s' is not valid: %s", name_size,
                            name, r->err->message);
    }
    kvg_mp_end_long(r->out, start, count);
    return true;
}

bool kvg_json_read(kvg_bytes text, kvg_json_rules rules, kvg_buffer *out, kvg_error *err)
{
    kvg_text_strip_prefix(&text, "\xef\xbb\xbf");
    reader r = {text.data, text.data, text.data + text.size, rules, out, err};
    return read_value(&r, 0) && (skip_blanks(&r) < 0 || expected(&r, "the end")) &&
           (!out->failed || kvg_fail_memory(err));
}
