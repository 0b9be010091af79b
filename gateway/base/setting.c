/* setting.c: maps, lists, words and paths. Numbers are read in setting_number.c. */
#include "gateway/base/setting.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

enum { LONGEST_COMPARED_BYTES = 64 };

void kvg_setting_error(const kvg_setting *at, kvg_error *err, const char *format, ...)
{
    char cause[KVG_ERROR_MESSAGE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);
    kvg_error_set(err, KVG_INVALID, 0, 0, "%s:%u:%u: %s", at->file, at->line, at->column, cause);
}

static bool fail_kind(const kvg_setting *setting, const char *wanted, kvg_error *err)
{
    static const char *const FOUND[] = {
        [KVG_SETTING_EMPTY] = "nothing",
        [KVG_SETTING_SCALAR] = "a single value",
        [KVG_SETTING_LIST] = "a list",
        [KVG_SETTING_MAP] = "a map",
    };
    /* To YAML, `type:memory` is one word. The text is not shown, as it may be a password. */
    const bool glued = setting->kind == KVG_SETTING_SCALAR && strchr(setting->text, ':') != NULL;
    return kvg_setting_fail(setting, err, "%s needs %s, but has %s%s",
                            setting->key != NULL ? setting->key->text : "this", wanted,
                            FOUND[setting->kind], glued ? "; put a space after a key's colon" : "");
}

static bool same_letter(char a, char b)
{
    return tolower((unsigned char)a) == tolower((unsigned char)b);
}

/* How many letters must be added, removed, changed or swapped to turn `a` into `b`. */
static size_t typing_distance(const char *a, const char *b)
{
    const size_t a_size = strnlen(a, LONGEST_COMPARED_BYTES);
    const size_t b_size = strnlen(b, LONGEST_COMPARED_BYTES);
    size_t cost[LONGEST_COMPARED_BYTES + 1][LONGEST_COMPARED_BYTES + 1];
    for (size_t i = 0; i <= a_size; i++) {
        for (size_t j = 0; j <= b_size; j++) {
            size_t least = i + j;
            if (i > 0 && j > 0) {
                least = KVG_MIN(cost[i - 1][j], cost[i][j - 1]) + 1;
                least = KVG_MIN(least, cost[i - 1][j - 1] + !same_letter(a[i - 1], b[j - 1]));
            }
            if (i > 1 && j > 1 && same_letter(a[i - 1], b[j - 2]) &&
                same_letter(a[i - 2], b[j - 1]))
                least = KVG_MIN(least, cost[i - 2][j - 2] + 1);
            cost[i][j] = least;
        }
    }
    return cost[a_size][b_size];
}

const char *kvg_setting_nearest(const char *written, const char *const *words)
{
    const char *nearest = NULL;
    size_t nearest_distance = SIZE_MAX;
    for (; *words != NULL; words++) {
        const size_t distance = typing_distance(written, *words);
        const size_t longer =
            strnlen(strlen(written) > strlen(*words) ? written : *words, LONGEST_COMPARED_BYTES);
        const bool abbreviated = strlen(written) >= 3 && strcasestr(*words, written) != NULL;
        if (distance < nearest_distance && (distance <= longer / 2 || abbreviated)) {
            nearest = *words;
            nearest_distance = distance;
        }
    }
    return nearest;
}

/* `word` is a scalar, which `words` does not have. */
static bool fail_unknown(const kvg_setting *word, const char *noun, const char *const *words,
                         kvg_error *err)
{
    kvg_setting_error(word, err, "unknown %s \"%.80s\"", noun, word->text);
    const char *nearest = kvg_setting_nearest(word->text, words);
    if (nearest != NULL)
        kvg_error_set(err, KVG_INVALID, 0, 0, "%s; did you mean \"%s\"?", err->message, nearest);
    for (size_t i = 0; words[i] != NULL; i++) {
        kvg_error_set(err, KVG_INVALID, 0, 0, "%s%s%s%s", err->message, i == 0 ? " (valid: " : ", ",
                      words[i], words[i + 1] == NULL ? ")" : "");
    }
    return false;
}

static bool find_word(const char *text, const char *const *words,
                      int (*compare)(const char *, const char *), unsigned *out)
{
    for (unsigned i = 0; words[i] != NULL; i++) {
        if (compare(text, words[i]) == 0) {
            *out = i;
            return true;
        }
    }
    return false;
}

bool kvg_setting_check_map(const kvg_setting *map, const char *const *known, kvg_error *err)
{
    if (map == NULL || map->kind == KVG_SETTING_EMPTY)
        return true;
    if (map->kind != KVG_SETTING_MAP)
        return fail_kind(map, "a map (key: value)", err);
    for (size_t i = 0; known != NULL && i < map->count; i++) {
        const kvg_setting *key = map->items[i].key;
        unsigned position;
        if (find_word(key->text, known, strcmp, &position))
            continue;
        const int name_size = (int)strcspn(key->text, ":=");
        if (key->text[name_size] != 0)
            return kvg_setting_fail(key, err, "write \"%.*s: VALUE\", with a colon and a space",
                                    name_size, key->text);
        return fail_unknown(key, "key", known, err);
    }
    return true;
}

const kvg_setting *kvg_setting_find(const kvg_setting *map, const char *key)
{
    for (size_t i = 0; map != NULL && map->kind == KVG_SETTING_MAP && i < map->count; i++) {
        if (strcmp(map->items[i].key->text, key) == 0)
            return &map->items[i];
    }
    return NULL;
}

bool kvg_setting_text(const kvg_setting *setting, const char **out, kvg_error *err)
{
    if (setting == NULL)
        return true;
    if (setting->kind != KVG_SETTING_SCALAR)
        return fail_kind(setting, "a single value", err);
    *out = setting->text;
    return true;
}

bool kvg_setting_keyword(const kvg_setting *setting, const char *const *words, unsigned *out,
                         kvg_error *err)
{
    if (setting == NULL)
        return true;
    const char *text = NULL;
    if (!kvg_setting_text(setting, &text, err))
        return false;
    /* The exact word comes first, as names that a user chose may differ only in case. */
    return find_word(text, words, strcmp, out) || find_word(text, words, strcasecmp, out) ||
           fail_unknown(setting, "value", words, err);
}

bool kvg_setting_bool(const kvg_setting *setting, bool *out, kvg_error *err)
{
    static const char *const WORDS[] = {"true", "false", "yes", "no", "on", "off", "1", "0", NULL};
    unsigned position = 0;
    if (setting == NULL)
        return true;
    if (!kvg_setting_keyword(setting, WORDS, &position, err))
        return false;
    *out = position % 2 == 0;
    return true;
}

bool kvg_setting_list(const kvg_setting *setting, const kvg_setting **items, size_t *count,
                      kvg_error *err)
{
    if (setting == NULL)
        return true;
    if (setting->kind == KVG_SETTING_MAP)
        return fail_kind(setting, "a list (each item after \"- \")", err);
    const bool lone = setting->kind == KVG_SETTING_SCALAR;
    *items = lone ? setting : setting->items;
    *count = lone ? 1 : setting->count;
    return true;
}

bool kvg_setting_path(const kvg_setting *setting, kvg_path *out, kvg_error *err)
{
    if (setting == NULL)
        return true;
    const char *path = NULL;
    if (!kvg_setting_text(setting, &path, err))
        return false;
    if (path[0] == 0)
        return kvg_setting_fail(setting, err, "the path is empty");

    kvg_bytes start = {0};
    if (strncmp(path, "~/", 2) == 0) {
        const char *home = getenv("HOME");
        if (home == NULL)
            return kvg_setting_fail(setting, err, "the path starts with ~, but HOME is not set");
        start = kvg_text(home);
        path++;
    } else if (path[0] != '/') {
        const char *slash = strrchr(setting->file, '/');
        if (slash != NULL)
            start = kvg_bytes_of(setting->file, (size_t)(slash + 1 - setting->file));
    }
    if (start.size + strlen(path) >= sizeof out->text)
        return kvg_setting_fail(setting, err, "the path is longer than %zu bytes",
                                sizeof out->text - 1);
    snprintf(out->text, sizeof out->text, "%.*s%s", KVG_PRINT(start), path);
    return true;
}
