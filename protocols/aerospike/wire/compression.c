#include "protocols/aerospike/wire/compression.h"

#include <zlib.h>

/* Setting zlib up takes longer than sending a small frame does. */
enum { SIZE_BYTES = 8, SMALLEST_WORTHWHILE_BYTES = 512 };

bool kvg_as_inflate(kvg_bytes body, kvg_buffer *space, kvg_bytes *message, kvg_error *err)
{
    const uint64_t announced = kvg_as_inflated_size(body);
    if (announced < KVG_AS_FRAME_HEAD_BYTES)
        return kvg_fail(err, KVG_INVALID, "the compressed request is cut short");
    uint8_t *frame = kvg_buffer_extend(space, announced);
    if (frame == NULL)
        return kvg_fail_memory(err);

    uLongf size = announced;
    kvg_as_frame_type type;
    uint64_t body_bytes;
    *message = kvg_bytes_after(kvg_bytes_of(frame, announced), KVG_AS_FRAME_HEAD_BYTES);
    return (uncompress(frame, &size, body.data + SIZE_BYTES, body.size - SIZE_BYTES) == Z_OK &&
            size == announced && kvg_as_frame_read_head(frame, &type, &body_bytes) &&
            type == KVG_AS_FRAME_MESSAGE && body_bytes == message->size) ||
           kvg_fail(err, KVG_INVALID, "the compressed request is no message of the size announced");
}

void kvg_as_deflate(kvg_buffer *out, size_t start)
{
    enum { HEADS_BYTES = KVG_AS_FRAME_HEAD_BYTES + SIZE_BYTES };
    const size_t plain_bytes = out->size - start;
    if (plain_bytes < SMALLEST_WORTHWHILE_BYTES)
        return;
    uLongf size = plain_bytes - HEADS_BYTES;
    uint8_t *room = kvg_buffer_reserve(out, size);
    if (room == NULL ||
        compress2(room, &size, out->data + start, plain_bytes, Z_BEST_SPEED) != Z_OK)
        return;
    kvg_store_be64(out->data + start + KVG_AS_FRAME_HEAD_BYTES, plain_bytes);
    memcpy(out->data + start + HEADS_BYTES, room, size);
    out->size = start + HEADS_BYTES + size;
    kvg_as_frame_end(out, start, KVG_AS_FRAME_COMPRESSED);
}
