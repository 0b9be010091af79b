#include "protocols/aerospike/wire/info.h"

#include <openssl/evp.h>

kvg_bytes kvg_as_info_split(kvg_bytes *text, char separator)
{
    const uint8_t *found = text->size > 0 ? memchr(text->data, separator, text->size) : NULL;
    const kvg_bytes first =
        kvg_bytes_of(text->data, found ? (size_t)(found - text->data) : text->size);
    *text = kvg_bytes_after(*text, first.size + (found != NULL));
    return first;
}

kvg_bytes kvg_as_info_argument(kvg_bytes arguments, const char *key)
{
    while (arguments.size > 0) {
        kvg_bytes pair = kvg_as_info_split(&arguments, ';');
        if (kvg_bytes_equal(kvg_as_info_split(&pair, '='), kvg_text(key)))
            return pair;
    }
    return (kvg_bytes){0};
}

void kvg_as_base64_put(kvg_buffer *out, kvg_bytes bytes)
{
    uint8_t *room = kvg_buffer_reserve(out, (bytes.size + 2) / 3 * 4 + 1);
    if (room != NULL)
        out->size += (size_t)EVP_EncodeBlock(room, bytes.data, (int)bytes.size);
}

bool kvg_as_base64_read(kvg_bytes text, kvg_arena *arena, kvg_bytes *out, kvg_error *err)
{
    uint8_t *plain = kvg_arena_alloc(arena, text.size + 1, err);
    if (plain == NULL)
        return false;
    int size = EVP_DecodeBlock(plain, text.data, (int)text.size);
    if (size < 0)
        return kvg_fail(err, KVG_INVALID, "the content is not base64");
    /* OpenSSL counts each padding character as a byte. */
    for (size_t i = 1; i <= 2 && size > 0 && text.data[text.size - i] == '='; i++)
        size--;
    *out = kvg_bytes_of(plain, (size_t)size);
    return true;
}
