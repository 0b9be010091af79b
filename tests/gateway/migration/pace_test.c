#include "gateway/migration/pace.h"

#include "gateway/base/clock.h"
#include "tests/support/check.h"

static const kvg_migrate UNCAPPED = {0};

/* Reads pages of 100-byte records for `seconds`, and returns how many records that was. */
static uint64_t run(kvg_pace *pace, const kvg_migrate *wish, uint64_t *now_us, uint64_t seconds,
                    uint64_t read_us)
{
    uint64_t records = 0;
    for (const uint64_t end_us = *now_us + seconds * KVG_SECOND_US; *now_us < end_us;) {
        kvg_page_request page = {.max_rows = 256, .max_bytes = 1 << 20};
        kvg_pace_limit_page(wish, &page);
        const uint64_t rows = KVG_MIN(page.max_rows, (page.max_bytes + 99) / 100);
        *now_us += read_us;
        kvg_pace_spend(pace, wish, (kvg_table_size){rows, 100 * rows}, read_us, *now_us);
        records += rows;
        *now_us = KVG_MAX(*now_us, pace->next_page_us);
    }
    return records;
}

static void a_cap_is_met_in_either_unit_and_idleness_saves_up_little(void **state)
{
    static const kvg_migrate CAPS[] = {
        {.rate = 3}, {.rate = 50000}, {.rate = 20000000, .rate_is_bytes = true}};
    for (const kvg_migrate *wish = CAPS; wish < CAPS + KVG_COUNT(CAPS); wish++) {
        const uint64_t due = 100 * wish->rate / (wish->rate_is_bytes ? 100 : 1);
        kvg_pace pace = {0};
        uint64_t now_us = 1;
        assert_in_range(run(&pace, wish, &now_us, 100, 50), due - due / 100, due + due / 100);
        now_us += 3600 * KVG_SECOND_US;
        assert_in_range(run(&pace, wish, &now_us, 100, 50), due - due / 100, due + due / 100);
    }
}

static void a_source_that_slows_down_is_rested_until_it_recovers(void **state)
{
    kvg_pace pace = {0};
    uint64_t now_us = 1;
    assert_int_equal(run(&pace, &UNCAPPED, &now_us, 1, 1000), 1000 * 256);
    assert_in_range(run(&pace, &UNCAPPED, &now_us, 2, 20000), 256, 100 * 256 / 3);
    assert_true(pace.backing_off);
    run(&pace, &UNCAPPED, &now_us, 1, 1000);
    assert_false(pace.backing_off);
}

static void a_source_that_stays_slow_becomes_the_norm(void **state)
{
    kvg_pace pace = {0};
    uint64_t now_us = 1;
    run(&pace, &UNCAPPED, &now_us, 1, 1000);
    run(&pace, &UNCAPPED, &now_us, 60, 20000);
    assert_false(pace.backing_off);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_cap_is_met_in_either_unit_and_idleness_saves_up_little),
        cmocka_unit_test(a_source_that_slows_down_is_rested_until_it_recovers),
        cmocka_unit_test(a_source_that_stays_slow_becomes_the_norm),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
