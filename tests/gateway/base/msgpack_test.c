#include "gateway/base/msgpack.h"

#include "tests/support/check.h"
#include "tests/support/random.h"

#define assert_encodes(call, expected)                                                             \
    do {                                                                                           \
        kvg_buffer out = {0};                                                                      \
        call;                                                                                      \
        assert_bytes_equal(kvg_buffer_bytes(&out), KVG_LITERAL(expected));                         \
        kvg_buffer_free(&out);                                                                     \
    } while (0)

static void writers_use_the_shortest_form(void **state)
{
    assert_encodes(kvg_mp_put_uint(&out, 128), "\xcc\x80");
    assert_encodes(kvg_mp_put_uint(&out, 65536), "\xce\x00\x01\x00\x00");
    assert_encodes(kvg_mp_put_int(&out, -32), "\xe0");
    assert_encodes(kvg_mp_put_int(&out, -129), "\xd1\xff\x7f");
    assert_encodes(kvg_mp_put_double(&out, 1.0), "\xcb\x3f\xf0\0\0\0\0\0\0");
    assert_encodes(kvg_mp_put_str_head(&out, 32), "\xd9\x20");
    assert_encodes(kvg_mp_put_map(&out, 16), "\xde\x00\x10");
    assert_encodes(kvg_mp_put_ext(&out, 4, KVG_LITERAL("wxyz")), "\xd6\x04wxyz");
    assert_encodes(kvg_mp_put_ext(&out, 4, KVG_LITERAL("xyz")), "\xc7\x03\x04xyz");
}

static void values_round_trip_and_no_part_of_one_reads(void **state)
{
    test_random random = test_random_seeded(4);
    for (int round = 0; round < 3000; round++) {
        const int64_t number = (int64_t)test_random_next(&random) >> test_random_below(&random, 64);
        uint8_t noise[300] = {1};
        const kvg_bytes bytes =
            kvg_bytes_of(noise, test_random_below(&random, round % 2 ? 20 : 300));
        kvg_buffer out = {0};
        kvg_mp_put_array(&out, 2);
        kvg_mp_put_int(&out, number);
        kvg_mp_put_map(&out, 1);
        kvg_mp_put_str(&out, bytes);
        kvg_mp_put_ext(&out, -3, bytes);
        assert_ok(kvg_mp_check(kvg_buffer_bytes(&out), &err));

        kvg_bytes in = kvg_buffer_bytes(&out), text;
        uint32_t count;
        int64_t decoded;
        kvg_mp_item ext = {0};
        require(kvg_mp_read_array(&in, &count) && kvg_mp_read_int(&in, &decoded) &&
                kvg_mp_read_map(&in, &count) && kvg_mp_read_str(&in, &text) &&
                kvg_mp_next(&in, &ext));
        require(decoded == number && ext.ext_type == -3 && in.size == 0);
        require(kvg_bytes_equal(text, bytes) && kvg_bytes_equal(ext.bytes, bytes));

        in = kvg_bytes_of(out.data, test_random_below(&random, out.size));
        assert_false(kvg_mp_skip(&in, 1));
        assert_fails(kvg_mp_check(in, &err), KVG_INVALID, "malformed");
        kvg_buffer_free(&out);
    }
}

static void lying_lengths_and_deep_nesting_are_refused(void **state)
{
    assert_fails(kvg_mp_check(KVG_LITERAL("\xdd\xff\xff\xff\xff\x01"), &err), KVG_INVALID, "");
    assert_fails(kvg_mp_check(KVG_LITERAL("\xc1"), &err), KVG_INVALID, "");
    assert_fails(kvg_mp_check(KVG_LITERAL("\x01\x02"), &err), KVG_INVALID, "follow");
    uint8_t nested[KVG_MP_MAX_DEPTH + 2];
    memset(nested, 0x91, sizeof nested);
    nested[sizeof nested - 1] = 0;
    assert_ok(kvg_mp_check(kvg_bytes_of(nested + 1, sizeof nested - 1), &err));
    assert_fails(kvg_mp_check(kvg_bytes_of(nested, sizeof nested), &err), KVG_TOO_LARGE, "nested");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(writers_use_the_shortest_form),
        cmocka_unit_test(values_round_trip_and_no_part_of_one_reads),
        cmocka_unit_test(lying_lengths_and_deep_nesting_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
