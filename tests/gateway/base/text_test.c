#include "gateway/base/text.h"

#include "tests/support/check.h"
#include "tests/support/random.h"

static void base64_round_trips_with_or_without_padding(void **state)
{
    test_random random = test_random_seeded(1);
    kvg_arena arena = {0};
    uint8_t bytes[40];
    for (size_t size = 0; size < sizeof bytes; size++) {
        test_random_fill(&random, bytes, size);
        kvg_buffer out = kvg_buffer_in(&arena);
        kvg_text_put_base64(&out, kvg_bytes_of(bytes, size));
        kvg_bytes padded = kvg_buffer_bytes(&out);
        kvg_bytes back;
        assert_ok(kvg_text_read_base64(padded, &arena, &back, &err));
        assert_bytes_equal(back, kvg_bytes_of(bytes, size));
        assert_ok(kvg_text_read_base64(kvg_text_cut(&padded, '='), &arena, &back, &err));
        assert_bytes_equal(back, kvg_bytes_of(bytes, size));
    }
    static const char *const bad[] = {"A", "AA=A", "AAA ", "A===", "AA\xff"};
    for (size_t i = 0; i < KVG_COUNT(bad); i++)
        assert_fails(kvg_text_read_base64(kvg_text(bad[i]), &arena, &(kvg_bytes){0}, &err),
                     KVG_INVALID, "base64");
    kvg_arena_free(&arena);
}

static void a_json_string_keeps_utf8_and_escapes_the_rest(void **state)
{
    kvg_buffer out = {0};
    kvg_text_put_json_string(&out, KVG_LITERAL("\"\\\0\n\xc3\xa9\xed\xa0\x80z\xc3"));
    assert_bytes_equal(
        kvg_buffer_bytes(&out),
        KVG_LITERAL("\"\\\"\\\\\\u0000\\u000a\xc3\xa9\\udced\\udca0\\udc80z\\udcc3\""));
    kvg_buffer_free(&out);
}

static void numbers_saturate_and_take_digits_alone(void **state)
{
    uint64_t number;
    assert_true(kvg_text_read_number(KVG_LITERAL("18446744073709551614"), &number));
    assert_int_equal(number, UINT64_MAX - 1);
    assert_true(kvg_text_read_number(KVG_LITERAL("184467440737095516160"), &number));
    assert_int_equal(number, UINT64_MAX);
    assert_false(kvg_text_read_number(KVG_LITERAL(""), &number));
    assert_false(kvg_text_read_number(KVG_LITERAL("-1"), &number));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(base64_round_trips_with_or_without_padding),
        cmocka_unit_test(a_json_string_keeps_utf8_and_escapes_the_rest),
        cmocka_unit_test(numbers_saturate_and_take_digits_alone),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
