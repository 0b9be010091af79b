#include "protocols/tarantool/model/update.h"
#include "tests/support/check.h"
#include "tests/support/random.h"

enum { MOST_FIELDS = 200, NIL = -1 };

static kvg_arena arena;

/* The obvious way to do it: an array, shifted by each operation. */
typedef struct {
    int64_t fields[MOST_FIELDS];
    int64_t count;
} plain_tuple;

static void apply_plainly(plain_tuple *t, char symbol, int64_t field, int64_t operand)
{
    if (field < 0)
        field += t->count + (symbol == '!');
    if (field < 0)
        return;
    if (symbol == '!' || (symbol == '=' && field >= t->count)) {
        while (t->count < field)
            t->fields[t->count++] = NIL;
        for (int64_t i = t->count++; i > field; i--)
            t->fields[i] = t->fields[i - 1];
        t->fields[field] = operand;
    } else if (field >= t->count) {
        return;
    } else if (symbol == '#') {
        operand = KVG_MIN(operand, t->count - field);
        t->count -= operand;
        for (int64_t i = field; i < t->count; i++)
            t->fields[i] = t->fields[i + operand];
    } else if (symbol == '=') {
        t->fields[field] = operand;
    } else if (t->fields[field] != NIL) {
        t->fields[field] += operand;
    }
}

static kvg_bytes encode(const plain_tuple *t)
{
    kvg_buffer out = kvg_buffer_in(&arena);
    kvg_mp_put_array(&out, (size_t)t->count);
    for (int64_t i = 0; i < t->count; i++) {
        if (t->fields[i] == NIL)
            kvg_mp_put_nil(&out);
        else
            kvg_mp_put_int(&out, t->fields[i]);
    }
    return kvg_buffer_bytes(&out);
}

static void pieces_agree_with_a_plain_array(void **state)
{
    test_random random = test_random_seeded(3);
    for (int round = 0; round < 20000; round++) {
        plain_tuple t = {.count = (int64_t)test_random_below(&random, 20)};
        for (int64_t i = 0; i < t.count; i++)
            t.fields[i] = i * 100;
        const kvg_bytes before = encode(&t);

        const size_t count = test_random_below(&random, 12);
        kvg_buffer operations = kvg_buffer_in(&arena);
        kvg_mp_put_array(&operations, count);
        for (size_t i = 0; i < count; i++) {
            const char *symbol = &"=!#+"[test_random_below(&random, 4)];
            const int64_t field = (int64_t)test_random_below(&random, 40) - 15;
            const int64_t operand = 1 + (int64_t)test_random_below(&random, 4);
            kvg_mp_put_array(&operations, 3);
            kvg_mp_put_str(&operations, kvg_bytes_of(symbol, 1));
            kvg_mp_put_int(&operations, field);
            kvg_mp_put_int(&operations, operand);
            apply_plainly(&t, *symbol, field, operand);
        }
        const kvg_tnt_update update = {
            .operations = kvg_buffer_bytes(&operations), .max_tuple_bytes = 4096, .lenient = true};
        kvg_bytes after;
        assert_ok(kvg_tnt_apply(&update, before, &arena, &after, &err));
        assert_bytes_equal(after, encode(&t));
        kvg_arena_reset(&arena);
    }
}

static void splices_have_a_limit(void **state)
{
    enum { TEXT_BYTES = 1000 * 1000, SPLICES = 300 };
    kvg_buffer tuple = kvg_buffer_in(&arena), operations = kvg_buffer_in(&arena);
    kvg_mp_put_array(&tuple, 1);
    kvg_mp_put_str(&tuple, kvg_bytes_of(kvg_arena_array(&arena, TEXT_BYTES, 1, NULL), TEXT_BYTES));
    kvg_mp_put_array(&operations, SPLICES);
    for (int i = 0; i < SPLICES; i++)
        kvg_buffer_put(&operations, KVG_LITERAL("\x95\xa1:\x00\x00\x01\xa1x"));
    const kvg_tnt_update update = {.operations = kvg_buffer_bytes(&operations),
                                   .max_tuple_bytes = 2 * TEXT_BYTES};
    kvg_bytes after;
    assert_fails(kvg_tnt_apply(&update, kvg_buffer_bytes(&tuple), &arena, &after, &err),
                 KVG_TOO_LARGE, "splices");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(pieces_agree_with_a_plain_array),
        cmocka_unit_test(splices_have_a_limit),
    };
    const int failed = cmocka_run_group_tests(tests, NULL, NULL);
    kvg_arena_free(&arena);
    return failed;
}
