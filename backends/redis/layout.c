#include "backends/redis/layout.h"

enum { TERMINATOR_BYTES = 2 }; /* Of kvg_key_put_bytes. */

void kvg_redis_put_index(kvg_buffer *out, uint64_t table_id, uint32_t index)
{
    if (index != KVG_PRIMARY_INDEX)
        kvg_buffer_put_byte(out, KVG_REDIS_POSTING);
    kvg_key_put_uint(out, table_id);
    if (index != KVG_PRIMARY_INDEX)
        kvg_key_put_uint(out, index);
}

void kvg_redis_put_term(kvg_buffer *out, uint64_t table_id, const kvg_term *term)
{
    kvg_redis_put_index(out, table_id, term->index);
    kvg_key_put_bytes(out, term->bytes);
    if (!out->failed)
        out->size -= TERMINATOR_BYTES;
}

void kvg_redis_put_posting(kvg_buffer *out, uint64_t table_id, const kvg_term *term, kvg_bytes key)
{
    _Static_assert(2 * KVG_MAX_KEY_BYTES <= UINT16_MAX, "an escaped key's size fits 16 bits");
    kvg_redis_put_term(out, table_id, term);
    const size_t start = out->size;
    kvg_key_put_bytes(out, key);
    kvg_buffer_put_be16(out, (uint16_t)(out->size - start - TERMINATOR_BYTES));
}

static bool fail_damaged(kvg_error *err)
{
    return kvg_fail(err, KVG_CORRUPT, "the store's keys in Redis hold what kvgate did not write");
}

bool kvg_redis_read_posting(kvg_bytes rest, kvg_arena *arena, kvg_row *out, kvg_error *err)
{
    kvg_buffer position = kvg_buffer_in(arena);
    const size_t escaped_size = rest.size - KVG_REDIS_POSTING_END_BYTES;
    if (!kvg_key_read_bytes(&rest, &position) || rest.size != sizeof(uint16_t) ||
        kvg_load_be16(rest.data) > escaped_size)
        return fail_damaged(err);
    if (!kvg_buffer_finish(&position, &out->position, err))
        return false;
    size_t term_size = 0;
    for (size_t left = escaped_size - kvg_load_be16(rest.data); left > 0; term_size++)
        left -= position.data[term_size] == 0 && left > 1 ? 2 : 1;
    out->key = kvg_bytes_after(out->position, term_size);
    return true;
}

void kvg_redis_put_record(kvg_buffer *out, const kvg_record *record)
{
    kvg_buffer_put_be64(out, record->version);
    kvg_buffer_put_be64(out, record->expires_at_us);
    kvg_buffer_put_be32(out, record->generation);
    kvg_buffer_put(out, record->value);
}

bool kvg_redis_read_record(kvg_bytes stored, bool with_value, kvg_record *out, kvg_error *err)
{
    if (stored.size < KVG_REDIS_HEADER_BYTES)
        return fail_damaged(err);
    *out = (kvg_record){
        .version = kvg_load_be64(stored.data),
        .expires_at_us = kvg_load_be64(stored.data + sizeof(uint64_t)),
        .generation = kvg_load_be32(stored.data + 2 * sizeof(uint64_t)),
        .value = with_value ? kvg_bytes_after(stored, KVG_REDIS_HEADER_BYTES) : (kvg_bytes){0},
    };
    return true;
}
