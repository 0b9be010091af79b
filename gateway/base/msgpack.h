/* msgpack.h: the MessagePack codec.
 *
 * Readers take the unread input as a kvg_bytes and move it forward. They check every length, never
 * recurse or allocate, and leave the input where it was when they return false. Code that recurses
 * over a value first bounds its depth with kvg_mp_check. Writers use the shortest form. */
#pragma once

#include "gateway/base/buffer.h"

enum { KVG_MP_MAX_DEPTH = 256 };

typedef enum {
    KVG_MP_NIL,
    KVG_MP_BOOL,
    KVG_MP_UINT, /* Any integer from 0 up, however it was encoded. */
    KVG_MP_INT,  /* Only integers below 0. */
    KVG_MP_FLOAT,
    KVG_MP_DOUBLE,
    KVG_MP_STR,
    KVG_MP_BIN,
    KVG_MP_ARRAY,
    KVG_MP_MAP,
    KVG_MP_EXT,
} kvg_mp_type;

/* A scalar, or the head of an array or map, whose members follow it in the input. */
typedef struct {
    kvg_mp_type type;
    int8_t ext_type;
    union {
        bool boolean;
        uint64_t uint;
        int64_t sint;
        double real;     /* FLOAT and DOUBLE. */
        uint32_t count;  /* Members of an ARRAY or pairs of a MAP; at most the bytes left. */
        kvg_bytes bytes; /* STR, BIN and EXT; they point into the input. */
    };
} kvg_mp_item;

/* Each returns how many bytes it read, or 0 for a malformed or cut value. They take the input by
 * value, which lets the inline readers below keep it in registers. */
size_t kvg_mp_peek(kvg_bytes in, kvg_mp_item *out);
size_t kvg_mp_measure(kvg_bytes in, size_t count);

static inline bool kvg_mp_advance(kvg_bytes *in, size_t size)
{
    if (size == 0)
        return false;
    in->data += size;
    in->size -= size;
    return true;
}

/* Reads one item. False at the end of the input and on a malformed or cut item. */
static inline bool kvg_mp_next(kvg_bytes *in, kvg_mp_item *out)
{
    if (in->size == 0 || in->data[0] > 0x7f)
        return kvg_mp_advance(in, kvg_mp_peek(*in, out));
    out->type = KVG_MP_UINT;
    out->uint = in->data[0];
    return kvg_mp_advance(in, 1);
}

/* Passes `count` whole values, members included. */
static inline bool kvg_mp_skip(kvg_bytes *in, size_t count)
{
    return count == 0 || kvg_mp_advance(in, kvg_mp_measure(*in, count));
}

/* Lends the encoding of the next whole value. */
static inline bool kvg_mp_read_raw(kvg_bytes *in, kvg_bytes *out)
{
    const uint8_t *start = in->data;
    const size_t size = kvg_mp_measure(*in, 1);
    if (!kvg_mp_advance(in, size))
        return false;
    *out = kvg_bytes_of(start, size);
    return true;
}

/* True if `value` is exactly one value, nested at most KVG_MP_MAX_DEPTH deep. Fails with
 * KVG_INVALID or KVG_TOO_LARGE. */
bool kvg_mp_check(kvg_bytes value, kvg_error *err);

/* Each of these is false if the next item has another type. */

static inline bool kvg_mp_read_typed(kvg_bytes *in, kvg_mp_type type, kvg_mp_item *out)
{
    const size_t size = kvg_mp_peek(*in, out);
    return size > 0 && out->type == type && kvg_mp_advance(in, size);
}

static inline bool kvg_mp_read_uint(kvg_bytes *in, uint64_t *out)
{
    const unsigned first = in->size > 0 ? in->data[0] : 0xc1;
    if (first <= 0x7f) {
        *out = first;
        return kvg_mp_advance(in, 1);
    }
    if (first >= 0xcc && first <= 0xcf && in->size > sizeof *out) {
        const unsigned width = 1U << (first - 0xcc);
        *out = kvg_load_be64(in->data + 1) >> (64 - 8 * width);
        return kvg_mp_advance(in, 1 + width);
    }
    kvg_mp_item item;
    if (!kvg_mp_read_typed(in, KVG_MP_UINT, &item))
        return false;
    *out = item.uint;
    return true;
}

static inline bool kvg_mp_read_count(kvg_bytes *in, kvg_mp_type type, uint32_t *out)
{
    const unsigned few = in->size > 0 ? in->data[0] ^ (type == KVG_MP_ARRAY ? 0x90U : 0x80U) : 16;
    if (few <= 15 && few < in->size) {
        *out = few;
        return kvg_mp_advance(in, 1);
    }
    kvg_mp_item item;
    if (!kvg_mp_read_typed(in, type, &item))
        return false;
    *out = item.count;
    return true;
}

static inline bool kvg_mp_read_array(kvg_bytes *in, uint32_t *out)
{
    return kvg_mp_read_count(in, KVG_MP_ARRAY, out);
}

static inline bool kvg_mp_read_map(kvg_bytes *in, uint32_t *out)
{
    return kvg_mp_read_count(in, KVG_MP_MAP, out);
}

static inline bool kvg_mp_read_bytes(kvg_bytes *in, kvg_mp_type type, kvg_bytes *out)
{
    kvg_mp_item item;
    if (!kvg_mp_read_typed(in, type, &item))
        return false;
    *out = kvg_bytes_of(item.bytes.data, item.bytes.size);
    return true;
}

static inline bool kvg_mp_read_str(kvg_bytes *in, kvg_bytes *out)
{
    return kvg_mp_read_bytes(in, KVG_MP_STR, out);
}

static inline bool kvg_mp_read_bin(kvg_bytes *in, kvg_bytes *out)
{
    return kvg_mp_read_bytes(in, KVG_MP_BIN, out);
}

static inline bool kvg_mp_read_bool(kvg_bytes *in, bool *out)
{
    kvg_mp_item item;
    if (!kvg_mp_read_typed(in, KVG_MP_BOOL, &item))
        return false;
    *out = item.boolean;
    return true;
}

/* The first `count` members of the array `value`, which are integers from 0 up. */
bool kvg_mp_read_numbers(kvg_bytes value, uint64_t *numbers, size_t count);

/* Any integer that fits in an int64_t. */
bool kvg_mp_read_int(kvg_bytes *in, int64_t *out);

void kvg_mp_put_nil(kvg_buffer *out);
void kvg_mp_put_bool(kvg_buffer *out, bool value);
void kvg_mp_put_uint(kvg_buffer *out, uint64_t value);
void kvg_mp_put_int(kvg_buffer *out, int64_t value);
void kvg_mp_put_float(kvg_buffer *out, float value);
void kvg_mp_put_double(kvg_buffer *out, double value);
void kvg_mp_put_str(kvg_buffer *out, kvg_bytes text);
void kvg_mp_put_bin(kvg_buffer *out, kvg_bytes bytes);
void kvg_mp_put_ext(kvg_buffer *out, int8_t type, kvg_bytes bytes);
/* Heads alone: the caller appends the bytes, members or pairs. */
void kvg_mp_put_str_head(kvg_buffer *out, size_t size);
void kvg_mp_put_bin_head(kvg_buffer *out, size_t size);
void kvg_mp_put_array(kvg_buffer *out, size_t count);
void kvg_mp_put_map(kvg_buffer *out, size_t count);

/* For a STR, BIN, ARRAY or MAP whose length is known only at its end, and so takes 32 bits. The
 * first returns the size of `out` after the head. */
size_t kvg_mp_begin_long(kvg_buffer *out, kvg_mp_type type);
void kvg_mp_end_long(kvg_buffer *out, size_t after_head, size_t length);
