#include <math.h>

#include "protocols/tarantool/model/decimal.h"
#include "protocols/tarantool/model/key.h"
#include "tests/support/check.h"
#include "tests/support/random.h"

static kvg_arena arena;

static kvg_bytes encode(kvg_tnt_type type, bool descending, kvg_mp_item value)
{
    const kvg_tnt_part part = {.type = type, .descending = descending};
    kvg_buffer out = kvg_buffer_in(&arena);
    kvg_tnt_put_part(&out, &part, &value);
    return kvg_buffer_bytes(&out);
}

static kvg_mp_item integer(int64_t value)
{
    return (kvg_mp_item){.type = value < 0 ? KVG_MP_INT : KVG_MP_UINT, .sint = value};
}

static kvg_mp_item real(double value)
{
    return (kvg_mp_item){.type = KVG_MP_DOUBLE, .real = value};
}

static kvg_mp_item packed(const kvg_tnt_decimal *number)
{
    kvg_buffer out = kvg_buffer_in(&arena);
    kvg_tnt_decimal_put(&out, number);
    kvg_bytes in = kvg_buffer_bytes(&out);
    kvg_mp_item item;
    require(kvg_mp_next(&in, &item));
    return item;
}

static kvg_tnt_decimal scaled(int64_t digits, int32_t exponent)
{
    const kvg_mp_item whole = integer(digits);
    kvg_tnt_decimal number;
    require(kvg_tnt_decimal_of(&whole, &number));
    number.exponent = exponent;
    return number;
}

static kvg_mp_item decimal(int64_t digits, int32_t exponent)
{
    const kvg_tnt_decimal number = scaled(digits, exponent);
    return packed(&number);
}

static void stored_bytes_never_change(void **state)
{
    const kvg_mp_item text = {.type = KVG_MP_STR, .bytes = KVG_LITERAL("a")};
    assert_bytes_equal(encode(KVG_TNT_INTEGER, false, integer(5)), KVG_LITERAL("\x15"));
    assert_bytes_equal(encode(KVG_TNT_INTEGER, true, integer(5)), KVG_LITERAL("\xea"));
    assert_bytes_equal(encode(KVG_TNT_NUMBER, false, integer(5)), KVG_LITERAL("\x15\x00"));
    assert_bytes_equal(encode(KVG_TNT_NUMBER, false, real(1.25)),
                       KVG_LITERAL("\x11\x01\x11\x0d\x33\x00"));
    assert_bytes_equal(encode(KVG_TNT_SCALAR, false, text), KVG_LITERAL("\xfa\x61\x00\x00"));
}

static void assert_ordered(kvg_mp_item a, kvg_mp_item b, int expected)
{
    for (int descending = 0; descending < 2; descending++) {
        const kvg_bytes left = encode(KVG_TNT_SCALAR, descending, a);
        const kvg_bytes right = encode(KVG_TNT_SCALAR, descending, b);
        const int order = kvg_bytes_compare(left, right);
        assert_int_equal((order > 0) - (order < 0), descending ? -expected : expected);
        require(order == 0 ||
                !(kvg_bytes_start_with(left, right) || kvg_bytes_start_with(right, left)));
    }
}

static void scalars_sort_as_in_tarantool(void **state)
{
    const kvg_mp_item rising[] = {
        {.type = KVG_MP_NIL},
        {.type = KVG_MP_BOOL, .boolean = false},
        {.type = KVG_MP_BOOL, .boolean = true},
        real(NAN),
        real(-INFINITY),
        decimal(-1, 400),
        real(-1e300),
        real(nextafter(-0x1p63, -INFINITY)),
        integer(INT64_MIN),
        real(-1.5),
        decimal(-125, -2),
        integer(-1),
        real(-5e-324),
        real(-0.0),
        decimal(1, -400),
        real(5e-324),
        real(0.3),
        real(0.1 + 0.2),
        real(0x1p53),
        integer((INT64_C(1) << 53) + 1),
        {.type = KVG_MP_UINT, .uint = UINT64_MAX},
        real(0x1p64),
        real(INFINITY),
        {.type = KVG_MP_STR},
        {.type = KVG_MP_STR, .bytes = KVG_LITERAL("\0")},
        {.type = KVG_MP_BIN},
    };
    for (size_t i = 0; i < KVG_COUNT(rising); i++)
        for (size_t j = 0; j < KVG_COUNT(rising); j++)
            assert_ordered(rising[i], rising[j], (i > j) - (i < j));
}

/* `hundredths` / 100, in any of the forms that can hold it. */
static kvg_mp_item any_form(test_random *random, int64_t hundredths)
{
    switch (test_random_below(random, 3)) {
    case 0:
        return hundredths % 100 == 0 ? integer(hundredths / 100) : decimal(hundredths, -2);
    case 1:
        return decimal(hundredths * 1000, -5);
    default:
        return real((double)hundredths / 100);
    }
}

static int64_t any_size(test_random *random)
{
    const int64_t bound = (int64_t)pow(10, (double)(1 + test_random_below(random, 13)));
    return ((int64_t)test_random_below(random, 2 * (uint64_t)bound) - bound) / 5 * 5;
}

static void numbers_sort_by_value_whatever_their_form(void **state)
{
    test_random random = test_random_seeded(1);
    for (int i = 0; i < 20000; i++) {
        const int64_t a = any_size(&random);
        const int64_t b =
            i % 2 ? any_size(&random) : a + (int64_t)test_random_below(&random, 3) - 1;
        assert_ordered(any_form(&random, a), any_form(&random, b), (a > b) - (a < b));
        kvg_arena_reset(&arena);
    }
}

static void decimals_add_exactly(void **state)
{
    test_random random = test_random_seeded(2);
    for (int i = 0; i < 20000; i++) {
        const int64_t a = any_size(&random), b = any_size(&random);
        const kvg_tnt_decimal left = scaled(a, -1), right = scaled(b, -4);
        kvg_tnt_decimal sum;
        require(kvg_tnt_decimal_add(&left, &right, &sum));
        assert_bytes_equal(packed(&sum).bytes, decimal(a * 1000 + b, -4).bytes);
        kvg_arena_reset(&arena);
    }
}

static void decimals_round_to_38_digits(void **state)
{
    const kvg_tnt_decimal one = scaled(1, 0), tiny = scaled(-4, -39), far = scaled(1, -900000000);
    kvg_tnt_decimal sum;
    require(kvg_tnt_decimal_add(&one, &tiny, &sum));
    assert_ordered(packed(&sum), integer(1), 0);
    require(kvg_tnt_decimal_add(&one, &far, &sum));
    assert_ordered(packed(&sum), integer(1), 0);
    const kvg_tnt_decimal half_of_too_much = scaled(5, 37);
    assert_false(kvg_tnt_decimal_add(&half_of_too_much, &half_of_too_much, &sum));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(stored_bytes_never_change),
        cmocka_unit_test(scalars_sort_as_in_tarantool),
        cmocka_unit_test(numbers_sort_by_value_whatever_their_form),
        cmocka_unit_test(decimals_add_exactly),
        cmocka_unit_test(decimals_round_to_38_digits),
    };
    const int failed = cmocka_run_group_tests(tests, NULL, NULL);
    kvg_arena_free(&arena);
    return failed;
}
