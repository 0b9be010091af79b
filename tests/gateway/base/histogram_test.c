#include "gateway/base/histogram.h"

#include <math.h>

#include "tests/support/check.h"

static void a_lone_duration_is_found_to_within_a_quarter(void **state)
{
    for (uint64_t duration_us = 0; duration_us < 100000000; duration_us += 1 + duration_us / 7) {
        kvg_histogram histogram = {0};
        kvg_spread spread = {0};
        kvg_histogram_add(&histogram, duration_us, 3);
        kvg_spread_read(&spread, &histogram);
        const double found_us = kvg_spread_quantile_us(&spread, 0.5);
        assert_true(fabs(found_us - (double)duration_us) <= fmax(1, (double)duration_us / 4));
        assert_true(spread.count == 3 && spread.sum_us == 3 * (double)duration_us);
    }
    assert_int_equal(kvg_histogram_bucket(UINT64_MAX), KVG_HISTOGRAM_BUCKETS - 1);
}

static void the_tail_is_told_from_the_median(void **state)
{
    kvg_histogram histogram = {0};
    kvg_spread spread = {0};
    assert_true(isnan(kvg_spread_quantile_us(&spread, 0.5)));
    kvg_histogram_add(&histogram, 5, 995);
    kvg_histogram_add(&histogram, 4096, 5);
    kvg_spread_read(&spread, &histogram);
    assert_in_range(kvg_spread_quantile_us(&spread, 0.99), 5, 6);
    assert_in_range(kvg_spread_quantile_us(&spread, 0.999), 4096, 5120);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_lone_duration_is_found_to_within_a_quarter),
        cmocka_unit_test(the_tail_is_told_from_the_median),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
