/* The configuration as JSON, with nothing in it that could be a secret. */
#include "gateway/admin/console_internal.h"

#define HIDDEN "(hidden)"

static bool speaks_of_secret(const char *text)
{
    static const char *const WORDS[] = {"password", "passwd", "secret", "token", "credential"};
    for (size_t i = 0; i < KVG_COUNT(WORDS); i++) {
        if (strcasestr(text, WORDS[i]) != NULL)
            return true;
    }
    return false;
}

/* What the environment or a file gave is shown by its name. An address may have a login in it. */
static json_t *show_scalar(const kvg_setting *setting)
{
    const char *text = setting->unexpanded != NULL ? setting->unexpanded : setting->text;
    const bool is_pattern = setting->key != NULL && strcmp(setting->key->text, "match") == 0;
    if (!is_pattern && (strstr(text, ":-") != NULL || strpbrk(text, "=?") != NULL))
        return json_string(HIDDEN);
    const char *host = is_pattern ? NULL : strrchr(text, '@'), *scheme_end = strstr(text, "://");
    if (host == NULL)
        return kvg_json_text(kvg_text(text));
    const int kept = scheme_end != NULL && scheme_end < host ? (int)(scheme_end - text) + 3 : 0;
    return json_sprintf("%.*s" HIDDEN "%s", kept, text, host);
}

static json_t *show(const kvg_setting *setting, bool is_root)
{
    if (setting->kind == KVG_SETTING_EMPTY)
        return json_null();
    /* A key with a slash is a grant's, whose value is only a level. */
    const char *key = setting->key != NULL ? setting->key->text : "";
    if (setting->kind != KVG_SETTING_MAP && speaks_of_secret(key) && strchr(key, '/') == NULL)
        return json_string(HIDDEN);
    if (setting->kind == KVG_SETTING_SCALAR)
        return show_scalar(setting);
    json_t *shown = setting->kind == KVG_SETTING_MAP ? json_object() : json_array();
    for (const kvg_setting *item = setting->items; item < setting->items + setting->count; item++) {
        /* Anchors are kept under x- keys, where nothing tells which of them are secrets. */
        if (setting->kind == KVG_SETTING_LIST)
            kvg_json_append(&shown, show(item, false));
        else if (!is_root || strncmp(item->key->text, "x-", 2) != 0)
            json_object_set_new(shown, item->key->text, show(item, false));
    }
    return shown;
}

json_t *kvg_config_redact(const kvg_setting *root)
{
    return show(root, true);
}
