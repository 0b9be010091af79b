/* The readers of gateway/base/setting.h, on values as people type them. */
#include "gateway/base/clock.h"
#include "gateway/base/setting.h"
#include "tests/support/check.h"

#define SCALAR(written)                                                                            \
    (&(kvg_setting){.kind = KVG_SETTING_SCALAR,                                                    \
                    .file = "etc/k.yaml",                                                          \
                    .line = 3,                                                                     \
                    .column = 7,                                                                   \
                    .text = (written)})

typedef struct {
    const char *text;
    uint64_t value;
} example;

static void reads_sizes(void **state)
{
    static const example GOOD[] = {
        {"4096", 4096},
        {"64MB", 64000000},
        {"64 MiB", 64 << 20},
        {"64mb", 64000000},
        {"1.5g", 3 << 29},
        {".5 KiB", 512},
        {"1_000 bytes", 1000},
        {"2TB", 2000000000000},
        {"0", 0},
        {"0.0001k", 1},
        {"18446744073709551615", UINT64_MAX},
    };
    static const char *const BAD[] = {"",           "MB",    "-1",   "1,5g", "1,000",
                                      "64 MB each", "1.2.3", "0x10", "1e9",  "64Mbit"};
    uint64_t bytes;
    for (size_t i = 0; i < KVG_COUNT(GOOD); i++) {
        assert_ok(kvg_setting_size(SCALAR(GOOD[i].text), &bytes, &err));
        assert_int_equal(bytes, GOOD[i].value);
    }
    for (size_t i = 0; i < KVG_COUNT(BAD); i++)
        assert_fails(kvg_setting_size(SCALAR(BAD[i]), &bytes, &err), KVG_INVALID, "not a size");
    assert_fails(kvg_setting_size(SCALAR("16777216 TiB"), &bytes, &err), KVG_INVALID,
                 "etc/k.yaml:3:7: \"16777216 TiB\" is too large");
    assert_fails(kvg_setting_size(SCALAR("340282366920938463463374607431768211457"), &bytes, &err),
                 KVG_INVALID, "too large");
}

static void reads_durations(void **state)
{
    static const example GOOD[] = {
        {"250ms", 250000},
        {"5m", 300 * KVG_SECOND_US},
        {"5 Min", 300 * KVG_SECOND_US},
        {"30 days", 30 * 86400 * KVG_SECOND_US},
        {"30D", 30 * 86400 * KVG_SECOND_US},
        {"1h30m", 5400 * KVG_SECOND_US},
        {"1 hour 30 minutes", 5400 * KVG_SECOND_US},
        {"1.5h", 5400 * KVG_SECOND_US},
        {"0", 0},
        {"0.1us", 1},
    };
    static const char *const BAD[] = {"", "30", "1h30", "-5m", "1 month", "soon", "1:30"};
    uint64_t us;
    for (size_t i = 0; i < KVG_COUNT(GOOD); i++) {
        assert_ok(kvg_setting_duration(SCALAR(GOOD[i].text), &us, &err));
        assert_int_equal(us, GOOD[i].value);
    }
    for (size_t i = 0; i < KVG_COUNT(BAD); i++)
        assert_fails(kvg_setting_duration(SCALAR(BAD[i]), &us, &err), KVG_INVALID, "with a unit");
    assert_fails(kvg_setting_duration(SCALAR("6M"), &us, &err), KVG_INVALID, "minutes or months");
    assert_fails(kvg_setting_duration(SCALAR("1MS 6M"), &us, &err), KVG_INVALID, "or months");
    assert_fails(kvg_setting_duration(SCALAR("999999y"), &us, &err), KVG_INVALID, "too large");
}

static void reads_whole_numbers_within_their_bounds(void **state)
{
    static const char *const BAD[] = {"0", "9", "2.5", "-1", "two", "", "18446744073709551618"};
    uint64_t number = 5;
    assert_ok(kvg_setting_uint(NULL, 1, 8, &number, &err));
    assert_int_equal(number, 5);
    assert_ok(kvg_setting_uint(SCALAR("08"), 1, 8, &number, &err));
    assert_int_equal(number, 8);
    for (size_t i = 0; i < KVG_COUNT(BAD); i++)
        assert_fails(kvg_setting_uint(SCALAR(BAD[i]), 1, 8, &number, &err), KVG_INVALID,
                     "from 1 to 8");
}

static void reads_words_in_any_case_but_prefers_the_exact_one(void **state)
{
    static const char *const WORDS[] = {"fsync", "write", "Write", NULL};
    unsigned position;
    assert_ok(kvg_setting_keyword(SCALAR("FSync"), WORDS, &position, &err));
    assert_int_equal(position, 0);
    assert_ok(kvg_setting_keyword(SCALAR("Write"), WORDS, &position, &err));
    assert_int_equal(position, 2);
    assert_fails(kvg_setting_keyword(SCALAR("fysnc"), WORDS, &position, &err), KVG_INVALID,
                 "\"fysnc\"; did you mean \"fsync\"?");
    assert_fails(kvg_setting_keyword(SCALAR("always"), WORDS, &position, &err), KVG_INVALID,
                 "\"always\" (valid: fsync, write, Write)");

    bool flag = false;
    assert_ok(kvg_setting_bool(SCALAR("YES"), &flag, &err));
    assert_true(flag);
    assert_ok(kvg_setting_bool(SCALAR("Off"), &flag, &err));
    assert_false(flag);
}

static void starts_a_relative_path_at_the_file(void **state)
{
    kvg_path path;
    assert_ok(kvg_setting_path(SCALAR("data"), &path, &err));
    assert_string_equal(path.text, "etc/data");
    assert_ok(kvg_setting_path(SCALAR("/var/data"), &path, &err));
    assert_string_equal(path.text, "/var/data");
    setenv("HOME", "/home/me", 1);
    assert_ok(kvg_setting_path(SCALAR("~/data"), &path, &err));
    assert_string_equal(path.text, "/home/me/data");

    char longest[sizeof path.text] = "";
    memset(longest, 'x', sizeof longest - 1);
    assert_fails(kvg_setting_path(SCALAR(longest), &path, &err), KVG_INVALID, "longer than 4095");
    assert_fails(kvg_setting_path(SCALAR(""), &path, &err), KVG_INVALID, "empty");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(reads_sizes),
        cmocka_unit_test(reads_durations),
        cmocka_unit_test(reads_whole_numbers_within_their_bounds),
        cmocka_unit_test(reads_words_in_any_case_but_prefers_the_exact_one),
        cmocka_unit_test(starts_a_relative_path_at_the_file),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
