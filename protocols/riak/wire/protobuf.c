#include "protocols/riak/wire/protobuf.h"

#include <assert.h>

enum { VARINT = 0, FIXED_64 = 1, SIZED = 2, FIXED_32 = 5, TYPE_BITS = 3, MOST_VARINT_BYTES = 10 };

/* ---- Reading ---- */

static bool read_varint(kvg_bytes *in, uint64_t *out)
{
    *out = 0;
    for (size_t i = 0; i < in->size && i < MOST_VARINT_BYTES; i++) {
        const uint8_t byte = in->data[i];
        *out |= (uint64_t)(byte & 0x7f) << 7 * i;
        if (byte < 0x80) {
            *in = kvg_bytes_after(*in, i + 1);
            return i + 1 < MOST_VARINT_BYTES || byte <= 1; /* Or it has over 64 bits. */
        }
    }
    return false;
}

typedef struct {
    uint64_t number;
    unsigned type;
    uint64_t varint;
    kvg_bytes bytes;
} wire_field;

static bool read_field(kvg_bytes *in, wire_field *out)
{
    uint64_t tag;
    if (!read_varint(in, &tag))
        return false;
    *out = (wire_field){.number = tag >> TYPE_BITS, .type = tag % (1 << TYPE_BITS)};
    if (out->type == VARINT)
        return read_varint(in, &out->varint);
    uint64_t size = out->type == FIXED_64 ? sizeof(uint64_t) : sizeof(uint32_t);
    if (out->type == SIZED ? !read_varint(in, &size)
                           : out->type != FIXED_64 && out->type != FIXED_32)
        return false;
    if (size > in->size)
        return false;
    out->bytes = kvg_bytes_of(in->data, size);
    *in = kvg_bytes_after(*in, size);
    return true;
}

bool kvg_riak_pb_read(kvg_bytes encoded, const char *what, const char *shape,
                      kvg_riak_pb_message *out, kvg_error *err)
{
    const size_t known = strlen(shape);
    out->encoded = encoded;
    out->present = 0;
    for (wire_field field; encoded.size > 0;) {
        if (!read_field(&encoded, &field) || field.number == 0)
            return kvg_fail(err, KVG_INVALID, "%s is not a Protocol Buffers message", what);
        if (field.number > known || shape[field.number - 1] == '-')
            continue;
        const bool is_number = shape[field.number - 1] == 'n' || shape[field.number - 1] == 'N';
        if (field.type != (is_number ? VARINT : SIZED))
            return kvg_fail(err, KVG_INVALID, "field %u of %s has the wrong type",
                            (unsigned)field.number, what);
        out->present |= UINT32_C(1) << field.number;
        if (is_number)
            out->fields[field.number].number = field.varint;
        else
            out->fields[field.number].bytes = field.bytes;
    }
    for (unsigned i = 0; i < known; i++)
        if ((shape[i] == 'N' || shape[i] == 'B') && !kvg_riak_pb_has(out, i + 1))
            return kvg_fail(err, KVG_INVALID, "%s lacks its required field %u", what, i + 1);
    return true;
}

bool kvg_riak_pb_next(kvg_bytes *rest, unsigned field, kvg_bytes *out)
{
    for (wire_field found; read_field(rest, &found);) {
        if (found.number == field) {
            *out = found.bytes;
            return true;
        }
    }
    return false;
}

/* ---- Writing ---- */

static size_t varint_size(uint64_t number)
{
    return (size_t)(63 - __builtin_clzll(number | 1)) / 7 + 1;
}

static uint8_t *store_varint(uint8_t *to, uint64_t number)
{
    for (; number >= 0x80; number >>= 7)
        *to++ = (uint8_t)(number | 0x80);
    *to++ = (uint8_t)number;
    return to;
}

static void put_head(kvg_buffer *out, unsigned field, unsigned type, uint64_t number)
{
    uint8_t *room = kvg_buffer_reserve(out, 2 * MOST_VARINT_BYTES);
    if (room != NULL)
        out->size +=
            (size_t)(store_varint(store_varint(room, field << TYPE_BITS | type), number) - room);
}

void kvg_riak_pb_put_number(kvg_buffer *out, unsigned field, uint64_t number)
{
    put_head(out, field, VARINT, number);
}

void kvg_riak_pb_put_signed(kvg_buffer *out, unsigned field, int64_t number)
{
    put_head(out, field, VARINT, (uint64_t)number << 1 ^ (number < 0 ? UINT64_MAX : 0));
}

void kvg_riak_pb_put_bytes(kvg_buffer *out, unsigned field, kvg_bytes bytes)
{
    put_head(out, field, SIZED, bytes.size);
    kvg_buffer_put(out, bytes);
}

void kvg_riak_pb_put_pair(kvg_buffer *out, unsigned field, kvg_bytes first, kvg_bytes second)
{
    const kvg_riak_pb_mark pair = kvg_riak_pb_begin(out, field, first.size + second.size);
    kvg_riak_pb_put_bytes(out, 1, first);
    kvg_riak_pb_put_bytes(out, 2, second);
    kvg_riak_pb_end(out, pair);
}

kvg_riak_pb_mark kvg_riak_pb_begin(kvg_buffer *out, unsigned field, size_t least_bytes)
{
    put_head(out, field, SIZED, least_bytes);
    return (kvg_riak_pb_mark){out->size - varint_size(least_bytes), out->size};
}

void kvg_riak_pb_end(kvg_buffer *out, kvg_riak_pb_mark mark)
{
    if (out->failed)
        return;
    assert(out->data != NULL);
    const size_t size = out->size - mark.start;
    const size_t shift = mark.size_at + varint_size(size) - mark.start;
    if (shift > 0) {
        if (kvg_buffer_extend(out, shift) == NULL)
            return;
        memmove(out->data + mark.start + shift, out->data + mark.start, size);
    }
    store_varint(out->data + mark.size_at, size);
}

size_t kvg_riak_pb_begin_frame(kvg_buffer *out, unsigned code)
{
    const size_t start = out->size;
    const uint8_t head[KVG_RIAK_PB_HEAD_BYTES] = {[KVG_RIAK_PB_SIZE_BYTES] = (uint8_t)code};
    kvg_buffer_put(out, kvg_bytes_of(head, sizeof head));
    return start;
}

void kvg_riak_pb_end_frame(kvg_buffer *out, size_t start)
{
    if (!out->failed)
        kvg_store_be32(out->data + start, (uint32_t)(out->size - start - KVG_RIAK_PB_SIZE_BYTES));
}
