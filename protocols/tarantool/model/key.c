#include "protocols/tarantool/model/key.h"

#include <math.h>

#include "gateway/ir/key.h"
#include "protocols/tarantool/model/decimal.h"

enum { TAG_NULL, TAG_FALSE, TAG_TRUE, TAG_NAN, TAG_MINUS_INFINITY, TAG_HUGE_NEGATIVE };
enum { TAG_HUGE = 0xf8, TAG_INFINITY, TAG_STRING, TAG_BINARY, TAG_UUID, TAG_DATETIME };
enum { WHOLE, FRACTIONAL };

static void put_integer(kvg_buffer *out, __int128 value)
{
    if (value < 0)
        kvg_key_put_int(out, (int64_t)value);
    else
        kvg_key_put_uint(out, (uint64_t)value);
}

static void put_magnitude(kvg_buffer *out, const kvg_tnt_decimal *number)
{
    const size_t start = out->size;
    kvg_key_put_int(out, number->exponent + number->count);
    for (int32_t i = 0; i < number->count; i += 2) {
        const int second = i + 1 < number->count ? number->digits[i + 1] : 0;
        kvg_buffer_put_byte(out, (uint8_t)(1 + 10 * number->digits[i] + second));
    }
    kvg_buffer_put_byte(out, 0);
    if (number->negative)
        kvg_key_descend(out, start);
}

static void put_digits(kvg_buffer *out, kvg_tnt_decimal number)
{
    for (; number.count > 0 && number.digits[number.count - 1] == 0; number.count--)
        number.exponent++;
    const bool fractional = number.count > 0 && number.exponent < 0;
    const int32_t whole_digits = number.count > 0 ? number.exponent + number.count : 0;
    __int128 floor = 0;
    for (int32_t i = 0; i < whole_digits && floor <= UINT64_MAX; i++)
        floor = 10 * floor + (i < number.count ? number.digits[i] : 0);
    if (number.negative)
        floor = -floor - fractional;

    const bool huge = floor > UINT64_MAX || floor < INT64_MIN;
    if (huge) {
        kvg_buffer_put_byte(out, number.negative ? TAG_HUGE_NEGATIVE : TAG_HUGE);
    } else {
        put_integer(out, floor);
        kvg_buffer_put_byte(out, fractional ? FRACTIONAL : WHOLE);
    }
    if (huge || fractional)
        put_magnitude(out, &number);
}

static void put_float(kvg_buffer *out, const kvg_mp_item *value)
{
    const double real = value->real;
    kvg_tnt_decimal number;
    if (real >= -0x1p63 && real < 0x1p64 && real == trunc(real)) {
        put_integer(out, (__int128)real);
        kvg_buffer_put_byte(out, WHOLE);
    } else if (kvg_tnt_decimal_of(value, &number)) {
        put_digits(out, number);
    } else {
        kvg_buffer_put_byte(out, isnan(real) ? TAG_NAN
                                 : real < 0  ? TAG_MINUS_INFINITY
                                             : TAG_INFINITY);
    }
}

static void put_extension(kvg_buffer *out, const kvg_mp_item *value)
{
    const kvg_bytes bytes = value->bytes;
    kvg_tnt_decimal number;
    if (kvg_tnt_decimal_of(value, &number)) {
        put_digits(out, number);
    } else if (value->ext_type == KVG_TNT_EXT_UUID) {
        kvg_buffer_put_byte(out, TAG_UUID);
        kvg_buffer_put(out, bytes);
    } else {
        kvg_buffer_put_byte(out, TAG_DATETIME);
        kvg_key_put_int(out, (int64_t)kvg_load_le64(bytes.data));
        kvg_key_put_int(out, bytes.size > 8 ? (int32_t)kvg_load_le32(bytes.data + 8) : 0);
    }
}

void kvg_tnt_put_part(kvg_buffer *out, const kvg_tnt_part *part, const kvg_mp_item *value)
{
    const size_t start = out->size;
    switch (value->type) {
    case KVG_MP_UINT:
    case KVG_MP_INT:
        put_integer(out, value->type == KVG_MP_INT ? (__int128)value->sint : value->uint);
        if ((part->type & ~KVG_TNT_INTEGER) != 0)
            kvg_buffer_put_byte(out, WHOLE);
        break;
    case KVG_MP_STR:
    case KVG_MP_BIN:
        kvg_buffer_put_byte(out, value->type == KVG_MP_STR ? TAG_STRING : TAG_BINARY);
        if (part->collator != NULL && value->type == KVG_MP_STR)
            kvg_tnt_put_sort_key(out, part->collator, value->bytes);
        else
            kvg_key_put_bytes(out, value->bytes);
        break;
    case KVG_MP_FLOAT:
    case KVG_MP_DOUBLE:
        put_float(out, value);
        break;
    case KVG_MP_BOOL:
        kvg_buffer_put_byte(out, value->boolean ? TAG_TRUE : TAG_FALSE);
        break;
    case KVG_MP_EXT:
        put_extension(out, value);
        break;
    default:
        kvg_buffer_put_byte(out, TAG_NULL);
    }
    if (part->descending)
        kvg_key_descend(out, start);
}

static bool decode_integer(const kvg_tnt_part *part, kvg_bytes *in, kvg_buffer *out)
{
    uint64_t natural;
    int64_t negative;
    if (kvg_key_read_uint(in, &natural))
        kvg_mp_put_uint(out, natural);
    else if (kvg_key_read_negative(in, &negative))
        kvg_mp_put_int(out, negative);
    else
        return false;
    if ((part->type & ~KVG_TNT_INTEGER) == 0)
        return true;
    /* Some servers take only a double for a `double`. */
    return (part->type & KVG_TNT_NUMBER) == KVG_TNT_NUMBER && in->size > 0 &&
           in->data[0] == WHOLE && kvg_mp_advance(in, 1);
}

static bool decode_part(const kvg_tnt_part *part, kvg_bytes *in, kvg_buffer *out)
{
    if (part->descending || in->size == 0)
        return false;
    const uint8_t tag = in->data[0];
    if (tag > TAG_HUGE_NEGATIVE && tag < TAG_HUGE)
        return decode_integer(part, in, out);
    *in = kvg_bytes_after(*in, 1);
    kvg_buffer bytes = kvg_buffer_in(out->arena);
    if (tag == TAG_UUID && in->size >= KVG_TNT_UUID_BYTES) {
        kvg_mp_put_ext(out, KVG_TNT_EXT_UUID, kvg_bytes_of(in->data, KVG_TNT_UUID_BYTES));
        return kvg_mp_advance(in, KVG_TNT_UUID_BYTES);
    }
    if (!(tag == TAG_BINARY || (tag == TAG_STRING && part->collator == NULL)) ||
        !kvg_key_read_bytes(in, &bytes))
        return false;
    (tag == TAG_STRING ? kvg_mp_put_str : kvg_mp_put_bin)(out, kvg_buffer_bytes(&bytes));
    out->failed |= bytes.failed;
    return true;
}

bool kvg_tnt_decode_key(const kvg_tnt_index *index, kvg_bytes key, kvg_buffer *out)
{
    const size_t start = out->size;
    kvg_mp_put_array(out, index->part_count);
    bool ok = true;
    for (uint32_t i = 0; ok && i < index->part_count; i++)
        ok = decode_part(&index->parts[i], &key, out);
    if (!ok)
        out->size = start;
    return ok;
}

/* Encodes the first `count` parts from `values`, and leaves the last in *last. */
static inline bool encode_parts(const kvg_tnt_index *index, kvg_bytes values, uint32_t count,
                                bool nulls, kvg_arena *arena, kvg_bytes *out, kvg_mp_item *last,
                                kvg_error *err)
{
    kvg_buffer encoded = kvg_tnt_key_buffer(arena);
    for (uint32_t i = 0; i < count; i++) {
        const kvg_tnt_part *part = &index->parts[i];
        const kvg_tnt_type admitted = part->type | (nulls && part->nullable ? KVG_TNT_NULL : 0);
        if (!kvg_mp_next(&values, last) || (kvg_tnt_kind_of(last) & admitted) == 0)
            return kvg_tnt_fail(err, KEY_PART_TYPE, (int)i, kvg_tnt_type_name(part->type));
        kvg_tnt_put_part(&encoded, part, last);
    }
    return kvg_buffer_finish(&encoded, out, err);
}

bool kvg_tnt_key_is_exact(const kvg_tnt_index *index, kvg_bytes key)
{
    uint32_t count;
    return index->unique && kvg_mp_read_array(&key, &count) && count == index->part_count;
}

bool kvg_tnt_exact_key(const kvg_tnt_index *index, kvg_bytes key, kvg_arena *arena, kvg_bytes *out,
                       kvg_error *err)
{
    uint32_t count = 0;
    kvg_mp_read_array(&key, &count);
    if (!index->unique)
        return kvg_tnt_fail(err, MORE_THAN_ONE_TUPLE);
    if (count != index->part_count)
        return kvg_tnt_fail(err, EXACT_MATCH, (int)index->part_count, (int)count);
    kvg_mp_item last;
    return encode_parts(index, key, count, false, arena, out, &last, err);
}

bool kvg_tnt_index_lacks(const kvg_tnt_space *space, const kvg_tnt_index *index,
                         const char *feature, kvg_error *err)
{
    return kvg_tnt_fail(err, UNSUPPORTED_INDEX_FEATURE, index->name,
                        kvg_tnt_index_kinds[index->kind], space->name, space->engine, feature);
}

static bool check_iterator(const kvg_tnt_space *space, const kvg_tnt_index *index,
                           uint32_t iterator, uint32_t part_count, kvg_error *err)
{
    if (iterator > KVG_TNT_PP)
        return kvg_tnt_fail(err, ILLEGAL_PARAMS, "Invalid iterator type");
    if (part_count > index->part_count)
        return kvg_tnt_fail(err, KEY_PART_COUNT, (int)index->part_count, (int)part_count);
    const bool walks = iterator == KVG_TNT_ALL || iterator == KVG_TNT_GT;
    const bool hash = index->kind == KVG_TNT_HASH;
    if (hash && part_count < index->part_count && !(walks && part_count == 0))
        return kvg_tnt_fail(err, PARTIAL_KEY, "HASH", (int)index->part_count, (int)part_count);
    if (iterator >= KVG_TNT_NP && part_count > 0 && index->parts[part_count - 1].collator != NULL)
        return kvg_tnt_index_lacks(space, index, "requested iterator type along with collation",
                                   err);
    const bool known =
        hash ? walks || iterator == KVG_TNT_EQ : iterator <= KVG_TNT_GT || iterator >= KVG_TNT_NP;
    return known || kvg_tnt_index_lacks(space, index, "requested iterator type", err);
}

bool kvg_tnt_key_range(const kvg_tnt_space *space, const kvg_tnt_index *index, uint32_t iterator,
                       kvg_bytes key, kvg_arena *arena, kvg_range *range, bool *reverse,
                       kvg_error *err)
{
    uint32_t count = 0;
    kvg_mp_read_array(&key, &count);
    kvg_bytes prefix;
    kvg_mp_item last = {0};
    if (!check_iterator(space, index, iterator, count, err) ||
        !encode_parts(index, key, count, true, arena, &prefix, &last, err))
        return false;
    *reverse = iterator == KVG_TNT_REQ || iterator == KVG_TNT_LT || iterator == KVG_TNT_LE ||
               iterator == KVG_TNT_PP;
    if (count == 0 || (index->kind == KVG_TNT_HASH && iterator == KVG_TNT_ALL)) {
        *range = iterator >= KVG_TNT_NP ? (kvg_range){0} : KVG_WHOLE_RANGE;
        return true;
    }
    if (iterator >= KVG_TNT_NP && last.type == KVG_MP_STR)
        prefix.size -= 2; /* Without its terminator, a string is a prefix of the longer ones. */

    if (!kvg_range_of_prefix(prefix, arena, range, err))
        return false;
    switch (iterator) {
    case KVG_TNT_ALL:
    case KVG_TNT_GE:
        range->endless = true;
        break;
    case KVG_TNT_GT:
    case KVG_TNT_NP:
        *range =
            range->endless ? (kvg_range){0} : (kvg_range){.begin = range->end, .endless = true};
        break;
    case KVG_TNT_LE:
        range->begin = (kvg_bytes){0};
        break;
    case KVG_TNT_LT:
    case KVG_TNT_PP:
        *range = (kvg_range){.end = prefix};
        break;
    default:
        break;
    }
    return true;
}
