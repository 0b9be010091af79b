/* frame.h: what every request and reply travels in. Numbers are big-endian.
 *
 *   frame   | version 2 | type | size of the body: 6 | body |
 *   field   | size of the rest: 4 | type | data |                in messages and admin bodies */
#pragma once

#include "gateway/base/buffer.h"

enum {
    KVG_AS_VERSION = 2,
    KVG_AS_FRAME_HEAD_BYTES = 8,
    KVG_AS_MAX_FRAME_BYTES = 128 * 1024 * 1024,
};

typedef enum {
    KVG_AS_FRAME_INFO = 1,
    KVG_AS_FRAME_ADMIN = 2,
    KVG_AS_FRAME_MESSAGE = 3,
    KVG_AS_FRAME_COMPRESSED = 4,
} kvg_as_frame_type;

/* False if these bytes start no frame. */
static inline bool kvg_as_frame_read_head(const uint8_t head[KVG_AS_FRAME_HEAD_BYTES],
                                          kvg_as_frame_type *type, uint64_t *body_bytes)
{
    *type = (kvg_as_frame_type)head[1];
    *body_bytes = kvg_load_be64(head) & (UINT64_MAX >> 16);
    return head[0] == KVG_AS_VERSION && head[1] >= KVG_AS_FRAME_INFO &&
           head[1] <= KVG_AS_FRAME_COMPRESSED;
}

static inline kvg_bytes kvg_as_frame_body(kvg_bytes frame)
{
    return kvg_bytes_after(frame, KVG_AS_FRAME_HEAD_BYTES);
}

/* Returns where the frame starts, for kvg_as_frame_end once its body has been appended. */
static inline size_t kvg_as_frame_begin(kvg_buffer *out)
{
    const size_t start = out->size;
    kvg_buffer_extend(out, KVG_AS_FRAME_HEAD_BYTES);
    return start;
}

static inline void kvg_as_frame_end(kvg_buffer *out, size_t start, kvg_as_frame_type type)
{
    if (!out->failed)
        kvg_store_be64(out->data + start, (uint64_t)KVG_AS_VERSION << 56 | (uint64_t)type << 48 |
                                              (out->size - start - KVG_AS_FRAME_HEAD_BYTES));
}

/* False if `in` does not start with a whole field. */
static inline bool kvg_as_field_next(kvg_bytes *in, uint8_t *type, kvg_bytes *data)
{
    if (in->size < 5)
        return false;
    const size_t size = kvg_load_be32(in->data);
    if (size == 0 || size > in->size - 4)
        return false;
    *type = in->data[4];
    *data = kvg_bytes_of(in->data + 5, size - 1);
    *in = kvg_bytes_after(*in, 4 + size);
    return true;
}

static inline void kvg_as_field_put_head(kvg_buffer *out, uint8_t type, size_t data_bytes)
{
    kvg_buffer_put_be32(out, (uint32_t)data_bytes + 1);
    kvg_buffer_put_byte(out, type);
}

static inline void kvg_as_field_put(kvg_buffer *out, uint8_t type, kvg_bytes data)
{
    kvg_as_field_put_head(out, type, data.size);
    kvg_buffer_put(out, data);
}
