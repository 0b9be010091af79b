/* decimal_math.h: the arithmetic of Lua's module decimal. Results are rounded to 38 digits, half
 * away from zero. Each call is false if there is no result, or its whole part does not fit. */
#pragma once

#include "protocols/tarantool/model/decimal.h"

typedef bool kvg_tnt_decimal_operation(const kvg_tnt_decimal *a, const kvg_tnt_decimal *b,
                                       kvg_tnt_decimal *out);

kvg_tnt_decimal_operation kvg_tnt_decimal_multiply, kvg_tnt_decimal_divide;
kvg_tnt_decimal_operation kvg_tnt_decimal_remainder, kvg_tnt_decimal_power;
kvg_tnt_decimal_operation kvg_tnt_decimal_logarithm; /* To the base `b`, or e if that is 0. */
/* These ignore `b`. */
kvg_tnt_decimal_operation kvg_tnt_decimal_exp, kvg_tnt_decimal_sqrt;

/* -1, 0 or 1. */
int kvg_tnt_decimal_compare(const kvg_tnt_decimal *a, const kvg_tnt_decimal *b);
/* Gives it exactly `scale` digits after the point. */
bool kvg_tnt_decimal_rescale(kvg_tnt_decimal *decimal, int32_t scale, bool downwards);
/* Digits, with a sign, a point and an exponent or without. */
bool kvg_tnt_decimal_parse(kvg_bytes text, kvg_tnt_decimal *out);
