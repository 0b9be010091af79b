/* pace.h: how fast a pass may go: within the route's `rate`, and slower while the source is slow.
 * Times are on the monotonic clock. */
#pragma once

#include "gateway/routing/plan.h"

/* Zeroed has read nothing yet. */
typedef struct {
    uint64_t next_page_us; /* No page may be read before this. */
    double recent_read_us; /* What a page has taken the source, over the last few pages, */
    double usual_read_us;  /* and over the last few hundred. */
    bool backing_off;
} kvg_pace;

/* Cuts a page down to a few milliseconds of the rate, so that a capped pass flows and has no
 * bursts. */
void kvg_pace_limit_page(const kvg_migrate *wish, kvg_page_request *request);

/* A page has been read, in `read_us`, and what it moved counts against the rate. */
void kvg_pace_spend(kvg_pace *pace, const kvg_migrate *wish, kvg_table_size moved, uint64_t read_us,
                    uint64_t now_us);
