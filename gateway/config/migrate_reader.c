/* migrate_reader.c: reads a route's `migrate`. */
#include <stdio.h>
#include <strings.h>

#include "gateway/config/reader_internal.h"

enum { DEFAULT_QUIET_US = 5 * 1000 * 1000 };

static bool strip_suffix(char *text, const char *const *suffixes)
{
    size_t size = strlen(text);
    while (size > 0 && text[size - 1] == ' ')
        text[--size] = 0;
    for (; *suffixes != NULL; suffixes++) {
        if (size >= strlen(*suffixes) &&
            strcasecmp(text + size - strlen(*suffixes), *suffixes) == 0) {
            text[size - strlen(*suffixes)] = 0;
            return true;
        }
    }
    return false;
}

/* "20MB/s", "1.5 GiB per second", "5000/s", "5000 records/s", "5k records/s". */
static bool read_rate(const kvg_setting *written, kvg_migrate *out, kvg_error *err)
{
    static const char *const SECONDS[] = {"second", "sec", "s", NULL};
    static const char *const PER[] = {"/", "per", NULL};
    static const char *const RECORDS[] = {"records", "record", "keys", "rec", NULL};
    static const char *const THOUSANDS[] = {"k", NULL};
    const char *text = NULL;
    if (written == NULL || !kvg_setting_text(written, &text, err))
        return written == NULL;
    char amount[64];
    snprintf(amount, sizeof amount, "%s", text);
    kvg_setting number = *written;
    number.text = amount;

    bool ok =
        strlen(text) < sizeof amount && strip_suffix(amount, SECONDS) && strip_suffix(amount, PER);
    const bool names_records = ok && strip_suffix(amount, RECORDS);
    const uint64_t factor = names_records && strip_suffix(amount, THOUSANDS) ? 1000 : 1;
    if (ok && !kvg_setting_uint(&number, 0, UINT32_MAX, &out->rate, err)) {
        /* "5k/s" could be either. */
        out->rate_is_bytes = !names_records && strpbrk(amount, "bB") != NULL;
        ok = out->rate_is_bytes && kvg_setting_size(&number, &out->rate, err);
    }
    if (!ok)
        return kvg_setting_fail(written, err,
                                "\"%.80s\" is not a rate; write bytes or records a second, as in "
                                "20MB/s or 5000 records/s",
                                text);
    out->rate *= factor;
    return out->rate != 0 ||
           kvg_setting_fail(written, err,
                            "a rate of 0 would never finish; write `paused: true` to pause, or "
                            "leave `rate` out for no cap");
}

/* `true`, or the kinds of blockers. */
static bool read_override(const kvg_setting *written, kvg_migrate *out, kvg_error *err)
{
    unsigned kinds = 0;
    while (KVG_BLOCKER_NAMES[kinds + 1] != NULL)
        kinds++;
    bool all = false;
    if (kvg_setting_bool(written, &all, err)) {
        out->overrides = all ? (1U << kinds) - 1 : 0;
        return true;
    }
    const kvg_setting *items = NULL;
    size_t count = 0;
    if (!kvg_setting_list(written, &items, &count, err))
        return false;
    for (size_t i = 0; i < count; i++) {
        unsigned kind = 0;
        if (!kvg_setting_keyword(&items[i], KVG_BLOCKER_NAMES, &kind, err))
            return false;
        if (kind == kinds)
            return kvg_setting_fail(&items[i], err,
                                    "writes that do not go through kvgate would be lost at the "
                                    "switch, so they cannot be overridden; stop them");
        out->overrides |= 1U << kind;
    }
    return true;
}

bool kvg_config_read_migrate(const kvg_setting *written, const char *const *store_names,
                             kvg_migrate *out, kvg_error *err)
{
    static const char *const KEYS[] = {"to", "until", "rate", "paused", "quiet", "override", NULL};
    if (written == NULL)
        return true;
    if (written->kind == KVG_SETTING_SCALAR)
        return kvg_setting_fail(written, err, "write `migrate: { to: %.80s }`", written->text);
    const kvg_setting *to;
    unsigned position = 0, until = KVG_PHASE_VERIFIED;
    if (!kvg_setting_check_map(written, KEYS, err) ||
        !kvg_config_require(written, "to", "STORE", &to, err) ||
        !kvg_setting_keyword(to, store_names, &position, err) ||
        !kvg_setting_keyword(kvg_setting_find(written, "until"), KVG_PHASE_NAMES, &until, err))
        return false;
    *out = (kvg_migrate){
        .wanted = true, .to = position, .until = (kvg_phase)until, .quiet_us = DEFAULT_QUIET_US};
    return read_rate(kvg_setting_find(written, "rate"), out, err) &&
           read_override(kvg_setting_find(written, "override"), out, err) &&
           kvg_setting_duration(kvg_setting_find(written, "quiet"), &out->quiet_us, err) &&
           kvg_setting_bool(kvg_setting_find(written, "paused"), &out->paused, err);
}
