#include "protocols/riak/model/settings.h"

#include <ctype.h>
#include <errno.h>

#include "gateway/base/text.h"
#include "protocols/riak/model/hll.h"

/* These exist unless the configuration gives their names another meaning. They are what Riak's
 * manual and clients assume, and they let data types work with no configuration. */
static const struct {
    const char *name;
    const char *datatype;
} USUAL_TYPES[] = {
    {"default", NULL}, {"counters", "counter"}, {"sets", "set"},
    {"gsets", "gset"}, {"maps", "map"},         {"hlls", "hll"},
};

kvg_riak_type *kvg_riak_configured_type(const kvg_riak_settings *settings, kvg_bytes name)
{
    for (size_t i = 0; i < settings->type_count; i++)
        if (kvg_bytes_equal(settings->types[i].name, name))
            return &settings->types[i];
    return NULL;
}

bool kvg_riak_collection_name(kvg_bytes type, kvg_bytes bucket, kvg_arena *arena, kvg_bytes *out,
                              kvg_error *err)
{
    kvg_buffer collection = kvg_buffer_in(arena);
    kvg_buffer_put(&collection, KVG_RIAK_PREFIX);
    kvg_buffer_put(&collection, type);
    kvg_buffer_put_byte(&collection, '/');
    kvg_buffer_put(&collection, bucket);
    return kvg_buffer_finish(&collection, out, err);
}

bool kvg_riak_names_type(kvg_bytes collection)
{
    kvg_text_cut(&collection, '/');
    kvg_text_cut(&collection, '/');
    return collection.size == 0;
}

static bool fail_unlike(const kvg_riak_type *type, const char *name, const char *value,
                        kvg_error *err)
{
    return kvg_fail(err, KVG_UNSUPPORTED,
                    "On Riak the bucket type `%.*s` has %s %s. Write the same: riak: "
                    "{bucket_types: {%.*s: {%s: %s}}}",
                    KVG_PRINT(type->name), name, value, KVG_PRINT(type->name), name, value);
}

bool kvg_riak_type_check_serves(const kvg_riak_type *type, kvg_bytes collection,
                                const json_t *theirs, kvg_error *err)
{
    if (json_array_size(json_object_get(theirs, "precommit")) > 0 ||
        json_array_size(json_object_get(theirs, "postcommit")) > 0)
        return kvg_fail(err, KVG_UNSUPPORTED,
                        "%.*s has commit hooks, which kvgate does not run, and which the flow back "
                        "would fire. Move their work to the application, and remove them.",
                        KVG_PRINT(collection));
    if (!kvg_riak_props_check_implemented(theirs, err))
        return kvg_fail(err, KVG_UNSUPPORTED, "%.*s: %s.", KVG_PRINT(collection), err->message);
    const char *datatype = json_string_value(json_object_get(theirs, "datatype"));
    if (datatype == NULL && type->props.datatype != KVG_RIAK_NO_DATATYPE)
        return kvg_fail(err, KVG_UNSUPPORTED,
                        "On Riak the bucket type `%.*s` has no datatype. Name it under "
                        "riak.bucket_types with none.",
                        KVG_PRINT(type->name));
    if (datatype != NULL && strcmp(datatype, kvg_riak_kind_name(type->props.datatype)) != 0)
        return fail_unlike(type, "datatype", datatype, err);
    /* Other types' and buckets' can be set, and so come along. */
    const bool is_default =
        kvg_riak_names_type(collection) && kvg_bytes_equal(type->name, KVG_RIAK_DEFAULT_TYPE);
    const struct {
        const char *name;
        bool ours, counts;
    } flags[] = {{"write_once", type->props.write_once, true},
                 {"allow_mult", type->props.allow_mult, is_default},
                 {"last_write_wins", type->props.last_write_wins, is_default}};
    for (size_t i = 0; i < KVG_COUNT(flags); i++)
        if (flags[i].counts &&
            json_is_true(json_object_get(theirs, flags[i].name)) != flags[i].ours)
            return fail_unlike(type, flags[i].name, flags[i].ours ? "false" : "true", err);
    return true;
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
static bool set_implied(json_t *props, const json_t *given)
{
    const char *datatype = json_string_value(json_object_get(given, "datatype"));
    if (datatype != NULL && strcmp(datatype, "hll") == 0 &&
        json_object_set_new(props, "hll_precision", json_integer(KVG_RIAK_USUAL_PRECISION)) != 0)
        return false;
    return !json_is_true(json_object_get(given, "last_write_wins")) ||
           json_object_set(props, "dvv_enabled", json_false()) == 0;
}

bool kvg_riak_type_check_name(kvg_bytes name, kvg_error *err)
{
    bool valid = name.size > 0 && name.size <= KVG_RIAK_MAX_TYPE_NAME_BYTES;
    for (size_t i = 0; valid && i < name.size; i++)
        valid = strchr("/*", name.data[i]) == NULL;
    return valid ||
           kvg_fail(err, KVG_INVALID, "a bucket type's name has 1 to %d bytes, and no / or *",
                    KVG_RIAK_MAX_TYPE_NAME_BYTES);
}

bool kvg_riak_type_define(kvg_bytes name, json_t *given, kvg_arena *arena, kvg_riak_type *out,
                          kvg_error *err)
{
    *out = (kvg_riak_type){0};
    if (!kvg_riak_type_check_name(name, err) || !kvg_arena_copy(arena, name, &out->name, err))
        return false;
    const bool named = !kvg_bytes_equal(name, KVG_RIAK_DEFAULT_TYPE);
    json_t *props = kvg_riak_props_defaults(named);
    const bool ok = ((set_implied(props, given) && json_object_update(props, given) == 0) ||
                     kvg_fail_memory(err)) &&
                    kvg_riak_layer_write(props, arena, &out->layer, err);
    json_decref(props);
    if (!ok)
        return false;
    kvg_riak_props_apply(&out->props, out->layer);
    if (!named && out->props.datatype != KVG_RIAK_NO_DATATYPE)
        return kvg_fail(err, KVG_INVALID, "the default bucket type cannot have a datatype");
    return kvg_riak_props_check_change(&out->props, &out->props, err);
}

static bool configure_type(kvg_riak_settings *settings, const kvg_setting *written,
                           kvg_arena *arena, kvg_error *err)
{
    const kvg_bytes name = kvg_text(written->key->text);
    if (!kvg_riak_type_check_name(name, err))
        return blame(written->key, err);
    kvg_riak_type *type = kvg_riak_configured_type(settings, name);
    if (type == NULL)
        type = &settings->types[settings->type_count++];
    json_t *given = json_object();
    bool ok = kvg_setting_check_map(written, kvg_riak_property_names, err);
    for (size_t i = 0; ok && i < written->count; i++)
        ok = set_property(given, &written->items[i], err);
    ok = ok && (kvg_riak_type_define(name, given, arena, type, err) || blame(written, err));
    json_decref(given);
    return ok;
}

bool kvg_riak_configure_types(const kvg_setting *section, kvg_arena *arena,
                              kvg_riak_settings *settings, kvg_error *err)
{
    const kvg_setting *types = kvg_setting_find(section, "bucket_types");
    const size_t written_count = types != NULL ? types->count : 0;
    *settings = (kvg_riak_settings){0};
    if (!kvg_setting_check_map(types, NULL, err))
        return false;
    settings->types = KVG_NEW(arena, kvg_riak_type, KVG_COUNT(USUAL_TYPES) + written_count, err);
    if (settings->types == NULL)
        return false;
    for (size_t i = 0; i < KVG_COUNT(USUAL_TYPES); i++) {
        json_t *given = json_pack("{ss*}", "datatype", USUAL_TYPES[i].datatype);
        const bool ok = kvg_riak_type_define(kvg_text(USUAL_TYPES[i].name), given, arena,
                                             &settings->types[settings->type_count++], err);
        json_decref(given);
        if (!ok)
            return false;
    }
    for (size_t i = 0; i < written_count; i++)
        if (!configure_type(settings, &types->items[i], arena, err))
            return false;
    return true;
}
