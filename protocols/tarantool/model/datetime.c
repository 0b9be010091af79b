#include "protocols/tarantool/model/datetime.h"

#include <inttypes.h>
#include <stdlib.h>
#include <time.h>

#include "protocols/tarantool/model/field.h"
#include "protocols/tarantool/model/zone.h"

enum { DAY_S = 86400, BILLION = 1000000000, MOST_YEARS = 11759221, MOST_OFFSET_MINUTES = 24 * 60 };

/* Tarantool counts days in 32 bits, from the year 1. */
#define LEAST_SECONDS (((int64_t)INT32_MIN - 719163) * DAY_S)
#define MOST_SECONDS (((int64_t)INT32_MAX - 719163 + 1) * DAY_S - 1)
#define MOST_DAYS (MOST_YEARS * INT64_C(1461) / 4)

static const struct {
    const char *name;
    int64_t most, seconds;
} FIELDS[KVG_TNT_INTERVAL_FIELDS] = {
    {"years", MOST_YEARS, 0},
    {"months", MOST_YEARS *INT64_C(12), 0},
    {"weeks", MOST_DAYS / 7, INT64_C(7) * DAY_S},
    {"days", MOST_DAYS, DAY_S},
    {"hours", MOST_DAYS * 24, 3600},
    {"minutes", MOST_DAYS * 24 * 60, 60},
    {"seconds", MOST_DAYS *DAY_S, 1},
    {"nanoseconds", INT32_MAX, 0},
    {"", KVG_TNT_ADJUST_LAST, 0},
};

static bool is_in_range(const kvg_tnt_datetime *datetime)
{
    return datetime->seconds >= LEAST_SECONDS && datetime->seconds <= MOST_SECONDS &&
           datetime->nanoseconds >= 0 && datetime->nanoseconds < BILLION &&
           abs(datetime->offset_minutes) <= MOST_OFFSET_MINUTES;
}

static bool fits(size_t field, int64_t value)
{
    return value <= FIELDS[field].most &&
           value >= (field == KVG_TNT_ADJUST ? 0 : -FIELDS[field].most);
}

bool kvg_tnt_datetime_of(const kvg_mp_item *item, kvg_tnt_datetime *out)
{
    if (item->type != KVG_MP_EXT || item->ext_type != KVG_TNT_EXT_DATETIME ||
        (item->bytes.size != 8 && item->bytes.size != 16))
        return false;
    uint8_t bytes[16] = {0};
    kvg_bytes_copy(bytes, item->bytes);
    *out =
        (kvg_tnt_datetime){(int64_t)kvg_load_le64(bytes), (int32_t)kvg_load_le32(bytes + 8),
                           (int16_t)kvg_load_le16(bytes + 12), (int16_t)kvg_load_le16(bytes + 14)};
    return is_in_range(out);
}

bool kvg_tnt_interval_of(const kvg_mp_item *item, kvg_tnt_interval *out)
{
    if (item->type != KVG_MP_EXT || item->ext_type != KVG_TNT_EXT_INTERVAL)
        return false;
    *out = (kvg_tnt_interval){0};
    kvg_bytes in = item->bytes;
    uint64_t count, field;
    if (!kvg_mp_read_uint(&in, &count))
        return false;
    for (; count > 0; count--)
        if (!kvg_mp_read_uint(&in, &field) || field >= KVG_TNT_INTERVAL_FIELDS ||
            !kvg_mp_read_int(&in, &out->fields[field]) || !fits(field, out->fields[field]))
            return false;
    return in.size == 0;
}

void kvg_tnt_datetime_put(kvg_buffer *out, const kvg_tnt_datetime *datetime)
{
    uint8_t bytes[16];
    kvg_store_le64(bytes, (uint64_t)datetime->seconds);
    kvg_store_le32(bytes + 8, (uint32_t)datetime->nanoseconds);
    kvg_store_le16(bytes + 12, (uint16_t)datetime->offset_minutes);
    kvg_store_le16(bytes + 14, (uint16_t)datetime->zone);
    kvg_mp_put_ext(out, KVG_TNT_EXT_DATETIME,
                   kvg_bytes_of(bytes, kvg_load_le64(bytes + 8) == 0 ? 8 : 16));
}

void kvg_tnt_interval_put(kvg_buffer *out, const kvg_tnt_interval *interval)
{
    uint8_t room[16 * KVG_TNT_INTERVAL_FIELDS] = {0};
    kvg_buffer payload = {.data = room, .size = 1, .capacity = sizeof room};
    for (size_t i = 0; i < KVG_TNT_INTERVAL_FIELDS; i++) {
        if (interval->fields[i] != 0) {
            room[0]++;
            kvg_mp_put_uint(&payload, i);
            kvg_mp_put_int(&payload, interval->fields[i]);
        }
    }
    kvg_mp_put_ext(out, KVG_TNT_EXT_INTERVAL, kvg_buffer_bytes(&payload));
}

static struct tm wall_clock(const kvg_tnt_datetime *datetime)
{
    struct tm wall;
    gmtime_r(&(time_t){datetime->seconds + INT64_C(60) * datetime->offset_minutes}, &wall);
    return wall;
}

void kvg_tnt_datetime_print(kvg_buffer *out, const kvg_tnt_datetime *datetime)
{
    const struct tm wall = wall_clock(datetime);
    kvg_buffer_printf(out, "%04d-%02d-%02dT%02d:%02d:%02d", wall.tm_year + 1900, wall.tm_mon + 1,
                      wall.tm_mday, wall.tm_hour, wall.tm_min, wall.tm_sec);
    int fraction = datetime->nanoseconds, digits = 9;
    for (; digits > 0 && fraction % 1000 == 0; digits -= 3)
        fraction /= 1000;
    if (digits > 0)
        kvg_buffer_printf(out, ".%0*d", digits, fraction);

    const kvg_bytes zone = kvg_tnt_zone_name(datetime->zone);
    const int offset = datetime->offset_minutes;
    if (zone.size > 0)
        kvg_buffer_printf(out, "%s%.*s", zone.size > 1 ? " " : "", KVG_PRINT(zone));
    else if (offset == 0)
        kvg_buffer_put_byte(out, 'Z');
    else
        kvg_buffer_printf(out, "%c%02d%02d", offset < 0 ? '-' : '+', abs(offset) / 60,
                          abs(offset) % 60);
}

void kvg_tnt_interval_print(kvg_buffer *out, const kvg_tnt_interval *interval)
{
    const size_t start = out->size;
    for (size_t i = 0; i < KVG_TNT_ADJUST; i++)
        if (interval->fields[i] != 0)
            kvg_buffer_printf(out, out->size == start ? "%+" PRId64 " %s" : ", %" PRId64 " %s",
                              interval->fields[i], FIELDS[i].name);
    if (out->size == start)
        kvg_buffer_printf(out, "0 seconds");
}

static int days_in_month(struct tm month)
{
    month.tm_mon++;
    month.tm_mday = 0;
    timegm(&month);
    return month.tm_mday;
}

static void add_months(struct tm *wall, int64_t months, int64_t adjust)
{
    if (months == 0)
        return;
    const bool was_last = wall->tm_mday == days_in_month(*wall);
    wall->tm_mon += (int)months;
    const int last = days_in_month(*wall);
    if (adjust != KVG_TNT_ADJUST_EXCESS &&
        (wall->tm_mday > last || (was_last && adjust == KVG_TNT_ADJUST_LAST)))
        wall->tm_mday = last;
    timegm(wall);
}

bool kvg_tnt_datetime_add(kvg_tnt_datetime *datetime, int sign, const kvg_tnt_interval *interval)
{
    const int64_t *fields = interval->fields;
    struct tm wall = wall_clock(datetime);
    add_months(&wall, sign * fields[KVG_TNT_YEARS] * 12, fields[KVG_TNT_ADJUST]);
    add_months(&wall, sign * fields[KVG_TNT_MONTHS], fields[KVG_TNT_ADJUST]);
    int64_t seconds = timegm(&wall);
    for (size_t i = 0; i < KVG_TNT_INTERVAL_FIELDS; i++)
        seconds += sign * fields[i] * FIELDS[i].seconds;
    const int64_t nanoseconds = datetime->nanoseconds + sign * fields[KVG_TNT_NANOSECONDS];
    datetime->nanoseconds = (int32_t)((nanoseconds % BILLION + BILLION) % BILLION);
    seconds += (nanoseconds - datetime->nanoseconds) / BILLION;
    kvg_tnt_zone_offset(datetime->zone, seconds, true, &datetime->offset_minutes, &(bool){0});
    datetime->seconds = seconds - INT64_C(60) * datetime->offset_minutes;
    return is_in_range(datetime);
}

bool kvg_tnt_interval_add(kvg_tnt_interval *sum, int sign, const kvg_tnt_interval *interval)
{
    bool all_fit = true;
    for (size_t i = 0; i < KVG_TNT_ADJUST; i++) {
        sum->fields[i] += sign * interval->fields[i];
        all_fit &= fits(i, sum->fields[i]);
    }
    return all_fit;
}

kvg_tnt_interval kvg_tnt_datetime_difference(const kvg_tnt_datetime *to,
                                             const kvg_tnt_datetime *from)
{
    const struct tm a = wall_clock(to), b = wall_clock(from);
    return (kvg_tnt_interval){{
        [KVG_TNT_YEARS] = a.tm_year - b.tm_year,
        [KVG_TNT_MONTHS] = a.tm_mon - b.tm_mon,
        [KVG_TNT_DAYS] = a.tm_mday - b.tm_mday,
        [KVG_TNT_HOURS] = a.tm_hour - b.tm_hour,
        [KVG_TNT_MINUTES] = a.tm_min - b.tm_min - (to->offset_minutes - from->offset_minutes),
        [KVG_TNT_SECONDS] = a.tm_sec - b.tm_sec,
        [KVG_TNT_NANOSECONDS] = to->nanoseconds - from->nanoseconds,
        [KVG_TNT_ADJUST] = KVG_TNT_ADJUST_NONE,
    }};
}
