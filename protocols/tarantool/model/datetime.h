/* datetime.h: the extensions datetime and interval.
 *
 *   datetime  seconds: i64 [nanoseconds: i32 | offset: i16 | zone: i16], little-endian
 *   interval  count: u8 | count * (field: uint | value: int), without the fields that are 0 */
#pragma once

#include "gateway/base/msgpack.h"

typedef struct {
    int64_t seconds; /* Since 1970, in UTC. */
    int32_t nanoseconds;
    int16_t offset_minutes;
    int16_t zone; /* zone.h; 0 for none. */
} kvg_tnt_datetime;

enum {
    KVG_TNT_YEARS,
    KVG_TNT_MONTHS,
    KVG_TNT_WEEKS,
    KVG_TNT_DAYS,
    KVG_TNT_HOURS,
    KVG_TNT_MINUTES,
    KVG_TNT_SECONDS,
    KVG_TNT_NANOSECONDS,
    KVG_TNT_ADJUST,
    KVG_TNT_INTERVAL_FIELDS
};

/* What becomes of a day that the new month lacks: it spills over, or is cut to the last. The third
 * also keeps a last day the last. */
enum { KVG_TNT_ADJUST_EXCESS, KVG_TNT_ADJUST_NONE, KVG_TNT_ADJUST_LAST };

typedef struct {
    int64_t fields[KVG_TNT_INTERVAL_FIELDS];
} kvg_tnt_interval;

/* False for another kind of value, or one that is malformed or out of range. */
bool kvg_tnt_datetime_of(const kvg_mp_item *item, kvg_tnt_datetime *out);
bool kvg_tnt_interval_of(const kvg_mp_item *item, kvg_tnt_interval *out);

void kvg_tnt_datetime_put(kvg_buffer *out, const kvg_tnt_datetime *datetime);
void kvg_tnt_interval_put(kvg_buffer *out, const kvg_tnt_interval *interval);
void kvg_tnt_datetime_print(kvg_buffer *out, const kvg_tnt_datetime *datetime);
void kvg_tnt_interval_print(kvg_buffer *out, const kvg_tnt_interval *interval);

/* `sign` is 1 or -1. False if the result is out of range. */
bool kvg_tnt_datetime_add(kvg_tnt_datetime *datetime, int sign, const kvg_tnt_interval *interval);
bool kvg_tnt_interval_add(kvg_tnt_interval *sum, int sign, const kvg_tnt_interval *interval);
/* Field by field, so that adding it to `from` gives `to`. */
kvg_tnt_interval kvg_tnt_datetime_difference(const kvg_tnt_datetime *to,
                                             const kvg_tnt_datetime *from);
