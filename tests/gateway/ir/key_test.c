#include "gateway/ir/key.h"

#include "tests/support/check.h"
#include "tests/support/random.h"

static int sign(int order)
{
    return (order > 0) - (order < 0);
}

static void assert_ordered(const kvg_buffer *a, const kvg_buffer *b, int expected)
{
    assert_int_equal(sign(kvg_bytes_compare(kvg_buffer_bytes(a), kvg_buffer_bytes(b))), expected);
    if (expected != 0)
        assert_false(kvg_bytes_start_with(kvg_buffer_bytes(a), kvg_buffer_bytes(b)));
}

static __int128 put_random_integer(test_random *random, kvg_buffer *out)
{
    const uint64_t bits = test_random_next(random) >> test_random_below(random, 64);
    if (test_random_below(random, 2) == 0) {
        kvg_key_put_int(out, (int64_t)~bits);
        return (int64_t)~bits;
    }
    kvg_key_put_uint(out, bits);
    kvg_bytes encoded = kvg_buffer_bytes(out);
    uint64_t decoded;
    require(kvg_key_read_uint(&encoded, &decoded) && decoded == bits && encoded.size == 0);
    return bits;
}

static void integers_sort_by_value(void **state)
{
    test_random random = test_random_seeded(1);
    for (int round = 0; round < 50000; round++) {
        kvg_buffer a = {0}, b = {0};
        const __int128 left = put_random_integer(&random, &a);
        const __int128 right = put_random_integer(&random, &b);
        assert_ordered(&a, &b, (left > right) - (left < right));
        kvg_buffer_free(&a);
        kvg_buffer_free(&b);
    }
}

static void bytes_sort_both_ways_and_round_trip(void **state)
{
    test_random random = test_random_seeded(2);
    kvg_arena arena = {0};
    for (int round = 0; round < 20000; round++) {
        kvg_buffer plain[2], encoded[2];
        for (int side = 0; side < 2; side++) {
            plain[side] = encoded[side] = kvg_buffer_in(&arena);
            for (uint64_t left = test_random_below(&random, 5); left > 0; left--)
                kvg_buffer_put_byte(&plain[side], (uint8_t)(test_random_below(&random, 3) - 1));
            kvg_key_put_bytes(&encoded[side], kvg_buffer_bytes(&plain[side]));
        }
        kvg_bytes in = kvg_buffer_bytes(&encoded[0]);
        kvg_buffer decoded = kvg_buffer_in(&arena);
        require(kvg_key_read_bytes(&in, &decoded) && in.size == 0);
        assert_bytes_equal(kvg_buffer_bytes(&decoded), kvg_buffer_bytes(&plain[0]));

        const int order =
            sign(kvg_bytes_compare(kvg_buffer_bytes(&plain[0]), kvg_buffer_bytes(&plain[1])));
        assert_ordered(&encoded[0], &encoded[1], order);
        kvg_key_descend(&encoded[0], 0);
        kvg_key_descend(&encoded[1], 0);
        assert_ordered(&encoded[0], &encoded[1], -order);
        kvg_arena_reset(&arena);
    }
    kvg_arena_free(&arena);
}

static void a_prefix_range_carries_past_ff(void **state)
{
    kvg_arena arena = {0};
    kvg_range range;
    assert_ok(kvg_range_of_prefix(KVG_LITERAL("a\xff"), &arena, &range, &err));
    assert_bytes_equal(range.end, KVG_LITERAL("b"));
    assert_ok(kvg_range_of_prefix(KVG_LITERAL("\xff\xff"), &arena, &range, &err));
    assert_true(range.endless);
    kvg_arena_free(&arena);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(integers_sort_by_value),
        cmocka_unit_test(bytes_sort_both_ways_and_round_trip),
        cmocka_unit_test(a_prefix_range_carries_past_ff),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
