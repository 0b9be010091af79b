#include "protocols/fdb/model/tuple_text.h"

#include <stdlib.h>

#include "tests/support/check.h"

static kvg_bytes shown(kvg_bytes key, kvg_arena *arena)
{
    kvg_buffer text = kvg_buffer_in(arena);
    kvg_fdb_key_put(key, arena, &text);
    return kvg_buffer_bytes(&text);
}

/* The bytes are what the Python binding packs. */
static void shows_and_reads_each_type(void **state)
{
    const struct {
        kvg_bytes key;
        const char *text;
    } cases[] = {
        {KVG_LITERAL("\x02k\x00\xff\"\\\x00\x01\xfe\x00"), "(\"k\\x00\\x22\\\\\", b\"\\xfe\")"},
        {KVG_LITERAL("\x14\x15\xff\x12\xfe\xff"), "(0, 255, -256)"},
        {KVG_LITERAL("\x1c\xff\xff\xff\xff\xff\xff\xff\xff"), "(18446744073709551615)"},
        {KVG_LITERAL("\x21\x40\x07\xff\xff\xff\xff\xff\xff\x20\xc0\x00\x00\x00"), "(-1.5, 2.0f)"},
        {KVG_LITERAL("\x21\xff\xf0\x00\x00\x00\x00\x00\x00"), "(inf)"},
        {KVG_LITERAL("\x05\x00\xff\x27\x05\x00\x00\x00"), "((null, true, ()), null)"},
        {KVG_LITERAL("\x33\0\0\0\0\0\0\0\1\0\0\0\2"), "(stamp\"000000000000000100000002\")"},
        {KVG_LITERAL("&"), "&"},
        {KVG_LITERAL("(a)"), "\\x28a)"},
        {KVG_LITERAL("\x02unended"), "\\x02unended"},
        {KVG_LITERAL("\x15\x00"), "\\x15\\x00"},
    };
    kvg_arena arena = {0};
    for (size_t i = 0; i < KVG_COUNT(cases); i++) {
        kvg_bytes key;
        assert_bytes_equal(shown(cases[i].key, &arena), kvg_text(cases[i].text));
        assert_ok(kvg_fdb_key_read(kvg_text(cases[i].text), &arena, &key, &err));
        assert_bytes_equal(key, cases[i].key);
    }
    kvg_arena_free(&arena);
}

static void refuses_what_is_no_tuple(void **state)
{
    const char *const texts[] = {
        "(",   "(1",    "(1 2)",  "(1))",         "(\"a)",
        "(,)", "(1.x)", "(name)", "(uuid\"00\")", "(18446744073709551616)"};
    kvg_arena arena = {0};
    kvg_bytes key;
    kvg_error why;
    for (size_t i = 0; i < KVG_COUNT(texts); i++) {
        assert_false(kvg_fdb_key_read(kvg_text(texts[i]), &arena, &key, &why));
        assert_int_equal(why.code, KVG_INVALID);
    }
    kvg_arena_free(&arena);
}

static void every_key_comes_back(void **state)
{
    static const uint8_t likely[] = {0,    0,    0,    1,    2,    5,   0x0b, 0x13, 0x14, 0x15,
                                     0x1d, 0x20, 0x21, 0x26, 0x30, '"', '(',  '\\', 0xff};
    unsigned short seed[3] = {1, 2, 3};
    kvg_arena arena = {0};
    for (int round = 0; round < 50000; round++, kvg_arena_reset(&arena)) {
        uint8_t bytes[12];
        const kvg_bytes key = {bytes, (size_t)nrand48(seed) % sizeof bytes};
        for (size_t i = 0; i < key.size; i++)
            bytes[i] = likely[(size_t)nrand48(seed) % sizeof likely];
        kvg_bytes again;
        assert_ok(kvg_fdb_key_read(shown(key, &arena), &arena, &again, &err));
        assert_bytes_equal(again, key);
    }
    kvg_arena_free(&arena);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(shows_and_reads_each_type),
        cmocka_unit_test(refuses_what_is_no_tuple),
        cmocka_unit_test(every_key_comes_back),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
