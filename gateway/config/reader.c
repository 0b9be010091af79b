#include "gateway/config/reader_internal.h"

static bool fail_missing(const kvg_setting *map, const char *key, const char *example,
                         kvg_error *err)
{
    const char *const wanted[] = {key, NULL};
    for (size_t i = 0; map->kind == KVG_SETTING_MAP && i < map->count; i++) {
        const kvg_setting *other = map->items[i].key;
        if (kvg_setting_nearest(other->text, wanted) != NULL || strstr(other->text, key) != NULL)
            return kvg_setting_fail(other, err, "\"%s\" is missing; did you mean \"%s: %s\" here?",
                                    key, key, example);
    }
    return kvg_setting_fail(map, err, "\"%s\" is missing; for example: %s: %s", key, key, example);
}

bool kvg_config_require(const kvg_setting *map, const char *key, const char *example,
                        const kvg_setting **out, kvg_error *err)
{
    const kvg_setting *member = kvg_setting_find(map, key);
    *out = member;
    if (member == NULL)
        return fail_missing(map, key, example, err);
    if (member->kind != KVG_SETTING_SCALAR && member->count == 0)
        return kvg_setting_fail(member->key, err, "\"%s\" is empty; for example: %s: %s", key, key,
                                example);
    return true;
}
