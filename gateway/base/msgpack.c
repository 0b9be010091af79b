#include "gateway/base/msgpack.h"

/* What a first byte from 0xc0 to 0xdf announces: a type, and how many bytes hold its value or its
 * length. 0xc1 is unassigned. */
static const struct {
    uint8_t type;
    uint8_t width;
} HEADS[32] = {
    {KVG_MP_NIL, 0},   {KVG_MP_NIL, 0},    {KVG_MP_BOOL, 0}, {KVG_MP_BOOL, 0},  {KVG_MP_BIN, 1},
    {KVG_MP_BIN, 2},   {KVG_MP_BIN, 4},    {KVG_MP_EXT, 1},  {KVG_MP_EXT, 2},   {KVG_MP_EXT, 4},
    {KVG_MP_FLOAT, 4}, {KVG_MP_DOUBLE, 8}, {KVG_MP_UINT, 1}, {KVG_MP_UINT, 2},  {KVG_MP_UINT, 4},
    {KVG_MP_UINT, 8},  {KVG_MP_INT, 1},    {KVG_MP_INT, 2},  {KVG_MP_INT, 4},   {KVG_MP_INT, 8},
    {KVG_MP_EXT, 0},   {KVG_MP_EXT, 0},    {KVG_MP_EXT, 0},  {KVG_MP_EXT, 0},   {KVG_MP_EXT, 0},
    {KVG_MP_STR, 1},   {KVG_MP_STR, 2},    {KVG_MP_STR, 4},  {KVG_MP_ARRAY, 2}, {KVG_MP_ARRAY, 4},
    {KVG_MP_MAP, 2},   {KVG_MP_MAP, 4},
};

static inline uint64_t load_number(const uint8_t *from, unsigned width)
{
    switch (width) {
    case 0:
        return 0;
    case 1:
        return from[0];
    case 2:
        return kvg_load_be16(from);
    case 4:
        return kvg_load_be32(from);
    default:
        return kvg_load_be64(from);
    }
}

static inline __attribute__((always_inline)) bool decode(kvg_bytes *in, kvg_mp_item *out)
{
    if (in->size == 0)
        return false;
    const uint8_t first = in->data[0];
    const uint8_t *at = in->data + 1;
    size_t left = in->size - 1;
    unsigned width = 0;
    uint64_t number;
    if (first <= 0x7f || first >= 0xe0) {
        out->type = first <= 0x7f ? KVG_MP_UINT : KVG_MP_INT;
        out->sint = first <= 0x7f ? first : first - 0x100;
        *in = kvg_bytes_of(at, left);
        return true;
    }
    if (first < 0xc0) {
        out->type = first >= 0xa0 ? KVG_MP_STR : first >= 0x90 ? KVG_MP_ARRAY : KVG_MP_MAP;
        number = first & (first >= 0xa0 ? 0x1f : 0x0f);
    } else {
        out->type = HEADS[first - 0xc0].type;
        width = HEADS[first - 0xc0].width;
        if (first == 0xc1 || width > left)
            return false;
        number = load_number(at, width);
        at += width;
        left -= width;
    }

    switch (out->type) {
    case KVG_MP_NIL:
        break;
    case KVG_MP_BOOL:
        out->boolean = first == 0xc3;
        break;
    case KVG_MP_INT: {
        const unsigned unused_bits = (64 - 8 * width) % 64;
        out->sint = (int64_t)(number << unused_bits) >> unused_bits;
        out->type = out->sint < 0 ? KVG_MP_INT : KVG_MP_UINT;
        break;
    }
    case KVG_MP_UINT:
    case KVG_MP_DOUBLE:
        out->uint = number;
        break;
    case KVG_MP_FLOAT: {
        const union {
            uint32_t bits;
            float real;
        } single = {(uint32_t)number};
        out->real = single.real;
        break;
    }
    case KVG_MP_ARRAY:
    case KVG_MP_MAP:
        if (number > left)
            return false;
        out->count = (uint32_t)number;
        break;
    case KVG_MP_EXT:
        if (left == 0)
            return false;
        if (width == 0)
            number = 1U << ((first - 0xd4) & 7);
        out->ext_type = (int8_t)*at++;
        left--;
        __attribute__((fallthrough));
    case KVG_MP_STR:
    case KVG_MP_BIN:
        if (number > left)
            return false;
        out->bytes = kvg_bytes_of(at, number);
        at += number;
        left -= number;
        break;
    }
    *in = kvg_bytes_of(at, left);
    return true;
}

size_t kvg_mp_peek(kvg_bytes in, kvg_mp_item *out)
{
    kvg_bytes rest = in;
    return decode(&rest, out) ? in.size - rest.size : 0;
}

static inline uint64_t members_of(const kvg_mp_item *item)
{
    return item->type == KVG_MP_ARRAY ? item->count
           : item->type == KVG_MP_MAP ? 2 * (uint64_t)item->count
                                      : 0;
}

size_t kvg_mp_measure(kvg_bytes in, size_t count)
{
    kvg_bytes rest = in;
    for (uint64_t left = count; left > 0; left--) {
        kvg_mp_item item;
        if (!decode(&rest, &item))
            return 0;
        left += members_of(&item);
    }
    return in.size - rest.size;
}

bool kvg_mp_check(kvg_bytes value, kvg_error *err)
{
    uint64_t outer_left[KVG_MP_MAX_DEPTH];
    size_t depth = 0;
    uint64_t left = 1;
    while (left > 0) {
        kvg_mp_item item;
        if (!decode(&value, &item))
            return kvg_fail(err, KVG_INVALID, "malformed MessagePack");
        left--;
        if (members_of(&item) > 0) {
            if (depth == KVG_MP_MAX_DEPTH)
                return kvg_fail(err, KVG_TOO_LARGE, "MessagePack is nested more than %d deep",
                                KVG_MP_MAX_DEPTH);
            outer_left[depth++] = left;
            left = members_of(&item);
        }
        while (left == 0 && depth > 0)
            left = outer_left[--depth];
    }
    return value.size == 0 || kvg_fail(err, KVG_INVALID, "bytes follow the MessagePack value");
}

bool kvg_mp_read_int(kvg_bytes *in, int64_t *out)
{
    kvg_bytes rest = *in;
    kvg_mp_item item;
    if (!decode(&rest, &item) ||
        !(item.type == KVG_MP_INT || (item.type == KVG_MP_UINT && item.uint <= INT64_MAX)))
        return false;
    *out = item.sint;
    *in = rest;
    return true;
}

/* A first byte, then the low `width` bytes of `number`. */
static inline void put_head(kvg_buffer *out, unsigned first, uint64_t number, unsigned width)
{
    uint8_t *room = kvg_buffer_reserve(out, 9);
    if (room == NULL)
        return;
    room[0] = (uint8_t)first;
    if (width > 0)
        kvg_store_be64(room + 1, number << (64 - 8 * width));
    out->size += 1 + width;
}

/* For the families whose 1, 2, 4 and 8 byte forms have consecutive first bytes. */
static inline void put_sized(kvg_buffer *out, unsigned first_of_one_byte, uint64_t number)
{
    const unsigned step = (number > UINT8_MAX) + (number > UINT16_MAX) + (number > UINT32_MAX);
    put_head(out, first_of_one_byte + step, number, 1U << step);
}

void kvg_mp_put_nil(kvg_buffer *out)
{
    kvg_buffer_put_byte(out, 0xc0);
}

void kvg_mp_put_bool(kvg_buffer *out, bool value)
{
    kvg_buffer_put_byte(out, value ? 0xc3 : 0xc2);
}

void kvg_mp_put_uint(kvg_buffer *out, uint64_t value)
{
    if (value <= 0x7f)
        kvg_buffer_put_byte(out, (uint8_t)value);
    else
        put_sized(out, 0xcc, value);
}

void kvg_mp_put_int(kvg_buffer *out, int64_t value)
{
    if (value >= 0) {
        kvg_mp_put_uint(out, (uint64_t)value);
    } else if (value >= -32) {
        kvg_buffer_put_byte(out, (uint8_t)value);
    } else {
        const unsigned step = (value < INT8_MIN) + (value < INT16_MIN) + (value < INT32_MIN);
        put_head(out, 0xd0 + step, (uint64_t)value, 1U << step);
    }
}

void kvg_mp_put_float(kvg_buffer *out, float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    put_head(out, 0xca, bits, sizeof bits);
}

void kvg_mp_put_double(kvg_buffer *out, double value)
{
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    put_head(out, 0xcb, bits, sizeof bits);
}

void kvg_mp_put_str_head(kvg_buffer *out, size_t size)
{
    if (size <= 31)
        kvg_buffer_put_byte(out, (uint8_t)(0xa0 | size));
    else
        put_sized(out, 0xd9, size);
}

void kvg_mp_put_bin_head(kvg_buffer *out, size_t size)
{
    put_sized(out, 0xc4, size);
}

void kvg_mp_put_str(kvg_buffer *out, kvg_bytes text)
{
    kvg_mp_put_str_head(out, text.size);
    kvg_buffer_put(out, text);
}

void kvg_mp_put_bin(kvg_buffer *out, kvg_bytes bytes)
{
    kvg_mp_put_bin_head(out, bytes.size);
    kvg_buffer_put(out, bytes);
}

void kvg_mp_put_ext(kvg_buffer *out, int8_t type, kvg_bytes bytes)
{
    if (bytes.size <= 16 && __builtin_popcountl(bytes.size) == 1)
        kvg_buffer_put_byte(out, (uint8_t)(0xd4 + __builtin_ctzl(bytes.size)));
    else
        put_sized(out, 0xc7, bytes.size);
    kvg_buffer_put_byte(out, (uint8_t)type);
    kvg_buffer_put(out, bytes);
}

static void put_container(kvg_buffer *out, unsigned short_first, unsigned long_first, size_t count)
{
    if (count <= 15)
        kvg_buffer_put_byte(out, (uint8_t)(short_first | count));
    else if (count <= UINT16_MAX)
        put_head(out, long_first, count, 2);
    else
        put_head(out, long_first + 1, count, 4);
}

void kvg_mp_put_array(kvg_buffer *out, size_t count)
{
    put_container(out, 0x90, 0xdc, count);
}

void kvg_mp_put_map(kvg_buffer *out, size_t count)
{
    put_container(out, 0x80, 0xde, count);
}

bool kvg_mp_read_numbers(kvg_bytes value, uint64_t *numbers, size_t count)
{
    uint32_t stored;
    bool ok = kvg_mp_read_array(&value, &stored) && stored >= count;
    for (size_t i = 0; ok && i < count; i++)
        ok = kvg_mp_read_uint(&value, &numbers[i]);
    return ok;
}

size_t kvg_mp_begin_long(kvg_buffer *out, kvg_mp_type type)
{
    static const uint8_t MARKERS[] = {
        [KVG_MP_STR] = 0xdb, [KVG_MP_BIN] = 0xc6, [KVG_MP_ARRAY] = 0xdd, [KVG_MP_MAP] = 0xdf};
    kvg_buffer_put_byte(out, MARKERS[type]);
    kvg_buffer_put_be32(out, 0);
    return out->size;
}

void kvg_mp_end_long(kvg_buffer *out, size_t after_head, size_t length)
{
    if (!out->failed)
        kvg_store_be32(out->data + after_head - sizeof(uint32_t), (uint32_t)length);
}
