#include "protocols/riak/model/integer.h"

#include <openssl/bn.h>

#include "gateway/base/text.h"
#include "gateway/ir/key.h"

/* A key starts with this plus the count of digits, or minus it for a negative number. */
enum { KEY_BIAS = 0x8000 };

static bool is_negative(kvg_bytes value)
{
    return value.size > 0 && value.data[0] == '-';
}

static bool with_sign(bool negative, kvg_bytes digits, kvg_arena *arena, kvg_bytes *out,
                      kvg_error *err)
{
    *out = digits;
    if (!negative || digits.data[0] == '0')
        return true;
    kvg_buffer text = kvg_buffer_in(arena);
    kvg_buffer_put_byte(&text, '-');
    kvg_buffer_put(&text, digits);
    return kvg_buffer_finish(&text, out, err);
}

bool kvg_riak_integer_read(kvg_bytes text, kvg_arena *arena, kvg_bytes *out, kvg_error *err)
{
    const bool has_sign = is_negative(text) || kvg_bytes_start_with(text, KVG_LITERAL("+"));
    kvg_bytes digits = kvg_bytes_after(text, has_sign);
    if (!kvg_text_read_number(digits, &(uint64_t){0}))
        return kvg_fail(err, KVG_INVALID, "it is not an integer");
    while (digits.size > 1 && digits.data[0] == '0')
        digits = kvg_bytes_after(digits, 1);
    if (digits.size > KVG_RIAK_MAX_DIGITS)
        return kvg_fail(err, KVG_TOO_LARGE, "an integer may have %d digits", KVG_RIAK_MAX_DIGITS);
    return with_sign(is_negative(text), digits, arena, out, err);
}

bool kvg_riak_integer_negate(kvg_bytes value, kvg_arena *arena, kvg_bytes *out, kvg_error *err)
{
    const bool negative = is_negative(value);
    return with_sign(!negative, kvg_bytes_after(value, negative), arena, out, err);
}

int kvg_riak_integer_compare(kvg_bytes a, kvg_bytes b)
{
    if (is_negative(a) != is_negative(b))
        return is_negative(a) ? -1 : 1;
    const int order = a.size != b.size ? (a.size < b.size ? -1 : 1) : kvg_bytes_compare(a, b);
    return is_negative(a) ? -order : order;
}

bool kvg_riak_integer_of(int64_t number, kvg_arena *arena, kvg_bytes *out, kvg_error *err)
{
    uint8_t text[sizeof "-9223372036854775808"];
    size_t at = sizeof text;
    uint64_t rest = number < 0 ? 0 - (uint64_t)number : (uint64_t)number;
    do {
        text[--at] = (uint8_t)('0' + rest % 10);
        rest /= 10;
    } while (rest > 0);
    if (number < 0)
        text[--at] = '-';
    return kvg_arena_copy(arena, kvg_bytes_of(text + at, sizeof text - at), out, err);
}

bool kvg_riak_integer_narrow(kvg_bytes value, int64_t *out)
{
    const bool negative = is_negative(value);
    uint64_t size;
    if (!kvg_text_read_number(kvg_bytes_after(value, negative), &size) ||
        size > (uint64_t)INT64_MAX + negative)
        return false;
    *out = (int64_t)(negative ? 0 - size : size);
    return true;
}

static bool to_bignum(kvg_bytes value, kvg_arena *arena, BIGNUM **out)
{
    const char *text = kvg_arena_printf(arena, NULL, "%.*s", KVG_PRINT(value));
    return text != NULL && BN_dec2bn(out, text) != 0;
}

bool kvg_riak_integer_add(kvg_bytes a, kvg_bytes b, kvg_arena *arena, kvg_bytes *out,
                          kvg_error *err)
{
    int64_t left, right, total;
    if (kvg_riak_integer_narrow(a, &left) && kvg_riak_integer_narrow(b, &right) &&
        !__builtin_add_overflow(left, right, &total))
        return kvg_riak_integer_of(total, arena, out, err);
    BIGNUM *sum = NULL;
    BIGNUM *addend = NULL;
    char *text =
        to_bignum(a, arena, &sum) && to_bignum(b, arena, &addend) && BN_add(sum, sum, addend)
            ? BN_bn2dec(sum)
            : NULL;
    const bool ok =
        text != NULL ? kvg_arena_copy(arena, kvg_text(text), out, err) : kvg_fail_memory(err);
    OPENSSL_free(text);
    BN_free(addend);
    BN_free(sum);
    return ok && kvg_riak_integer_read(*out, arena, out, err);
}

void kvg_riak_integer_put_key(kvg_buffer *out, kvg_bytes value)
{
    const bool negative = is_negative(value);
    const kvg_bytes digits = kvg_bytes_after(value, negative);
    kvg_buffer_put_be16(out,
                        (uint16_t)(negative ? KEY_BIAS - digits.size : KEY_BIAS + digits.size));
    const size_t start = out->size;
    kvg_buffer_put(out, digits);
    if (negative)
        kvg_key_descend(out, start);
}

bool kvg_riak_integer_read_key(kvg_bytes *in, kvg_buffer *out)
{
    if (in->size < sizeof(uint16_t))
        return false;
    const int signed_count = kvg_load_be16(in->data) - KEY_BIAS;
    const size_t count = (size_t)(signed_count < 0 ? -signed_count : signed_count);
    const kvg_bytes rest = kvg_bytes_after(*in, sizeof(uint16_t));
    if (rest.size < count)
        return false;
    if (signed_count < 0)
        kvg_buffer_put_byte(out, '-');
    const size_t start = out->size;
    kvg_buffer_put(out, kvg_bytes_of(rest.data, count));
    if (signed_count < 0)
        kvg_key_descend(out, start);
    *in = kvg_bytes_after(rest, count);
    return true;
}
