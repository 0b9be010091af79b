#include "gateway/migration/pace.h"

#include "gateway/base/clock.h"

enum {
    PAGES_A_SECOND = 1000,
    MOST_SAVED_UP_US = 100 * 1000, /* Makes up for a late wake, but not for a long wait. */
    RECENT_PAGES = 4,
    USUAL_PAGES = 256,
    SLOW_RATIO = 3,
    NOISE_US = 2000, /* A thread that loses its core looks like this much slowness. */
    RESTS_A_READ = 4,
    LONGEST_REST_US = 1000 * 1000,
};

void kvg_pace_limit_page(const kvg_migrate *wish, kvg_page_request *request)
{
    size_t *limit = wish->rate_is_bytes ? &request->max_bytes : &request->max_rows;
    if (wish->rate != 0)
        *limit = KVG_MIN(*limit, wish->rate / PAGES_A_SECOND + 1);
}

/* The usual time falls quickly and rises slowly, so a source that stays slow becomes the norm. */
static uint64_t rest_for_the_source(kvg_pace *pace, double read_us)
{
    if (pace->usual_read_us == 0)
        pace->usual_read_us = pace->recent_read_us = read_us;
    pace->recent_read_us += (read_us - pace->recent_read_us) / RECENT_PAGES;
    pace->usual_read_us += (read_us - pace->usual_read_us) /
                           (read_us < pace->usual_read_us ? RECENT_PAGES : USUAL_PAGES);
    pace->backing_off = pace->recent_read_us > SLOW_RATIO * pace->usual_read_us + NOISE_US;
    const uint64_t rest_us = (uint64_t)(RESTS_A_READ * pace->recent_read_us);
    return pace->backing_off ? KVG_MIN(rest_us, (uint64_t)LONGEST_REST_US) : 0;
}

void kvg_pace_spend(kvg_pace *pace, const kvg_migrate *wish, kvg_table_size moved, uint64_t read_us,
                    uint64_t now_us)
{
    const uint64_t units = wish->rate_is_bytes ? moved.bytes : moved.records;
    if (pace->next_page_us == 0)
        pace->next_page_us = now_us;
    if (pace->next_page_us + MOST_SAVED_UP_US < now_us)
        pace->next_page_us = now_us - MOST_SAVED_UP_US;
    if (wish->rate != 0)
        pace->next_page_us += units * KVG_SECOND_US / wish->rate;
    const uint64_t rest_us = rest_for_the_source(pace, (double)read_us);
    if (rest_us != 0)
        pace->next_page_us = KVG_MAX(pace->next_page_us, now_us + rest_us);
}
