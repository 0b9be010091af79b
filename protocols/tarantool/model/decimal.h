/* decimal.h: numbers as decimal digits, in which integers, floats and decimals all meet.
 *
 * On the wire a decimal is an extension: its scale, then packed digits and a sign nibble. */
#pragma once

#include "gateway/base/msgpack.h"

enum {
    KVG_TNT_DECIMAL_DIGITS = 38,
    KVG_TNT_WORKING_DIGITS = 80, /* Between the steps of a calculation. */
    KVG_TNT_MAX_DECIMAL_SCALE = 1000000000,
};

/* The value is digits * 10^exponent. Trailing zeros are kept; zero has no digits. */
typedef struct {
    bool negative;
    int32_t exponent;
    int32_t count;
    uint8_t digits[KVG_TNT_WORKING_DIGITS]; /* Most significant first. */
} kvg_tnt_decimal;

/* False unless `item` is an integer, a finite float or a well-formed decimal. A float becomes the
 * first of its 15, 16 and 17 digit roundings that reads back as itself, which keeps floats in order
 * and makes 0.1 the decimal 0.1. */
bool kvg_tnt_decimal_of(const kvg_mp_item *item, kvg_tnt_decimal *out);

/* These round half away from zero, to at most `precision` digits. */
kvg_tnt_decimal kvg_tnt_decimal_round(bool negative, const uint8_t *digits, int32_t count,
                                      int64_t exponent, int32_t precision);
kvg_tnt_decimal kvg_tnt_decimal_sum(const kvg_tnt_decimal *a, const kvg_tnt_decimal *b,
                                    int32_t precision);
/* The sum as a stored decimal. False if the whole part does not fit. */
bool kvg_tnt_decimal_add(const kvg_tnt_decimal *a, const kvg_tnt_decimal *b, kvg_tnt_decimal *out);

void kvg_tnt_decimal_put(kvg_buffer *out, const kvg_tnt_decimal *decimal);
void kvg_tnt_decimal_print(kvg_buffer *out, const kvg_tnt_decimal *decimal);
