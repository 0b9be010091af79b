#include "gateway/net/http_text.h"

#include <ctype.h>
#include <h2o/time_.h>

kvg_bytes kvg_http_parameter(kvg_bytes parameters, const char *name)
{
    while (parameters.size > 0) {
        kvg_bytes value = kvg_text_next_item(&parameters, ';');
        if (!kvg_text_is(kvg_text_next_item(&value, '='), name))
            continue;
        value = kvg_text_next_item(&value, ';');
        if (kvg_text_strip_prefix(&value, "\""))
            kvg_text_strip_suffix(&value, "\"");
        return value;
    }
    return (kvg_bytes){0};
}

static int hex_value(uint8_t digit)
{
    return isdigit(digit) ? digit - '0' : tolower(digit) - 'a' + 10;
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
        kvg_bytes value = kvg_text_cut(&query, '&');
        if (kvg_bytes_equal(kvg_text_cut(&value, '='), kvg_text(name)))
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
