#include "protocols/riak/settings.h"

#include <ctype.h>
#include <errno.h>

enum { MAX_TYPE_NAME_BYTES = 255 };

/* These exist unless the configuration gives their names another meaning. They are what Riak's
 * manual and clients assume, and they let data types work with no configuration. */
static const struct {
    const char *name;
    const char *datatype;
} USUAL_TYPES[] = {
    {"default", NULL}, {"counters", "counter"}, {"sets", "set"}, {"gsets", "gset"}, {"maps", "map"},
};

kvg_riak_type *kvg_riak_find_type(const kvg_riak_settings *settings, kvg_bytes name)
{
    for (size_t i = 0; i < settings->type_count; i++)
        if (kvg_bytes_equal(settings->types[i].name, name))
            return &settings->types[i];
    return NULL;
}

static json_t *json_of_scalar(const kvg_setting *scalar, bool keyword)
{
    char *end;
    errno = 0;
    const long long number = strtoll(scalar->text, &end, 10);
    if (end != scalar->text && *end == '\0' && errno == 0)
        return json_integer(number);
    bool flag;
    kvg_error not_a_flag;
    if (kvg_setting_bool(scalar, &flag, &not_a_flag))
        return json_boolean(flag);
    char *text = strdup(scalar->text);
    for (char *letter = text; keyword && letter != NULL && *letter != '\0'; letter++)
        *letter = (char)tolower((unsigned char)*letter);
    json_t *string = json_string(text);
    free(text);
    return string;
}

/* NULL without memory. A `keyword` may be written in any letter case. */
static json_t *json_of(const kvg_setting *setting, bool keyword)
{
    if (setting->kind == KVG_SETTING_SCALAR)
        return json_of_scalar(setting, keyword);
    json_t *all = setting->kind == KVG_SETTING_MAP ? json_object() : json_array();
    for (size_t i = 0; i < setting->count; i++) {
        const kvg_setting *item = &setting->items[i];
        json_t *value = json_of(item, false);
        if ((setting->kind == KVG_SETTING_MAP ? json_object_set_new(all, item->key->text, value)
                                              : json_array_append_new(all, value)) != 0) {
            json_decref(all);
            return NULL;
        }
    }
    return all;
}

static bool blame(const kvg_setting *at, kvg_error *err)
{
    return kvg_setting_fail(at, err, "%s%s", err->code == KVG_PROTOCOL ? "bad property: " : "",
                            err->message);
}

static bool set_property(json_t *props, const kvg_setting *property, kvg_error *err)
{
    json_t *change = json_pack("{so}", property->key->text, json_of(property, true));
    const bool ok = (change != NULL || kvg_fail_memory(err)) && kvg_riak_props_check(change, err) &&
                    (json_object_update(props, change) == 0 || kvg_fail_memory(err));
    json_decref(change);
    return ok || blame(property, err);
}

/* Sets what Riak would have its operator spell out. */
static bool set_implied(json_t *props, const kvg_setting *written)
{
    const char *datatype = json_string_value(json_object_get(props, "datatype"));
    if (datatype != NULL && strcmp(datatype, "hll") == 0 &&
        kvg_setting_find(written, "hll_precision") == NULL &&
        json_object_set_new(props, "hll_precision", json_integer(14)) != 0)
        return false;
    return !json_is_true(json_object_get(props, "last_write_wins")) ||
           kvg_setting_find(written, "dvv_enabled") != NULL ||
           json_object_set(props, "dvv_enabled", json_false()) == 0;
}

/* From `written`, or else from `datatype`. Both may be NULL. */
static bool define_type(kvg_riak_type *type, bool named, const char *datatype,
                        const kvg_setting *written, kvg_arena *arena, kvg_error *err)
{
    json_t *props = kvg_riak_props_defaults(named);
    bool ok =
        (props != NULL && (datatype == NULL ||
                           json_object_set_new(props, "datatype", json_string(datatype)) == 0)) ||
        kvg_fail_memory(err);
    for (size_t i = 0; ok && written != NULL && i < written->count; i++)
        ok = set_property(props, &written->items[i], err);
    ok = ok && (set_implied(props, written) || kvg_fail_memory(err)) &&
         kvg_riak_layer_write(props, arena, &type->layer, err);
    json_decref(props);
    type->props = (kvg_riak_props){0};
    if (ok)
        kvg_riak_props_apply(&type->props, type->layer);
    return ok;
}

static bool configure_type(kvg_riak_settings *settings, const kvg_setting *written,
                           kvg_arena *arena, kvg_error *err)
{
    const kvg_bytes name = kvg_text(written->key->text);
    if (name.size == 0 || name.size > MAX_TYPE_NAME_BYTES || strpbrk(written->key->text, "/*"))
        return kvg_setting_fail(written->key, err,
                                "a bucket type's name has 1 to %d bytes, and no / or *",
                                MAX_TYPE_NAME_BYTES);
    kvg_riak_type *type = kvg_riak_find_type(settings, name);
    if (type == NULL)
        type = &settings->types[settings->type_count++];
    const bool named = type != settings->types;
    if (!kvg_setting_check_map(written, kvg_riak_property_names, err) ||
        !kvg_arena_copy(arena, name, &type->name, err) ||
        !define_type(type, named, NULL, written, arena, err))
        return false;
    if (!named && type->props.datatype != KVG_RIAK_NO_DATATYPE)
        return kvg_setting_fail(written, err, "the default bucket type cannot have a datatype");
    return kvg_riak_props_check_change(&type->props, &type->props, err) || blame(written, err);
}

static bool configure_hosts(kvg_riak_settings *settings, const kvg_setting *written,
                            kvg_arena *arena, kvg_error *err)
{
    const kvg_setting *items = NULL;
    size_t count = 0;
    if (!kvg_setting_list(written, &items, &count, err))
        return false;
    const char **hosts = KVG_NEW(arena, const char *, count + 1, err);
    settings->hosts = hosts;
    for (size_t i = 0; hosts != NULL && i < count; i++) {
        if (!kvg_setting_text(&items[i], &hosts[i], err))
            return false;
        if (strpbrk(hosts[i], ":/*") != NULL)
            return kvg_setting_fail(&items[i], err,
                                    "a host is a whole name, with no scheme or port");
    }
    return hosts != NULL;
}

bool kvg_riak_configure(const kvg_setting *section, kvg_arena *arena, const void **out,
                        kvg_error *err)
{
    if (!kvg_setting_check_map(section, (const char *const[]){"bucket_types", "hosts", NULL}, err))
        return false;
    const kvg_setting *types = kvg_setting_find(section, "bucket_types");
    const size_t written_count = types != NULL ? types->count : 0;
    kvg_riak_settings *settings = KVG_NEW(arena, kvg_riak_settings, 1, err);
    if (settings == NULL || !kvg_setting_check_map(types, NULL, err))
        return false;
    settings->types = KVG_NEW(arena, kvg_riak_type, KVG_COUNT(USUAL_TYPES) + written_count, err);
    if (settings->types == NULL)
        return false;
    for (size_t i = 0; i < KVG_COUNT(USUAL_TYPES); i++) {
        kvg_riak_type *type = &settings->types[settings->type_count++];
        type->name = kvg_text(USUAL_TYPES[i].name);
        if (!define_type(type, i > 0, USUAL_TYPES[i].datatype, NULL, arena, err))
            return false;
    }
    for (size_t i = 0; i < written_count; i++)
        if (!configure_type(settings, &types->items[i], arena, err))
            return false;
    *out = settings;
    return configure_hosts(settings, kvg_setting_find(section, "hosts"), arena, err);
}
