#include "gateway/base/time_text.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "gateway/base/clock.h"

static void put_digits(char *out, size_t count, uint64_t number)
{
    for (; count > 0; number /= 10)
        out[--count] = (char)('0' + number % 10);
}

/* By arithmetic, since a reply may have thousands, and gmtime_r takes a lock that all threads
 * share. Years are counted from March, which puts the leap day last. */
kvg_time_text kvg_time_spell(uint64_t time_us)
{
    enum {
        DAY_S = 24 * 60 * 60,
        DAYS_BEFORE_1970 = 719468,
        DAYS_IN_400_YEARS = 146097,
        DAYS_IN_4_YEARS = 1461
    };
    const uint64_t seconds = time_us / KVG_SECOND_US;
    const uint64_t quarters = 4 * (seconds / DAY_S + DAYS_BEFORE_1970) + 3;
    const uint64_t in_century = quarters % DAYS_IN_400_YEARS | 3;
    const uint64_t fifths = 5 * (in_century % DAYS_IN_4_YEARS / 4) + 2, month = fifths / 153;
    const uint64_t year = 100 * (quarters / DAYS_IN_400_YEARS) + in_century / DAYS_IN_4_YEARS;
    kvg_time_text out = {"YYYY-MM-DDThh:mm:ss.uuuuuuZ"};
    put_digits(out.text, 4, year + (month >= 10));
    put_digits(out.text + 5, 2, (month + 2) % 12 + 1);
    put_digits(out.text + 8, 2, fifths % 153 / 5 + 1);
    put_digits(out.text + 11, 2, seconds % DAY_S / 3600);
    put_digits(out.text + 14, 2, seconds / 60 % 60);
    put_digits(out.text + 17, 2, seconds % 60);
    put_digits(out.text + 20, 6, time_us % KVG_SECOND_US);
    return out;
}

kvg_time_text kvg_time_stamp(uint64_t time_us)
{
    const kvg_time_text spelt = kvg_time_spell(time_us);
    kvg_time_text out = {0};
    size_t size = 0;
    for (const char *at = spelt.text; *at != 0; at++) {
        if (*at != '-' && *at != ':')
            out.text[size++] = *at;
    }
    return out;
}

static const char *read_fraction(const char *text, uint64_t *out_us)
{
    *out_us = 0;
    if (*text != '.' && *text != ',')
        return text;
    for (uint64_t worth = KVG_SECOND_US / 10; *++text >= '0' && *text <= '9'; worth /= 10)
        *out_us += (uint64_t)(*text - '0') * worth;
    return text;
}

/* -1 if it is no such time. */
static time_t read_calendar(const char *text, uint64_t *fraction_us)
{
    static const char *const FORMATS[] = {"%Y-%m-%dT%H:%M:%S", "%Y-%m-%d %H:%M:%S", "%Y%m%dT%H%M%S",
                                          "%Y-%m-%dT%H:%M", "%Y-%m-%d %H:%M"};
    struct tm calendar = {0}, zone = {0};
    const char *rest = NULL;
    for (size_t i = 0; rest == NULL && i < KVG_COUNT(FORMATS); i++)
        rest = strptime(text, FORMATS[i], &calendar);
    if (rest == NULL)
        return -1;
    rest = read_fraction(rest, fraction_us);
    const bool is_local = *rest == '\0';
    if (!is_local && strcmp(rest, " UTC") != 0 && (!(rest = strptime(rest, " %z", &zone)) || *rest))
        return -1;
    const int day = calendar.tm_mday;
    calendar.tm_isdst = -1;
    const time_t seconds = is_local ? mktime(&calendar) : timegm(&calendar) - zone.tm_gmtoff;
    return calendar.tm_mday == day ? seconds : -1;
}

bool kvg_time_read(const char *text, uint64_t *out_us, kvg_error *err)
{
    enum { SECONDS_DIGITS = 10 };
    const char *number = text + (*text == '@');
    uint64_t fraction_us;
    const bool is_seconds = strspn(number, "0123456789") == SECONDS_DIGITS &&
                            *read_fraction(number + SECONDS_DIGITS, &fraction_us) == '\0';
    const time_t seconds =
        is_seconds ? strtoll(number, NULL, 10) : read_calendar(text, &fraction_us);
    if (seconds < 0)
        return kvg_fail(err, KVG_INVALID,
                        "'%s' is not a time from 1970 on: write 2027-01-02T15:04:05.25Z, with "
                        "+01:00 for another zone or nothing for this machine's, or seconds since "
                        "1970",
                        text);
    *out_us = (uint64_t)seconds * KVG_SECOND_US + fraction_us;
    return true;
}

bool kvg_time_read_sent(const char *name, kvg_bytes text, uint64_t *out_us, kvg_error *err)
{
    /* Milliseconds, taken for seconds, would be later. */
    static const double LAST_SECOND = 1e11;
    char copy[64], *end;
    snprintf(copy, sizeof copy, "%.*s", KVG_PRINT(text));
    const double seconds = strtod(copy, &end);
    if (*end == 0 && end != copy && seconds >= 0 && seconds < LAST_SECOND) {
        const uint64_t whole = (uint64_t)seconds;
        /* NOLINTNEXTLINE(bugprone-incorrect-roundings): it is not negative. */
        *out_us = whole * KVG_SECOND_US + (uint64_t)((seconds - (double)whole) * 1e6 + 0.5);
        return true;
    }
    /* A URL turns a zone's plus sign into a space, and a day begins at midnight. */
    char *clock = strchr(copy, 'T'), *zone = clock != NULL ? strchr(clock, ' ') : NULL;
    if (zone != NULL && isdigit((unsigned char)zone[1]))
        *zone = '+';
    if (text.size == strlen("2027-01-02") && copy[4] == '-')
        snprintf(copy, sizeof copy, "%.*sT00:00Z", KVG_PRINT(text));
    return kvg_time_read(copy, out_us, err) ||
           kvg_fail(err, KVG_INVALID, "%s: %s", name, err->message);
}
