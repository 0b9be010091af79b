#include "gateway/backup/value_json.h"

#include "gateway/base/msgpack.h"
#include "tests/support/check.h"
#include "tests/support/random.h"

enum { VALUES = 20000, MOST_DEPTH = 4 };

static void put_some_bytes(test_random *random, kvg_buffer *out, size_t size)
{
    static const char ALPHABET[] = "ab$\"\\\n\xc3\xa9\xed\xa0\x80\xff";
    const size_t letters = test_random_below(random, 2) ? 3 : sizeof ALPHABET;
    while (size-- > 0)
        kvg_buffer_put_byte(out, (uint8_t)ALPHABET[test_random_below(random, letters)]);
}

/* Every form, the longer ones of each type included. */
static void put_any(test_random *random, int depth, kvg_buffer *out)
{
    static const uint8_t FIXED[][2] = {{0xc0, 0}, {0xc2, 0}, {0xc3, 0}, {0x07, 0}, {0xf0, 0},
                                       {0xca, 4}, {0xcb, 8}, {0xcc, 1}, {0xcd, 2}, {0xcf, 8},
                                       {0xd0, 1}, {0xd3, 8}, {0xd4, 2}, {0xd8, 17}};
    const uint8_t count = (uint8_t)test_random_below(random, 4);
    const uint64_t choice = test_random_below(random, depth < MOST_DEPTH ? 9 : 5);
    if (choice < 2) {
        const uint8_t *form = FIXED[test_random_below(random, KVG_COUNT(FIXED))];
        kvg_buffer_put_byte(out, form[0]);
        test_random_fill(random, kvg_buffer_extend(out, form[1]), form[1]);
    } else if (choice < 5) {
        if (choice > 2)
            kvg_buffer_put_byte(out, choice == 3 ? 0xc4 : 0xd9);
        kvg_buffer_put_byte(out, choice == 2 ? 0xa0 + count : count);
        put_some_bytes(random, out, count);
    } else {
        const bool is_map = choice > 6;
        if (choice == 5)
            kvg_buffer_put(out, KVG_LITERAL("\xdc\0"));
        kvg_buffer_put_byte(out, choice == 5 ? count : (is_map ? 0x80 : 0x90) + count);
        for (size_t i = 0; i < count; i++) {
            if (choice == 7) {
                kvg_mp_put_str_head(out, 1);
                put_some_bytes(random, out, 1);
            } else if (is_map) {
                put_any(random, depth + 1, out);
            }
            put_any(random, depth + 1, out);
        }
    }
}

static void any_value_comes_back_byte_for_byte(void **state)
{
    test_random random = test_random_seeded(1);
    kvg_arena arena = {0};
    for (int i = 0; i < VALUES; i++, kvg_arena_reset(&arena)) {
        kvg_buffer value = kvg_buffer_in(&arena), text = value, again = value;
        put_any(&random, 0, &value);
        kvg_value_put_json(&text, kvg_buffer_bytes(&value));
        json_t *json = json_loadb((const char *)text.data, text.size,
                                  JSON_DECODE_ANY | JSON_ALLOW_NUL | JSON_REJECT_DUPLICATES, NULL);
        if (json == NULL)
            fail_msg("not JSON: %.*s", KVG_PRINT(kvg_buffer_bytes(&text)));
        assert_ok(kvg_value_read_json(json, &arena, &again, &err));
        json_decref(json);
        assert_bytes_equal(kvg_buffer_bytes(&again), kvg_buffer_bytes(&value));
    }
    kvg_arena_free(&arena);
}

static void plain_data_is_plain_json(void **state)
{
    kvg_buffer text = {0};
    kvg_value_put_json(&text, KVG_LITERAL("\x93\x01\x81\xa1k\xcb\x3f\xf8\0\0\0\0\0\0\xc4\x02hi"));
    assert_bytes_equal(kvg_buffer_bytes(&text), KVG_LITERAL("[1,{\"k\":1.5},{\"$bin\":\"hi\"}]"));
    kvg_buffer_free(&text);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_value_comes_back_byte_for_byte),
        cmocka_unit_test(plain_data_is_plain_json),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
