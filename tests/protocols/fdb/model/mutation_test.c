#include "protocols/fdb/model/mutation.h"
#include "tests/support/check.h"

#define B KVG_LITERAL
#define HAS(text) ((kvg_fdb_value){true, KVG_LITERAL(text)})
#define ABSENT ((kvg_fdb_value){0})

static void expect(kvg_fdb_mutation_type type, kvg_fdb_value old, kvg_bytes operand,
                   kvg_fdb_value wanted)
{
    kvg_buffer value = {0};
    kvg_buffer_put(&value, old.bytes);
    kvg_fdb_apply_atomic(type, operand, &old.present, &value);
    assert_int_equal(old.present, wanted.present);
    assert_bytes_equal(kvg_buffer_bytes(&value), wanted.bytes);
    kvg_buffer_free(&value);
}

static void numbers_take_the_width_of_the_operand(void **state)
{
    expect(KVG_FDB_ADD, HAS("\xff\x00"), B("\x01\x00"), HAS("\x00\x01"));
    expect(KVG_FDB_ADD, HAS("\xff\xff\x07"), B("\x01\x00"), HAS("\x00\x00"));
    expect(KVG_FDB_ADD, HAS("\xff"), B("\x01\x00\x00"), HAS("\x00\x01\x00"));
    expect(KVG_FDB_ADD, HAS("\x05"), B(""), HAS(""));
    expect(KVG_FDB_AND, HAS("\x0f"), B("\x3c\xff"), HAS("\x0c\x00"));
    expect(KVG_FDB_OR, HAS("\x0f\x01\x02"), B("\x30\x00"), HAS("\x3f\x01"));
    expect(KVG_FDB_XOR, HAS("\x0f"), B("\xff\x01"), HAS("\xf0\x01"));
    expect(KVG_FDB_MAX, HAS("\xff\x01"), B("\x00\x02"), HAS("\x00\x02"));
    expect(KVG_FDB_MAX, HAS("\x09\x00\x07"), B("\x08\x00"), HAS("\x09\x00"));
    expect(KVG_FDB_MIN, HAS("\xff"), B("\x00\x02"), HAS("\xff\x00"));
}

static void an_absent_value_is_not_an_empty_one(void **state)
{
    expect(KVG_FDB_AND, ABSENT, B("\x07"), HAS("\x07"));
    expect(KVG_FDB_AND, HAS(""), B("\x07"), HAS("\x00"));
    expect(KVG_FDB_MIN, ABSENT, B("\x07"), HAS("\x07"));
    expect(KVG_FDB_MIN, HAS(""), B("\x07"), HAS("\x00"));
    expect(KVG_FDB_BYTE_MIN, ABSENT, B("b"), HAS("b"));
    expect(KVG_FDB_BYTE_MIN, HAS(""), B("b"), HAS(""));
    expect(KVG_FDB_COMPARE_AND_CLEAR, ABSENT, B("a"), ABSENT);
    expect(KVG_FDB_COMPARE_AND_CLEAR, HAS(""), B(""), ABSENT);
    expect(KVG_FDB_COMPARE_AND_CLEAR, HAS(""), B("a"), HAS(""));
}

static void an_append_that_would_not_fit_changes_nothing(void **state)
{
    static const uint8_t zeros[KVG_FDB_MAX_VALUE_BYTES];
    const kvg_fdb_value nearly = {true, kvg_bytes_of(zeros, sizeof zeros - 1)};
    expect(KVG_FDB_APPEND_IF_FITS, nearly, B("\0"),
           (kvg_fdb_value){true, kvg_bytes_of(zeros, sizeof zeros)});
    expect(KVG_FDB_APPEND_IF_FITS, nearly, B("\0\0"), nearly);
}

static int check(kvg_fdb_mutation_type type, kvg_bytes key, kvg_bytes param)
{
    return kvg_fdb_mutation_check(&(kvg_fdb_mutation){type, false, key, param});
}

static void a_stamp_must_fit(void **state)
{
    assert_int_equal(check(KVG_FDB_SET_STAMPED_KEY, B("k0123456789\1\0\0\0"), B("")), 0);
    assert_int_equal(check(KVG_FDB_SET_STAMPED_KEY, B("k0123456789\2\0\0\0"), B("")),
                     KVG_FDB_INVALID_OPERATION);
    assert_int_equal(check(KVG_FDB_SET_STAMPED_VALUE, B("k"), B("0123456789\xff\xff\xff\xff")),
                     KVG_FDB_INVALID_OPERATION);
    assert_int_equal(check(KVG_FDB_SET_STAMPED_VALUE, B("k"), B("\0\0\0\0")),
                     KVG_FDB_INVALID_OPERATION);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(numbers_take_the_width_of_the_operand),
        cmocka_unit_test(an_absent_value_is_not_an_empty_one),
        cmocka_unit_test(an_append_that_would_not_fit_changes_nothing),
        cmocka_unit_test(a_stamp_must_fit),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
