#include "protocols/fdb/model/mutation.h"

enum { OFFSET_BYTES = 4, OVERHEAD_BYTES = 24 };

bool kvg_fdb_is_atomic(kvg_fdb_mutation_type type)
{
    switch (type) {
    case KVG_FDB_ADD:
    case KVG_FDB_AND:
    case KVG_FDB_OR:
    case KVG_FDB_XOR:
    case KVG_FDB_APPEND_IF_FITS:
    case KVG_FDB_MAX:
    case KVG_FDB_MIN:
    case KVG_FDB_BYTE_MIN:
    case KVG_FDB_BYTE_MAX:
    case KVG_FDB_COMPARE_AND_CLEAR:
        return true;
    default:
        return false;
    }
}

static void replace(kvg_buffer *value, kvg_bytes bytes)
{
    value->size = 0;
    kvg_buffer_put(value, bytes);
}

/* Cuts the value to `size` bytes, or pads it with zeros. */
static bool resize(kvg_buffer *value, size_t size)
{
    if (value->size < size) {
        uint8_t *padding = kvg_buffer_reserve(value, size - value->size);
        if (padding == NULL)
            return false;
        memset(padding, 0, size - value->size);
    }
    value->size = size;
    return true;
}

static int compare_little_endian(const uint8_t *a, const uint8_t *b, size_t size)
{
    while (size-- > 0)
        if (a[size] != b[size])
            return a[size] - b[size];
    return 0;
}

/* Both are unsigned little-endian numbers of the operand's width. */
static void apply_numeric(kvg_fdb_mutation_type type, kvg_bytes operand, uint8_t *number)
{
    if (type == KVG_FDB_MAX || type == KVG_FDB_MIN) {
        if ((compare_little_endian(operand.data, number, operand.size) > 0) ==
            (type == KVG_FDB_MAX))
            kvg_bytes_copy(number, operand);
        return;
    }
    unsigned carry = 0;
    for (size_t i = 0; i < operand.size; i++) {
        const unsigned a = number[i], b = operand.data[i];
        const unsigned result = type == KVG_FDB_ADD   ? a + b + carry
                                : type == KVG_FDB_AND ? a & b
                                : type == KVG_FDB_OR  ? a | b
                                                      : a ^ b;
        number[i] = (uint8_t)result;
        carry = result >> 8;
    }
}

void kvg_fdb_apply_atomic(kvg_fdb_mutation_type type, kvg_bytes operand, bool *present,
                          kvg_buffer *value)
{
    if (type == KVG_FDB_COMPARE_AND_CLEAR) {
        if (kvg_bytes_equal(kvg_buffer_bytes(value), operand)) {
            *present = false;
            value->size = 0;
        }
    } else if (!*present) {
        *present = true;
        replace(value, operand);
    } else if (type == KVG_FDB_APPEND_IF_FITS) {
        if (value->size + operand.size <= KVG_FDB_MAX_VALUE_BYTES)
            kvg_buffer_put(value, operand);
    } else if (type == KVG_FDB_BYTE_MIN || type == KVG_FDB_BYTE_MAX) {
        if ((kvg_bytes_compare(operand, kvg_buffer_bytes(value)) > 0) == (type == KVG_FDB_BYTE_MAX))
            replace(value, operand);
    } else if (resize(value, operand.size)) {
        apply_numeric(type, operand, value->data);
    }
}

static size_t key_limit(kvg_bytes key)
{
    return kvg_bytes_start_with(key, KVG_FDB_SYSTEM_KEYS) ? KVG_FDB_MAX_SYSTEM_KEY_BYTES
                                                          : KVG_FDB_MAX_KEY_BYTES;
}

kvg_bytes kvg_fdb_shorten_key(kvg_bytes key)
{
    return kvg_bytes_of(key.data, KVG_MIN(key.size, key_limit(key) + 1));
}

bool kvg_fdb_split_stamped(kvg_bytes stamped, kvg_bytes *bytes, uint32_t *offset)
{
    if (stamped.size < KVG_FDB_STAMP_BYTES + OFFSET_BYTES)
        return false;
    *bytes = kvg_bytes_of(stamped.data, stamped.size - OFFSET_BYTES);
    *offset = kvg_load_le32(stamped.data + bytes->size);
    return *offset <= bytes->size - KVG_FDB_STAMP_BYTES;
}

bool kvg_fdb_names_range(kvg_fdb_mutation_type type)
{
    return type == KVG_FDB_CLEAR_RANGE || type == KVG_FDB_READ_CONFLICT ||
           type == KVG_FDB_WRITE_CONFLICT;
}

int kvg_fdb_mutation_check(const kvg_fdb_mutation *mutation)
{
    const kvg_fdb_mutation_type type = mutation->type;
    kvg_bytes key = mutation->key, param = mutation->param;
    if (kvg_fdb_names_range(type)) {
        if (kvg_bytes_compare(key, param) > 0)
            return KVG_FDB_INVERTED_RANGE;
        return kvg_bytes_compare(param, KVG_FDB_SPECIAL_KEYS) > 0 ? KVG_FDB_KEY_OUTSIDE_RANGE : 0;
    }

    uint32_t offset;
    if (type == KVG_FDB_SET_STAMPED_KEY || type == KVG_FDB_SET_STAMPED_VALUE) {
        kvg_bytes *stamped = type == KVG_FDB_SET_STAMPED_KEY ? &key : &param;
        if (!kvg_fdb_split_stamped(*stamped, stamped, &offset))
            return KVG_FDB_INVALID_OPERATION;
    } else if (type != KVG_FDB_SET && type != KVG_FDB_CLEAR && !kvg_fdb_is_atomic(type)) {
        return KVG_FDB_INVALID_MUTATION_TYPE;
    }
    if (kvg_bytes_start_with(key, KVG_FDB_SPECIAL_KEYS))
        return KVG_FDB_KEY_OUTSIDE_RANGE;
    if (key.size > key_limit(key))
        return KVG_FDB_KEY_TOO_LARGE;
    return param.size > KVG_FDB_MAX_VALUE_BYTES ? KVG_FDB_VALUE_TOO_LARGE : 0;
}

size_t kvg_fdb_mutation_size(const kvg_fdb_mutation *mutation)
{
    const size_t size = OVERHEAD_BYTES + mutation->key.size + mutation->param.size;
    if (mutation->no_conflict || mutation->type >= KVG_FDB_READ_CONFLICT)
        return size;
    if (mutation->type == KVG_FDB_CLEAR_RANGE)
        return 2 * size;
    return size + OVERHEAD_BYTES + 2 * mutation->key.size + 1;
}
