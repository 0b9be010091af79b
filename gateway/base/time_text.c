#include "gateway/base/time_text.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "gateway/base/clock.h"

static kvg_time_text spell(uint64_t time_us, bool compact)
{
    kvg_time_text out;
    struct tm calendar;
    gmtime_r(&(time_t){(time_t)(time_us / KVG_SECOND_US)}, &calendar);
    const size_t size =
        strftime(out.text, sizeof out.text, compact ? "%Y%m%dT%H%M%S" : "%FT%T", &calendar);
    snprintf(out.text + size, sizeof out.text - size, ".%06uZ",
             (unsigned)(time_us % KVG_SECOND_US));
    return out;
}

kvg_time_text kvg_time_spell(uint64_t time_us)
{
    return spell(time_us, false);
}

kvg_time_text kvg_time_stamp(uint64_t time_us)
{
    return spell(time_us, true);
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
        return kvg_fail(
            err, KVG_INVALID,
            "'%s' is not a time: write 2027-01-02T15:04:05.25Z, with +01:00 for another "
            "zone or nothing for this machine's, or seconds since 1970",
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
    return kvg_time_read(copy, out_us, err) ||
           kvg_fail(err, KVG_INVALID, "%s: %s", name, err->message);
}
