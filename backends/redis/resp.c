#include "backends/redis/resp.h"

#include "gateway/base/text.h"

enum { MOST_COUNT_BYTES = sizeof "*18446744073709551615\r\n" - 1 };

/* Writes it just before `end`, and returns its start. */
static uint8_t *spell_count(uint8_t *end, char mark, size_t count)
{
    *--end = '\n';
    *--end = '\r';
    do
        *--end = '0' + count % 10;
    while ((count /= 10) != 0);
    *--end = mark;
    return end;
}

void kvg_redis_put_count(kvg_buffer *out, char mark, size_t count)
{
    uint8_t line[MOST_COUNT_BYTES], *end = line + sizeof line;
    const uint8_t *start = spell_count(end, mark, count);
    kvg_buffer_put(out, kvg_bytes_of(start, (size_t)(end - start)));
}

void kvg_redis_add_joined(kvg_redis_words *words, kvg_bytes first, kvg_bytes rest)
{
    kvg_redis_put_count(&words->bytes, '$', first.size + rest.size);
    uint8_t *room = kvg_buffer_extend(&words->bytes, first.size + rest.size + 2);
    if (room != NULL)
        kvg_bytes_copy(kvg_bytes_copy(kvg_bytes_copy(room, first), rest), KVG_LITERAL("\r\n"));
    words->count++;
}

kvg_redis_words kvg_redis_words_in(kvg_arena *arena, const char *const *texts)
{
    kvg_redis_words words = {kvg_buffer_in(arena), 0};
    for (; *texts != NULL; texts++)
        kvg_redis_add(&words, kvg_text(*texts));
    return words;
}

size_t kvg_redis_begin_word(kvg_redis_words *words)
{
    return words->bytes.size;
}

void kvg_redis_end_word(kvg_redis_words *words, size_t begun)
{
    kvg_buffer *out = &words->bytes;
    const size_t size = out->size - begun;
    uint8_t line[MOST_COUNT_BYTES], *end = line + sizeof line;
    const uint8_t *start = spell_count(end, '$', size);
    const size_t line_size = (size_t)(end - start);
    if (kvg_buffer_extend(out, line_size) != NULL) {
        memmove(out->data + begun + line_size, out->data + begun, size);
        memcpy(out->data + begun, start, line_size);
    }
    kvg_buffer_put(out, KVG_LITERAL("\r\n"));
    words->count++;
}

const kvg_redis_reply *kvg_redis_item(const kvg_redis_reply *reply, size_t position)
{
    static const kvg_redis_reply NIL = {0};
    return position < reply->count ? &reply->items[position] : &NIL;
}

bool kvg_redis_error_mentions(const kvg_redis_reply *reply, const char *text)
{
    return reply->kind == KVG_REDIS_ERROR &&
           memmem(reply->text.data, reply->text.size, text, strlen(text)) != NULL;
}

bool kvg_redis_error_is(const kvg_redis_reply *reply, const char *code)
{
    kvg_bytes rest = reply->text;
    return reply->kind == KVG_REDIS_ERROR && kvg_text_is(kvg_text_cut(&rest, ' '), code);
}

unsigned kvg_redis_slot(kvg_bytes tag)
{
    enum { XMODEM_POLYNOMIAL = 0x1021 };
    uint16_t crc = 0;
    for (size_t i = 0; i < tag.size; i++) {
        crc ^= (uint16_t)(tag.data[i] << 8);
        for (int bit = 0; bit < 8; bit++)
            crc = (uint16_t)(crc << 1) ^ (crc & 0x8000 ? XMODEM_POLYNOMIAL : 0);
    }
    return crc % KVG_REDIS_SLOTS;
}
