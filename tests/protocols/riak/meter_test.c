#include "protocols/riak/meter.h"

#include "gateway/base/clock.h"
#include "tests/support/check.h"

static void a_reading_covers_every_worker_for_a_minute(void **state)
{
    static kvg_riak_meters workers[2];
    const uint64_t start_us = 1000 * KVG_SECOND_US;
    for (uint64_t size = 1; size <= 1000; size++)
        kvg_riak_meter_record(&workers[size % 2], KVG_RIAK_GET_US, size, start_us);
    kvg_riak_reading reading = kvg_riak_meter_read(workers, 2, KVG_RIAK_GET_US, start_us);
    assert_int_equal(reading.recent, 1000);
    assert_in_range(reading.mean, 400, 500);
    assert_in_range(reading.median, 400, 500);
    assert_in_range(reading.p95, 760, 950);
    assert_in_range(reading.most, 800, 1000);

    const uint64_t later_us = start_us + 60 * KVG_SECOND_US;
    kvg_riak_meter_record(&workers[0], KVG_RIAK_GET_US, 7, later_us);
    reading = kvg_riak_meter_read(workers, 2, KVG_RIAK_GET_US, later_us);
    assert_int_equal(reading.total, 1001);
    assert_int_equal(reading.recent, 1);
    assert_int_equal(reading.most, 7);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_reading_covers_every_worker_for_a_minute)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
