#include "protocols/tarantool/model/json.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <unicode/utf16.h>
#include <unicode/utf8.h>

#include "gateway/base/text.h"
#include "protocols/tarantool/model/field.h"

/* ESCAPED[i] is written as a backslash and LETTERS[i]. */
static const char LETTERS[] = "\"\\bfnrt/", ESCAPED[] = "\"\\\b\f\n\r\t/";

/* ---- Reading. A length is known only at the end, so each has room for 32 bits. ---- */

typedef struct {
    const uint8_t *start, *at, *end;
    kvg_tnt_json_options options;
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

static size_t begin_head(kvg_buffer *out, uint8_t marker)
{
    kvg_buffer_put_byte(out, marker);
    kvg_buffer_put_be32(out, 0);
    return out->size;
}

static bool end_head(kvg_buffer *out, size_t after_head, size_t length)
{
    if (!out->failed)
        kvg_store_be32(out->data + after_head - sizeof(uint32_t), (uint32_t)length);
    return true;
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
    const char *letter = r->end - r->at > 1 ? memchr(LETTERS, r->at[1], sizeof LETTERS - 1) : NULL;
    if (letter != NULL) {
        kvg_buffer_put_byte(r->out, (uint8_t)ESCAPED[letter - LETTERS]);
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
    const size_t start = begin_head(r->out, 0xdb);
    for (;;) {
        const uint8_t *plain = r->at;
        while (r->at < r->end && *r->at != '"' && *r->at != '\\')
            r->at++;
        kvg_buffer_put(r->out, kvg_bytes_of(plain, (size_t)(r->at - plain)));
        if (take(r, '"'))
            return end_head(r->out, start, r->out->size - start);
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
    const double real = strtod(text, &end);
    kvg_mp_put_double(r->out, real);
    return *end == '\0' && (isfinite(real) || r->options.allows_nan);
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
        return expected(r, "value");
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
    if (depth >= KVG_MIN(r->options.max_depth, KVG_MP_MAX_DEPTH))
        return kvg_fail(r->err, KVG_INVALID, "Found too many nested data structures (%u)",
                        depth + 1);
    const size_t start = begin_head(r->out, map ? 0xdf : 0xdd);
    size_t count = 0;
    for (; !take(r, map ? '}' : ']'); count++) {
        if (count > 0 && !take(r, ','))
            return expected(r, map ? "comma or '}'" : "comma or ']'");
        if (map && !take(r, '"'))
            return expected(r, "object key string");
        if ((map && !(read_string(r) && (take(r, ':') || expected(r, "colon")))) ||
            !read_value(r, depth + 1))
            return false;
    }
    return end_head(r->out, start, count);
}

bool kvg_tnt_read_json(kvg_bytes text, kvg_tnt_json_options options, kvg_buffer *out,
                       kvg_error *err)
{
    kvg_text_strip_prefix(&text, "\xef\xbb\xbf");
    reader r = {text.data, text.data, text.data + text.size, options, out, err};
    return read_value(&r, 0) && (skip_blanks(&r) < 0 || expected(&r, "the end")) &&
           (!out->failed || kvg_fail_memory(err));
}

/* ---- Writing ---- */

typedef struct {
    kvg_bytes in;
    kvg_tnt_json_options options;
    kvg_buffer *out;
    kvg_error *err;
} writer;

static void write_string(const writer *w, kvg_bytes text)
{
    kvg_buffer_put_byte(w->out, '"');
    size_t done = 0;
    for (size_t i = 0; i < text.size; i++) {
        const uint8_t byte = text.data[i];
        if (byte >= ' ' && byte != '"' && byte != '\\' && byte != 0x7f &&
            (byte != '/' || !w->options.escapes_slash))
            continue;
        kvg_buffer_put(w->out, kvg_bytes_of(text.data + done, i - done));
        done = i + 1;
        const char *escaped = memchr(ESCAPED, byte, sizeof ESCAPED - 1);
        if (escaped != NULL)
            kvg_buffer_put(w->out, kvg_bytes_of((char[]){'\\', LETTERS[escaped - ESCAPED]}, 2));
        else
            kvg_buffer_printf(w->out, "\\u%04x", byte);
    }
    kvg_buffer_put(w->out, kvg_bytes_after(text, done));
    kvg_buffer_put_byte(w->out, '"');
}

static void write_digits(kvg_buffer *out, uint64_t number)
{
    uint8_t digits[20];
    size_t first = sizeof digits;
    do
        digits[--first] = '0' + number % 10;
    while ((number /= 10) > 0);
    kvg_buffer_put(out, kvg_bytes_of(digits + first, sizeof digits - first));
}

static bool write_scalar(const writer *w, const kvg_mp_item *item)
{
    kvg_buffer text = {0};
    switch (item->type) {
    case KVG_MP_NIL:
    case KVG_MP_BOOL:
        kvg_buffer_put(w->out, kvg_text(item->type == KVG_MP_NIL ? "null"
                                        : item->boolean          ? "true"
                                                                 : "false"));
        return true;
    case KVG_MP_INT:
        kvg_buffer_put_byte(w->out, '-');
        write_digits(w->out, -item->uint);
        return true;
    case KVG_MP_UINT:
        write_digits(w->out, item->uint);
        return true;
    case KVG_MP_STR:
    case KVG_MP_BIN:
        write_string(w, item->bytes);
        return true;
    case KVG_MP_EXT:
        kvg_tnt_print_extension(&text, item);
        write_string(w, kvg_buffer_bytes(&text));
        w->out->failed |= text.failed;
        kvg_buffer_free(&text);
        return true;
    default:
        kvg_buffer_printf(w->out, "%.*g", w->options.precision,
                          isnan(item->real) ? NAN : item->real);
        return isfinite(item->real) || w->options.allows_nan ||
               kvg_fail(w->err, KVG_INVALID, "number must not be NaN or Inf");
    }
}

static bool write_key(writer *w)
{
    kvg_mp_item key = {0};
    kvg_mp_next(&w->in, &key);
    const bool is_number = key.type >= KVG_MP_UINT && key.type <= KVG_MP_DOUBLE;
    if (!is_number && key.type != KVG_MP_STR)
        return kvg_fail(w->err, KVG_INVALID, "table key must be a number or string");
    kvg_buffer_put(w->out, kvg_text(is_number ? "\"" : ""));
    const bool written = write_scalar(w, &key);
    kvg_buffer_put(w->out, kvg_text(is_number ? "\":" : ":"));
    return written;
}

static bool write_value(writer *w, unsigned depth)
{
    kvg_mp_item item = {0};
    kvg_mp_next(&w->in, &item);
    const bool map = item.type == KVG_MP_MAP;
    if (!map && item.type != KVG_MP_ARRAY)
        return write_scalar(w, &item);
    if (depth >= KVG_MIN(w->options.max_depth, KVG_MP_MAX_DEPTH))
        return kvg_fail(w->err, KVG_INVALID, "Too high nest level");
    kvg_buffer_put_byte(w->out, map ? '{' : '[');
    for (uint32_t i = 0; i < item.count; i++) {
        if (i > 0)
            kvg_buffer_put_byte(w->out, ',');
        if ((map && !write_key(w)) || !write_value(w, depth + 1))
            return false;
    }
    kvg_buffer_put_byte(w->out, map ? '}' : ']');
    return true;
}

bool kvg_tnt_write_json(kvg_bytes value, kvg_tnt_json_options options, kvg_buffer *out,
                        kvg_error *err)
{
    return write_value(&(writer){value, options, out, err}, 0) &&
           (!out->failed || kvg_fail_memory(err));
}
