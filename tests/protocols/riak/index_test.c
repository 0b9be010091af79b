#include "protocols/riak/model/index.h"

#include <inttypes.h>

#include "tests/support/check.h"
#include "tests/support/random.h"

#define NAME KVG_LITERAL("n_int")

/* Also checks that the term gives the number back, in its plain form. */
static kvg_bytes term_of(int64_t number, kvg_arena *arena)
{
    kvg_riak_entry entry = {NAME, kvg_text(kvg_arena_printf(arena, NULL, "%+025" PRId64, number))};
    kvg_range range;
    kvg_bytes value;
    assert_ok(kvg_riak_entry_check(&entry, arena, &err));
    assert_ok(kvg_riak_index_range(entry, entry, arena, &range, &err));
    assert_ok(kvg_riak_index_value(NAME, range.begin, arena, &value, &err));
    assert_bytes_equal(value, kvg_text(kvg_arena_printf(arena, NULL, "%" PRId64, number)));
    return range.begin;
}

static int64_t any_number(test_random *random)
{
    const int64_t size = (int64_t)(test_random_next(random) >> (1 + test_random_below(random, 63)));
    return test_random_below(random, 2) == 0 ? size : -size;
}

static void integer_terms_sort_by_value(void **state)
{
    test_random random = test_random_seeded(1);
    kvg_arena arena = {0};
    for (size_t trial = 0; trial < 20000; trial++) {
        const int64_t a = any_number(&random);
        const int64_t b = any_number(&random);
        const int order = kvg_bytes_compare(term_of(a, &arena), term_of(b, &arena));
        assert_int_equal((order > 0) - (order < 0), (a > b) - (a < b));
        kvg_arena_reset(&arena);
    }
    kvg_arena_free(&arena);
}

static void the_stored_form_is_fixed(void **state)
{
    kvg_arena arena = {0};
    assert_bytes_equal(term_of(42, &arena), KVG_LITERAL("n_int\0\0\x80\x02\x34\x32"));
    assert_bytes_equal(term_of(-42, &arena), KVG_LITERAL("n_int\0\0\x7f\xfe\xcb\xcd"));
    kvg_arena_free(&arena);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(integer_terms_sort_by_value),
        cmocka_unit_test(the_stored_form_is_fixed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
