#include "gateway/engine/throttle.h"

#include "tests/support/check.h"

enum { START_US = 1000 * 1000 * 1000, MOST_AT_ONCE = 15 };

static kvg_throttle throttle;
static uint64_t wait_us;

static bool passes(const char *host, kvg_bytes user, bool failed, uint64_t now_us)
{
    return kvg_throttle_pass(&throttle, kvg_text(host), user, failed, now_us, &wait_us);
}

static size_t count_verdicts(const char *host, size_t guesses, uint64_t now_us)
{
    size_t verdicts = 0;
    for (size_t i = 0; i < guesses; i++)
        verdicts += passes(host, KVG_LITERAL("ann"), true, now_us);
    return verdicts;
}

static void guesses_side_by_side_gain_nothing(void **state)
{
    assert_int_equal(count_verdicts("a", 1000, START_US), MOST_AT_ONCE);
    assert_false(passes("a", KVG_LITERAL("ann"), false, START_US));
    assert_int_equal(count_verdicts("a", 1000, START_US + 2 * KVG_THROTTLE_FAILURE_US), 2);

    assert_true(passes("b", KVG_LITERAL("ann"), false, START_US) && wait_us == 0);
    assert_true(passes("a", KVG_LITERAL("bob"), false, START_US) && wait_us == 0);
    assert_true(passes("a", KVG_LITERAL("ann"), false, 2ULL * START_US) && wait_us == 0);
}

static void failures_under_other_names_neither_wipe_a_debt_nor_make_one(void **state)
{
    count_verdicts("c", MOST_AT_ONCE, 3ULL * START_US);
    for (uint64_t name = 0; name < 100000; name++)
        assert_true(passes("c", kvg_bytes_of(&name, sizeof name), true, 3ULL * START_US));
    assert_int_equal(count_verdicts("c", 1, 3ULL * START_US), 0);
    assert_true(passes("c", KVG_LITERAL("bob"), false, 3ULL * START_US) && wait_us == 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(guesses_side_by_side_gain_nothing),
        cmocka_unit_test(failures_under_other_names_neither_wipe_a_debt_nor_make_one),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
