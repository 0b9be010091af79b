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

bool kvg_mp_next_slow(kvg_bytes *in, kvg_mp_item *out);

/* Reads one item. False at the end of the input and on a malformed or cut item. */
static inline bool kvg_mp_next(kvg_bytes *in, kvg_mp_item *out)
{
    if (in->size == 0 || in->data[0] > 0x7f)
        return kvg_mp_next_slow(in, out);
    out->type = KVG_MP_UINT;
    out->uint = in->data[0];
    *in = kvg_bytes_after(*in, 1);
    return true;
}

/* Passes `count` whole values, members included. */
bool kvg_mp_skip(kvg_bytes *in, size_t count);

/* Lends the encoding of the next whole value. */
static inline bool kvg_mp_read_raw(kvg_bytes *in, kvg_bytes *out)
{
    const kvg_bytes start = *in;
    if (!kvg_mp_skip(in, 1))
        return false;
    *out = kvg_bytes_of(start.data, start.size - in->size);
    return true;
}

/* True if `value` is exactly one value, nested at most KVG_MP_MAX_DEPTH deep. Fails with
 * KVG_INVALID or KVG_TOO_LARGE. */
bool kvg_mp_check(kvg_bytes value, kvg_error *err);

/* Defines kvg_mp_read_uint(in, out) and so on, which are false if the next item has another type.
 */
#define KVG_MP_READER(name, wanted, ctype, member)                                                 \
    static inline bool kvg_mp_read_##name(kvg_bytes *in, ctype(*out))                              \
    {                                                                                              \
        kvg_bytes rest = *in;                                                                      \
        kvg_mp_item item;                                                                          \
        if (!kvg_mp_next(&rest, &item) || item.type != (wanted))                                   \
            return false;                                                                          \
        *out = item.member;                                                                        \
        *in = rest;                                                                                \
        return true;                                                                               \
    }
KVG_MP_READER(bool, KVG_MP_BOOL, bool, boolean)
KVG_MP_READER(uint, KVG_MP_UINT, uint64_t, uint)
KVG_MP_READER(str, KVG_MP_STR, kvg_bytes, bytes)
KVG_MP_READER(bin, KVG_MP_BIN, kvg_bytes, bytes)
KVG_MP_READER(array, KVG_MP_ARRAY, uint32_t, count)
KVG_MP_READER(map, KVG_MP_MAP, uint32_t, count)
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
