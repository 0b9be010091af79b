#include "gateway/net/http_text.h"

#include <ctype.h>
#include <h2o/string_.h>
#include <h2o/time_.h>
#include <openssl/evp.h>
#include <unicode/utf8.h>

bool kvg_http_same(kvg_bytes a, kvg_bytes b)
{
    if (a.size != b.size)
        return false;
    for (size_t i = 0; i < a.size; i++)
        if (h2o_tolower(a.data[i]) != h2o_tolower(b.data[i]))
            return false;
    return true;
}

bool kvg_http_strip_prefix(kvg_bytes *text, const char *prefix)
{
    if (!kvg_bytes_start_with(*text, kvg_text(prefix)))
        return false;
    *text = kvg_bytes_after(*text, strlen(prefix));
    return true;
}

bool kvg_http_strip_suffix(kvg_bytes *text, const char *suffix)
{
    const kvg_bytes end = kvg_text(suffix);
    if (text->size < end.size ||
        !kvg_bytes_equal(kvg_bytes_after(*text, text->size - end.size), end))
        return false;
    text->size -= end.size;
    return true;
}

kvg_bytes kvg_http_cut(kvg_bytes *rest, char separator)
{
    const uint8_t *at = rest->size > 0 ? memchr(rest->data, separator, rest->size) : NULL;
    const kvg_bytes before =
        at != NULL ? kvg_bytes_of(rest->data, (size_t)(at - rest->data)) : *rest;
    *rest = kvg_bytes_after(*rest, before.size + (at != NULL));
    return before;
}

kvg_bytes kvg_http_next_item(kvg_bytes *rest, char separator)
{
    kvg_bytes item = kvg_http_cut(rest, separator);
    while (item.size > 0 && isblank(item.data[0]))
        item = kvg_bytes_after(item, 1);
    while (item.size > 0 && isblank(item.data[item.size - 1]))
        item.size--;
    return item;
}

kvg_bytes kvg_http_parameter(kvg_bytes parameters, const char *name)
{
    while (parameters.size > 0) {
        kvg_bytes value = kvg_http_next_item(&parameters, ';');
        if (!kvg_http_is(kvg_http_next_item(&value, '='), name))
            continue;
        value = kvg_http_next_item(&value, ';');
        if (kvg_http_strip_prefix(&value, "\""))
            kvg_http_strip_suffix(&value, "\"");
        return value;
    }
    return (kvg_bytes){0};
}

bool kvg_http_read_number(kvg_bytes text, uint64_t *out)
{
    *out = 0;
    for (size_t i = 0; i < text.size; i++) {
        if (!isdigit(text.data[i]))
            return false;
        if (__builtin_mul_overflow(*out, 10, out) ||
            __builtin_add_overflow(*out, text.data[i] - '0', out))
            *out = UINT64_MAX;
    }
    return text.size > 0;
}

static int hex_value(uint8_t digit)
{
    return isdigit(digit) ? digit - '0' : h2o_tolower(digit) - 'a' + 10;
}

bool kvg_http_unescape(kvg_bytes text, kvg_arena *arena, kvg_bytes *out, kvg_error *err)
{
    *out = text;
    if (text.size == 0 ||
        (!memchr(text.data, '%', text.size) && !memchr(text.data, '+', text.size)))
        return true;
    uint8_t *plain = kvg_arena_alloc(arena, text.size, err);
    if (plain == NULL)
        return false;
    size_t size = 0;
    for (const uint8_t *at = text.data, *end = at + text.size; at < end; at++) {
        if (*at == '%' && end - at > 2 && isxdigit(at[1]) && isxdigit(at[2])) {
            plain[size++] = (uint8_t)(hex_value(at[1]) * 16 + hex_value(at[2]));
            at += 2;
        } else {
            plain[size++] = *at == '+' ? ' ' : *at;
        }
    }
    *out = kvg_bytes_of(plain, size);
    return true;
}

void kvg_http_put_escaped(kvg_buffer *out, kvg_bytes text)
{
    for (size_t i = 0; i < text.size; i++) {
        const uint8_t byte = text.data[i];
        if (isalnum(byte) || byte == '.' || byte == '-' || byte == '~' || byte == '_')
            kvg_buffer_put_byte(out, byte);
        else if (byte == ' ')
            kvg_buffer_put_byte(out, '+');
        else
            kvg_buffer_printf(out, "%%%02X", byte);
    }
}

kvg_bytes kvg_http_query_value(kvg_bytes query, const char *name)
{
    while (query.size > 0) {
        kvg_bytes value = kvg_http_cut(&query, '&');
        if (kvg_bytes_equal(kvg_http_cut(&value, '='), kvg_text(name)))
            return value;
    }
    return (kvg_bytes){0};
}

void kvg_http_put_date(kvg_buffer *out, uint64_t seconds)
{
    /* gmtime_r takes a lock that all threads share, so it is asked only when the day changes. */
    enum { DAY_S = 24 * 60 * 60 };
    static _Thread_local uint64_t known_day = UINT64_MAX;
    static _Thread_local struct tm parts;
    if (seconds / DAY_S != known_day) {
        known_day = seconds / DAY_S;
        gmtime_r(&(time_t){(time_t)seconds}, &parts);
    }
    parts.tm_hour = (int)(seconds % DAY_S / 3600);
    parts.tm_min = (int)(seconds % 3600 / 60);
    parts.tm_sec = (int)(seconds % 60);
    char text[H2O_TIMESTR_RFC1123_LEN + 1];
    h2o_time2str_rfc1123(text, &parts);
    kvg_buffer_put(out, kvg_bytes_of(text, H2O_TIMESTR_RFC1123_LEN));
}

bool kvg_http_read_date(kvg_bytes text, uint64_t *seconds)
{
    struct tm parts = {0};
    if (text.size == 0 || h2o_time_parse_rfc1123((const char *)text.data, text.size, &parts) != 0)
        return false;
    const time_t time = timegm(&parts);
    *seconds = time > 0 ? (uint64_t)time : 0;
    return true;
}

void kvg_http_put_base64(kvg_buffer *out, kvg_bytes bytes)
{
    uint8_t *room = kvg_buffer_reserve(out, (bytes.size + 2) / 3 * 4 + 1);
    if (room != NULL)
        out->size += (size_t)EVP_EncodeBlock(room, bytes.data, (int)bytes.size);
}

bool kvg_http_read_base64(kvg_bytes text, kvg_arena *arena, kvg_bytes *out, kvg_error *err)
{
    if (kvg_http_strip_suffix(&text, "="))
        kvg_http_strip_suffix(&text, "=");
    const size_t padded_size = (text.size + 3) / 4 * 4;
    uint8_t *padded = kvg_arena_alloc(arena, 2 * padded_size, err);
    if (padded == NULL)
        return false;
    memset(padded, 'A', padded_size);
    bool valid = text.size % 4 != 1;
    for (size_t i = 0; i < text.size; i++) {
        padded[i] = text.data[i] == ' ' ? '+' : text.data[i];
        valid &= isalnum(padded[i]) || padded[i] == '+' || padded[i] == '/';
    }
    *out = kvg_bytes_of(padded + padded_size, text.size * 3 / 4);
    return (valid && EVP_DecodeBlock(padded + padded_size, padded, (int)padded_size) >= 0) ||
           kvg_fail(err, KVG_INVALID, "it is not base64");
}

void kvg_http_put_json_string(kvg_buffer *out, kvg_bytes text)
{
    kvg_buffer_put_byte(out, '"');
    size_t written = 0;
    for (size_t next = 0; next < text.size;) {
        const size_t start = next;
        UChar32 character;
        U8_NEXT(text.data, next, text.size, character);
        if (character >= ' ' && character != '"' && character != '\\')
            continue;
        kvg_buffer_put(out, kvg_bytes_of(text.data + written, start - written));
        written = next = start + 1;
        if (character >= ' ')
            kvg_buffer_printf(out, "\\%c", character);
        else
            kvg_buffer_printf(out, "\\u%04x",
                              character < 0 ? 0xdc00 + text.data[start] : character);
    }
    kvg_buffer_put(out, kvg_bytes_after(text, written));
    kvg_buffer_put_byte(out, '"');
}
