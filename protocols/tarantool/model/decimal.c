#include "protocols/tarantool/model/decimal.h"

#include <ctype.h>
#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "protocols/tarantool/model/field.h"

enum { PLUS = 0xc, MINUS = 0xd, OTHER_MINUS = 0xb };

static bool append_digit(kvg_tnt_decimal *out, unsigned digit)
{
    if (digit > 9 || out->count == KVG_TNT_DECIMAL_DIGITS)
        return false;
    if (digit != 0 || out->count > 0)
        out->digits[out->count++] = (uint8_t)digit;
    return true;
}

static void append_digits(kvg_tnt_decimal *out, const char *text)
{
    for (; *text != '\0' && *text != 'e'; text++)
        if (isdigit((unsigned char)*text))
            append_digit(out, (unsigned)(*text - '0'));
}

static void read_float(double real, kvg_tnt_decimal *out)
{
    char text[32];
    int fraction_digits = 13;
    do
        snprintf(text, sizeof text, "%.*e", ++fraction_digits, real);
    while (fraction_digits < 16 && strtod(text, NULL) != real);
    append_digits(out, text);
    out->negative = real < 0;
    out->exponent = real == 0 ? 0 : atoi(strchr(text, 'e') + 1) - fraction_digits;
    for (; out->count > 0 && out->digits[out->count - 1] == 0; out->count--)
        out->exponent++;
}

static bool read_packed(kvg_bytes in, kvg_tnt_decimal *out)
{
    int64_t scale;
    if (!kvg_mp_read_int(&in, &scale) || in.size == 0 || scale > KVG_TNT_MAX_DECIMAL_SCALE ||
        scale < -KVG_TNT_MAX_DECIMAL_SCALE)
        return false;
    for (size_t i = 0; i < 2 * in.size - 1; i++)
        if (!append_digit(out, i % 2 == 0 ? in.data[i / 2] >> 4 : in.data[i / 2] & 0xf))
            return false;
    const unsigned sign = in.data[in.size - 1] & 0xf;
    out->negative = sign == MINUS || sign == OTHER_MINUS;
    out->exponent = (int32_t)-scale;
    return sign > 9;
}

bool kvg_tnt_decimal_of(const kvg_mp_item *item, kvg_tnt_decimal *out)
{
    *out = (kvg_tnt_decimal){.negative = item->type == KVG_MP_INT};
    char text[24];
    switch (item->type) {
    case KVG_MP_UINT:
    case KVG_MP_INT:
        snprintf(text, sizeof text, "%" PRIu64, out->negative ? -item->uint : item->uint);
        append_digits(out, text);
        return true;
    case KVG_MP_FLOAT:
    case KVG_MP_DOUBLE:
        if (isfinite(item->real))
            read_float(item->real, out);
        /* 30.0 is 30, not 3E+1, in all that printf's %.15g writes out. */
        for (; out->exponent > 0 && out->exponent + out->count <= DBL_DIG; out->exponent--)
            out->digits[out->count++] = 0;
        return isfinite(item->real);
    default:
        return item->type == KVG_MP_EXT && item->ext_type == KVG_TNT_EXT_DECIMAL &&
               read_packed(item->bytes, out);
    }
}

/* The signed digit that stands for 10^power. */
static int digit_at(const kvg_tnt_decimal *decimal, int32_t power)
{
    const int64_t at = (int64_t)decimal->exponent + decimal->count - 1 - power;
    const int digit = at >= 0 && at < decimal->count ? decimal->digits[at] : 0;
    return decimal->negative ? -digit : digit;
}

static int32_t power_above(const kvg_tnt_decimal *decimal)
{
    return decimal->exponent + decimal->count;
}

kvg_tnt_decimal kvg_tnt_decimal_round(bool negative, const uint8_t *digits, int32_t count,
                                      int64_t exponent, int32_t precision)
{
    for (; count > 0 && digits[0] == 0; count--)
        digits++;
    kvg_tnt_decimal out = {.negative = negative && count > 0, .count = KVG_MIN(count, precision)};
    memcpy(out.digits, digits, (size_t)out.count);
    exponent += count - out.count;
    if (count > precision && digits[precision] >= 5) {
        int32_t i = precision - 1;
        for (; i >= 0 && out.digits[i] == 9; i--)
            out.digits[i] = 0;
        out.digits[KVG_MAX(i, 0)]++;
        exponent += i < 0;
    }
    out.exponent =
        (int32_t)KVG_MAX(KVG_MIN(exponent, KVG_TNT_MAX_DECIMAL_SCALE), -KVG_TNT_MAX_DECIMAL_SCALE);
    return out;
}

kvg_tnt_decimal kvg_tnt_decimal_sum(const kvg_tnt_decimal *a, const kvg_tnt_decimal *b,
                                    int32_t precision)
{
    /* Digits further than this below the top cannot survive the rounding. */
    enum { SPAN = 2 * KVG_TNT_WORKING_DIGITS + 4 };
    const int32_t top = KVG_MAX(power_above(a->count ? a : b), power_above(b->count ? b : a)) + 1;
    const int32_t bottom = KVG_MAX(KVG_MIN(a->exponent, b->exponent), top - SPAN);

    int sign = a->negative == b->negative ? (a->negative ? -1 : 1) : 0;
    for (int32_t power = top - 1; power >= bottom && sign == 0; power--) {
        const int difference = digit_at(a, power) + digit_at(b, power);
        sign = (difference > 0) - (difference < 0);
    }

    uint8_t sum[SPAN] = {0};
    for (int32_t power = bottom, carry = 0; power < top; power++) {
        const int digit = sign * (digit_at(a, power) + digit_at(b, power)) + carry;
        carry = digit < 0 ? -1 : digit / 10;
        sum[top - 1 - power] = (uint8_t)(digit - 10 * carry);
    }
    return kvg_tnt_decimal_round(sign < 0, sum, top - bottom, bottom, precision);
}

bool kvg_tnt_decimal_add(const kvg_tnt_decimal *a, const kvg_tnt_decimal *b, kvg_tnt_decimal *out)
{
    *out = kvg_tnt_decimal_sum(a, b, KVG_TNT_DECIMAL_DIGITS);
    return power_above(out) <= KVG_TNT_DECIMAL_DIGITS;
}

void kvg_tnt_decimal_put(kvg_buffer *out, const kvg_tnt_decimal *decimal)
{
    uint8_t room[64];
    kvg_buffer payload = {.data = room, .capacity = sizeof room};
    kvg_mp_put_int(&payload, -(int64_t)decimal->exponent);
    /* With an even count of digits, a zero in front fills the first byte. */
    for (int32_t i = decimal->count % 2 - 1; i < decimal->count; i += 2) {
        const unsigned high = i < 0 ? 0 : decimal->digits[i];
        const unsigned sign = decimal->negative ? MINUS : PLUS;
        const unsigned low = i + 1 < decimal->count ? decimal->digits[i + 1] : sign;
        kvg_buffer_put_byte(&payload, (uint8_t)(high << 4 | low));
    }
    kvg_mp_put_ext(out, KVG_TNT_EXT_DECIMAL, kvg_buffer_bytes(&payload));
}

void kvg_tnt_decimal_print(kvg_buffer *out, const kvg_tnt_decimal *decimal)
{
    const bool plain = abs(decimal->exponent) <= KVG_TNT_DECIMAL_DIGITS;
    kvg_tnt_decimal shown = *decimal;
    shown.negative = false;
    shown.exponent = plain ? decimal->exponent : 0;
    if (decimal->negative)
        kvg_buffer_put_byte(out, '-');
    const int32_t top = shown.count == 0 ? 1 : KVG_MAX(power_above(&shown), 1);
    for (int32_t power = top - 1; power >= KVG_MIN(shown.exponent, 0); power--)
        kvg_buffer_printf(out, "%s%d", power == -1 ? "." : "", digit_at(&shown, power));
    if (!plain)
        kvg_buffer_printf(out, "E%+d", decimal->exponent);
}
