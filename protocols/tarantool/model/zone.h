/* zone.h: time zones, by the numbers that Tarantool and its drivers give them. */
#pragma once

#include "gateway/base/bytes.h"

/* Empty for an unknown number. */
kvg_bytes kvg_tnt_zone_name(int zone);
/* 0 for an unknown name, and -1 for an abbreviation that several zones share. */
int kvg_tnt_zone_named(kvg_bytes name);

/* The zone's offset at a time that is in UTC, or else on its own clocks. Leaves both outputs alone
 * for an unknown zone. */
void kvg_tnt_zone_offset(int zone, int64_t seconds, bool is_local, int16_t *offset_minutes,
                         bool *is_summer);
