/* setting_number.c: counts, sizes and durations, as people type them. */
#include <ctype.h>
#include <inttypes.h>

#include "gateway/base/clock.h"
#include "gateway/base/setting.h"

/* Wide enough for 64 bits of digits times any unit, so that nothing rounds or wraps. */
typedef unsigned __int128 wide;

typedef struct {
    const char *spellings; /* In lower case, each between spaces. */
    uint64_t factor;
} unit;

static const unit SIZE_UNITS[] = {
    {"  b byte bytes ", 1}, /* The two spaces admit a number with no unit. */
    {" kb ", UINT64_C(1000)},
    {" mb ", UINT64_C(1000000)},
    {" gb ", UINT64_C(1000000000)},
    {" tb ", UINT64_C(1000000000000)},
    {" k ki kib ", UINT64_C(1) << 10},
    {" m mi mib ", UINT64_C(1) << 20},
    {" g gi gib ", UINT64_C(1) << 30},
    {" t ti tib ", UINT64_C(1) << 40},
    {0},
};

static const unit TIME_UNITS[] = {
    {" us microsecond microseconds ", 1},
    {" ms msec millisecond milliseconds ", KVG_SECOND_US / 1000},
    {" s sec secs second seconds ", KVG_SECOND_US},
    {" m min mins minute minutes ", KVG_SECOND_US * 60},
    {" h hr hrs hour hours ", KVG_SECOND_US * 3600},
    {" d day days ", KVG_SECOND_US * 86400},
    {" w week weeks ", KVG_SECOND_US * 86400 * 7},
    {" y year years ", KVG_SECOND_US * 86400 * 365},
    {0},
};

/* The number digits / divisor. Digits past 64 bits stick just above them. */
typedef struct {
    wide digits;
    wide divisor;
} decimal;

static void skip_spaces(const char **at)
{
    while (**at == ' ')
        (*at)++;
}

/* Reads "12", "1_000", "1.5" or ".5", and the spaces around it. */
static bool read_decimal(const char **at, decimal *out)
{
    const wide too_many = (wide)UINT64_MAX + 1;
    bool has_digit = false, has_point = false;
    *out = (decimal){.divisor = 1};
    for (skip_spaces(at);; (*at)++) {
        if (isdigit((unsigned char)**at)) {
            has_digit = true;
            out->digits = KVG_MIN(out->digits * 10 + (unsigned)(**at - '0'), too_many);
            out->divisor *= has_point ? 10 : 1;
            if (has_point && (out->digits == too_many || out->divisor >= too_many))
                return false;
        } else if (**at == '.' && !has_point) {
            has_point = true;
        } else if (**at != '_' || !has_digit) {
            skip_spaces(at);
            return has_digit;
        }
    }
}

/* Reads a number and its unit, and adds their product to *total. */
static bool add_quantity(const char **at, const unit *units, wide *total)
{
    decimal number;
    if (!read_decimal(at, &number))
        return false;
    char word[16] = " ";
    size_t size = 1;
    while (isalpha((unsigned char)**at) && size < sizeof word - 2)
        word[size++] = (char)tolower((unsigned char)*(*at)++);
    word[size] = ' ';
    skip_spaces(at);
    while (units->spellings != NULL && strstr(units->spellings, word) == NULL)
        units++;
    if (units->spellings == NULL)
        return false;
    /* Rounded up, because zero often means "no limit". */
    *total += (number.digits * units->factor + number.divisor - 1) / number.divisor;
    return true;
}

static bool narrow(const kvg_setting *setting, wide total, uint64_t *out, kvg_error *err)
{
    if (total > UINT64_MAX)
        return kvg_setting_fail(setting, err, "\"%.80s\" is too large", setting->text);
    *out = (uint64_t)total;
    return true;
}

bool kvg_setting_uint(const kvg_setting *setting, uint64_t least, uint64_t most, uint64_t *out,
                      kvg_error *err)
{
    if (setting == NULL)
        return true;
    const char *at = "";
    if (!kvg_setting_text(setting, &at, err))
        return false;
    decimal number;
    if (!read_decimal(&at, &number) || *at != 0 || number.divisor != 1 || number.digits < least ||
        number.digits > most)
        return kvg_setting_fail(setting, err,
                                "\"%.80s\" is not a whole number from %" PRIu64 " to %" PRIu64,
                                setting->text, least, most);
    *out = (uint64_t)number.digits;
    return true;
}

bool kvg_setting_size(const kvg_setting *setting, uint64_t *out_bytes, kvg_error *err)
{
    if (setting == NULL)
        return true;
    const char *at = "";
    if (!kvg_setting_text(setting, &at, err))
        return false;
    wide total = 0;
    if (!add_quantity(&at, SIZE_UNITS, &total) || *at != 0)
        return kvg_setting_fail(
            setting, err, "\"%.80s\" is not a size, such as 4096, 64MB or 1.5 GiB", setting->text);
    return narrow(setting, total, out_bytes, err);
}

bool kvg_setting_duration(const kvg_setting *setting, uint64_t *out_us, kvg_error *err)
{
    if (setting == NULL)
        return true;
    const char *at = "";
    if (!kvg_setting_text(setting, &at, err))
        return false;
    /* Months read as minutes would expire data early. */
    for (const char *letter = at; *letter != 0; letter++) {
        if (*letter == 'M' && !isalpha((unsigned char)letter[1]))
            return kvg_setting_fail(
                setting, err, "\"%.80s\" could mean minutes or months; write min, or days", at);
    }
    wide total = 0;
    if (strcmp(at, "0") != 0) {
        do {
            if (!add_quantity(&at, TIME_UNITS, &total))
                return kvg_setting_fail(
                    setting, err,
                    "\"%.80s\" is not a duration with a unit, such as 250ms, 5m, 1h30m or 30 days",
                    setting->text);
        } while (*at != 0 && total <= UINT64_MAX);
    }
    return narrow(setting, total, out_us, err);
}
