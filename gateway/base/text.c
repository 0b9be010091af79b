#include "gateway/base/text.h"

#include <ctype.h>
#include <openssl/evp.h>
#include <unicode/utf8.h>

bool kvg_text_same(kvg_bytes a, kvg_bytes b)
{
    if (a.size != b.size)
        return false;
    for (size_t i = 0; i < a.size; i++)
        if (tolower(a.data[i]) != tolower(b.data[i]))
            return false;
    return true;
}

bool kvg_text_strip_prefix(kvg_bytes *text, const char *prefix)
{
    if (!kvg_bytes_start_with(*text, kvg_text(prefix)))
        return false;
    *text = kvg_bytes_after(*text, strlen(prefix));
    return true;
}

bool kvg_text_strip_suffix(kvg_bytes *text, const char *suffix)
{
    const kvg_bytes end = kvg_text(suffix);
    if (text->size < end.size ||
        !kvg_bytes_equal(kvg_bytes_after(*text, text->size - end.size), end))
        return false;
    text->size -= end.size;
    return true;
}

kvg_bytes kvg_text_cut(kvg_bytes *rest, char separator)
{
    const uint8_t *at = rest->size > 0 ? memchr(rest->data, separator, rest->size) : NULL;
    const kvg_bytes before =
        at != NULL ? kvg_bytes_of(rest->data, (size_t)(at - rest->data)) : *rest;
    *rest = kvg_bytes_after(*rest, before.size + (at != NULL));
    return before;
}

kvg_bytes kvg_text_next_item(kvg_bytes *rest, char separator)
{
    kvg_bytes item = kvg_text_cut(rest, separator);
    while (item.size > 0 && isblank(item.data[0]))
        item = kvg_bytes_after(item, 1);
    while (item.size > 0 && isblank(item.data[item.size - 1]))
        item.size--;
    return item;
}

bool kvg_text_is_utf8(kvg_bytes text)
{
    UChar32 character = 0;
    for (size_t next = 0; next < text.size && character >= 0;)
        U8_NEXT(text.data, next, text.size, character);
    return character >= 0;
}

bool kvg_text_read_number(kvg_bytes text, uint64_t *out)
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

static const char HEX_DIGITS[] = "0123456789abcdef";

void kvg_text_put_number(kvg_buffer *out, uint64_t number)
{
    uint8_t digits[20];
    size_t first = sizeof digits;
    do
        digits[--first] = '0' + number % 10;
    while ((number /= 10) > 0);
    kvg_buffer_put(out, kvg_bytes_of(digits + first, sizeof digits - first));
}

void kvg_text_put_hex(kvg_buffer *out, kvg_bytes bytes)
{
    for (size_t i = 0; i < bytes.size; i++) {
        kvg_buffer_put_byte(out, HEX_DIGITS[bytes.data[i] >> 4]);
        kvg_buffer_put_byte(out, HEX_DIGITS[bytes.data[i] & 15]);
    }
}

static unsigned hex_value(uint8_t digit)
{
    return (unsigned)(strchr(HEX_DIGITS, tolower(digit)) - HEX_DIGITS);
}

bool kvg_text_put_unhex(kvg_buffer *out, kvg_bytes text)
{
    bool valid = text.size % 2 == 0;
    for (size_t i = 0; valid && i < text.size; i++)
        valid = isxdigit(text.data[i]);
    for (size_t i = 0; valid && i < text.size; i += 2)
        kvg_buffer_put_byte(out,
                            (uint8_t)(hex_value(text.data[i]) << 4 | hex_value(text.data[i + 1])));
    return valid;
}

void kvg_text_put_base64(kvg_buffer *out, kvg_bytes bytes)
{
    uint8_t *room = kvg_buffer_reserve(out, (bytes.size + 2) / 3 * 4 + 1);
    if (room != NULL)
        out->size += (size_t)EVP_EncodeBlock(room, bytes.data, (int)bytes.size);
}

bool kvg_text_read_base64(kvg_bytes text, kvg_arena *arena, kvg_bytes *out, kvg_error *err)
{
    if (kvg_text_strip_suffix(&text, "="))
        kvg_text_strip_suffix(&text, "=");
    const size_t padded_size = (text.size + 3) / 4 * 4;
    uint8_t *padded = kvg_arena_alloc(arena, 2 * padded_size, err);
    if (padded == NULL)
        return false;
    memset(padded, 'A', padded_size);
    bool valid = text.size % 4 != 1;
    for (size_t i = 0; i < text.size; i++) {
        padded[i] = text.data[i];
        valid &= isalnum(padded[i]) || padded[i] == '+' || padded[i] == '/';
    }
    *out = kvg_bytes_of(padded + padded_size, text.size * 3 / 4);
    return (valid && EVP_DecodeBlock(padded + padded_size, padded, (int)padded_size) >= 0) ||
           kvg_fail(err, KVG_INVALID, "it is not base64");
}

/* Whether eight bytes are all ASCII that JSON leaves as it is. */
static bool is_plain(uint64_t word)
{
    const uint64_t ones = UINT64_MAX / 0xff;
    return ((word | (word - ones * ' ') | ((word ^ ones * '"') - ones) |
             ((word ^ ones * '\\') - ones)) &
            ones * 0x80) == 0;
}

void kvg_text_put_json_string(kvg_buffer *out, kvg_bytes text)
{
    kvg_buffer_put_byte(out, '"');
    size_t written = 0;
    for (size_t next = 0; next < text.size;) {
        if (text.size - next >= sizeof(uint64_t) && is_plain(kvg_load_le64(text.data + next))) {
            next += sizeof(uint64_t);
            continue;
        }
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
