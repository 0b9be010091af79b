#include "protocols/riak/model/props.h"

#include "gateway/base/msgpack.h"
#include "gateway/base/text.h"
#include "protocols/riak/model/hll.h"
#include "protocols/riak/model/refusal.h"

/* ---- What each property may be ---- */

/* Each returns Riak's word for what is wrong with the value, or NULL. */

static bool is_one_of(const json_t *value, const char *const *words)
{
    while (json_is_string(value) && *words != NULL)
        if (strcmp(json_string_value(value), *words++) == 0)
            return true;
    return false;
}

static const char *boolean(const json_t *value)
{
    return json_is_boolean(value) ? NULL : "not_boolean";
}

static const char *count(const json_t *value)
{
    return json_is_integer(value) && json_integer_value(value) >= 0 ? NULL : "not_integer";
}

static const char *positive(const json_t *value)
{
    return json_integer_value(value) > 0 ? NULL : "not_integer";
}

static const char *precision(const json_t *value)
{
    return json_integer_value(value) >= KVG_RIAK_LEAST_PRECISION &&
                   json_integer_value(value) <= KVG_RIAK_MOST_PRECISION
               ? NULL
               : "it must be an integer from 4 to 16";
}

static const char *quorum(const json_t *value)
{
    static const char *const words[] = {"one", "quorum", "all", "default", NULL};
    return count(value) == NULL || is_one_of(value, words) ? NULL : "not_valid_quorum";
}

static const char *hooks(const json_t *value)
{
    return json_is_array(value) ? NULL : "not_a_list";
}

static const char *sync_mode(const json_t *value)
{
    static const char *const words[] = {"backend", "one", "all", "default", NULL};
    return is_one_of(value, words) ? NULL : "not_valid_sync_param";
}

static kvg_riak_kind datatype_named(kvg_bytes name)
{
    for (kvg_riak_kind kind = KVG_RIAK_COUNTER; kind <= KVG_RIAK_HLL; kind++)
        if (kvg_bytes_equal(name, kvg_text(kvg_riak_kind_name(kind))))
            return kind;
    return KVG_RIAK_NO_DATATYPE;
}

static const char *datatype(const json_t *value)
{
    return json_is_string(value) && datatype_named(kvg_text(json_string_value(value)))
               ? NULL
               : "not one of counter, set, gset, map and hll";
}

static const char *anything(const json_t *value)
{
    return NULL;
}

#define PROPERTIES(X)                                                                              \
    X(allow_mult, boolean)                                                                         \
    X(backend, anything)                                                                           \
    X(basic_quorum, boolean)                                                                       \
    X(big_vclock, count)                                                                           \
    X(chash_keyfun, anything)                                                                      \
    X(consistent, boolean)                                                                         \
    X(datatype, datatype)                                                                          \
    X(dvv_enabled, boolean)                                                                        \
    X(dw, quorum)                                                                                  \
    X(hll_precision, precision)                                                                    \
    X(last_write_wins, boolean)                                                                    \
    X(linkfun, anything)                                                                           \
    X(n_val, positive)                                                                             \
    X(node_confirms, quorum)                                                                       \
    X(notfound_ok, boolean)                                                                        \
    X(old_vclock, count)                                                                           \
    X(postcommit, hooks)                                                                           \
    X(pr, quorum)                                                                                  \
    X(precommit, hooks)                                                                            \
    X(pw, quorum)                                                                                  \
    X(r, quorum)                                                                                   \
    X(rw, quorum)                                                                                  \
    X(search, boolean)                                                                             \
    X(search_index, anything)                                                                      \
    X(small_vclock, count)                                                                         \
    X(sync_on_write, sync_mode)                                                                    \
    X(w, quorum)                                                                                   \
    X(write_once, boolean)                                                                         \
    X(young_vclock, count)

#define NAME(name, rule) #name,
#define RULE(name, rule) rule,
const char *const kvg_riak_property_names[] = {PROPERTIES(NAME) NULL};

typedef const char *property_rule(const json_t *value);

static property_rule *rule_for(const char *name)
{
    static property_rule *const rules[] = {PROPERTIES(RULE)};
    for (size_t i = 0; i < KVG_COUNT(rules); i++)
        if (strcmp(name, kvg_riak_property_names[i]) == 0)
            return rules[i];
    return anything; /* Applications keep properties of their own. */
}

#define COMMON_DEFAULTS                                                                            \
    "\"basic_quorum\":false,\"big_vclock\":50,\"dw\":\"quorum\",\"last_write_wins\":false,"        \
    "\"n_val\":3,\"node_confirms\":0,\"notfound_ok\":true,\"old_vclock\":86400,\"postcommit\":[]," \
    "\"pr\":0,\"precommit\":[],\"pw\":0,\"r\":\"quorum\",\"rw\":\"quorum\",\"small_vclock\":50,"   \
    "\"sync_on_write\":\"backend\",\"w\":\"quorum\",\"young_vclock\":20,"                          \
    "\"chash_keyfun\":{\"mod\":\"riak_core_util\",\"fun\":\"chash_std_keyfun\"},"                  \
    "\"linkfun\":{\"mod\":\"riak_kv_wm_link_walker\",\"fun\":\"mapreduce_linkfun\"}"

json_t *kvg_riak_props_defaults(bool named_type)
{
    static const char untyped[] =
        "{\"allow_mult\":false,\"dvv_enabled\":false,\"write_once\":false," COMMON_DEFAULTS "}";
    static const char typed[] = "{\"allow_mult\":true,\"dvv_enabled\":true,\"active\":true,"
                                "\"claimant\":\"" KVG_RIAK_NODE "\"," COMMON_DEFAULTS "}";
    return json_loads(named_type ? typed : untyped, 0, NULL);
}

/* Riak takes 0, 1, "true" and "false" for booleans. */
static json_t *as_boolean(json_t *value)
{
    if (is_one_of(value, (const char *const[]){"true", "false", NULL}))
        return json_boolean(json_string_value(value)[0] == 't');
    if (count(value) == NULL && json_integer_value(value) <= 1)
        return json_boolean(json_integer_value(value));
    return value;
}

bool kvg_riak_props_check_implemented(const json_t *changes, kvg_error *err)
{
    const json_t *index = json_object_get(changes, "search_index");
    if (json_is_true(json_object_get(changes, "search")) ||
        (index != NULL && !is_one_of(index, (const char *const[]){"_dont_index_", NULL})))
        return kvg_fail(err, KVG_UNSUPPORTED, "search is not implemented");
    if (json_is_true(json_object_get(changes, "consistent")))
        return kvg_fail(err, KVG_UNSUPPORTED,
                        "strongly consistent buckets are not implemented; conditional writes are "
                        "atomic in every bucket");
    return true;
}

bool kvg_riak_props_check(json_t *changes, kvg_error *err)
{
    if (json_is_false(json_object_get(changes, "active")))
        return kvg_fail(err, KVG_INVALID, "a bucket type cannot be made inactive");
    /* Clients send back what they were shown, though these are not theirs to set. */
    json_object_del(changes, "name");
    json_object_del(changes, "active");
    json_object_del(changes, "claimant");
    kvg_buffer faults = {0};
    for (void *at = json_object_iter(changes); at; at = json_object_iter_next(changes, at)) {
        const char *name = json_object_iter_key(at);
        property_rule *rule = rule_for(name);
        if (rule == boolean)
            json_object_iter_set(changes, at, as_boolean(json_object_iter_value(at)));
        const char *fault = rule(json_object_iter_value(at));
        if (fault != NULL)
            kvg_buffer_printf(&faults, "%c\"%s\":\"%s\"", faults.size > 0 ? ',' : '{', name, fault);
    }
    kvg_bytes text;
    const bool ok = kvg_buffer_finish(&faults, &text, err) &&
                    (text.size == 0 ||
                     kvg_fail_protocol(err, KVG_RIAK_BAD_PROPERTIES, "%.*s}", KVG_PRINT(text)));
    kvg_buffer_free(&faults);
    return ok && kvg_riak_props_check_implemented(changes, err);
}

bool kvg_riak_props_check_change(const kvg_riak_props *before, const kvg_riak_props *after,
                                 kvg_error *err)
{
    const char *name;
    const char *fault;
    if (after->datatype != before->datatype) {
        name = "datatype";
        fault = "it is set once, when a bucket type is defined";
    } else if (after->write_once != before->write_once) {
        name = "write_once";
        fault = "it is set once, when a bucket type is defined";
    } else if (after->datatype == KVG_RIAK_HLL && after->hll_precision > before->hll_precision) {
        name = "hll_precision";
        fault = "it can be reduced, but never increased";
    } else if (after->datatype != KVG_RIAK_NO_DATATYPE && !after->allow_mult) {
        name = "allow_mult";
        fault = "it must be true in a bucket with a datatype";
    } else if (after->last_write_wins && after->dvv_enabled) {
        name = "last_write_wins";
        fault = "if it is true, dvv_enabled must be false";
    } else {
        return true;
    }
    return kvg_fail_protocol(err, KVG_RIAK_BAD_PROPERTIES, "{\"%s\":\"%s\"}", name, fault);
}

kvg_riak_policy kvg_riak_props_policy(const kvg_riak_props *props)
{
    if (!props->allow_mult || props->last_write_wins || props->write_once)
        return KVG_RIAK_KEEP_NONE;
    return props->dvv_enabled ? KVG_RIAK_KEEP_UNSEEN : KVG_RIAK_KEEP_ALL;
}

/* ---- Layers ---- */

static bool next_property(kvg_bytes *layer, kvg_bytes *name, kvg_bytes *json)
{
    uint32_t pairs;
    kvg_mp_read_map(layer, &pairs); /* There only before the first. */
    return kvg_mp_read_str(layer, name) && kvg_mp_read_str(layer, json);
}

static void apply_number(kvg_riak_props *props, kvg_bytes name, uint32_t number)
{
    if (kvg_bytes_equal(name, KVG_LITERAL("n_val")))
        props->n_val = number;
    if (kvg_bytes_equal(name, KVG_LITERAL("hll_precision")))
        props->hll_precision =
            (uint8_t)KVG_MAX(KVG_RIAK_LEAST_PRECISION, KVG_MIN(number, KVG_RIAK_MOST_PRECISION));
    for (size_t i = 0; i < KVG_RIAK_WRITE_QUORUMS; i++)
        if (number != KVG_RIAK_DEFAULT && kvg_bytes_equal(name, kvg_text(kvg_riak_quorum_names[i])))
            props->quorums[i] = number;
}

void kvg_riak_props_apply(kvg_riak_props *props, kvg_bytes layer)
{
    const struct {
        kvg_bytes name;
        bool *flag;
    } flags[] = {
        {KVG_LITERAL("allow_mult"), &props->allow_mult},
        {KVG_LITERAL("last_write_wins"), &props->last_write_wins},
        {KVG_LITERAL("dvv_enabled"), &props->dvv_enabled},
        {KVG_LITERAL("write_once"), &props->write_once},
        {KVG_LITERAL("precommit"), &props->precommit},
        {KVG_LITERAL("postcommit"), &props->postcommit},
    };
    kvg_bytes name;
    kvg_bytes json;
    while (next_property(&layer, &name, &json)) {
        for (size_t i = 0; i < KVG_COUNT(flags); i++)
            if (kvg_bytes_equal(name, flags[i].name))
                *flags[i].flag = !kvg_bytes_equal(json, KVG_LITERAL("false")) &&
                                 !kvg_bytes_equal(json, KVG_LITERAL("[]"));
        if (kvg_text_strip_prefix(&json, "\""))
            kvg_text_strip_suffix(&json, "\"");
        uint32_t number;
        if (kvg_bytes_equal(name, KVG_LITERAL("datatype")))
            props->datatype = datatype_named(json);
        else if (kvg_riak_quorum_read(json, &number))
            apply_number(props, name, number);
    }
}

bool kvg_riak_layer_read(kvg_bytes layer, json_t *into, kvg_error *err)
{
    kvg_bytes name;
    kvg_bytes json;
    while (next_property(&layer, &name, &json)) {
        json_t *value =
            json_loadb((const char *)json.data, json.size, JSON_DECODE_ANY | JSON_ALLOW_NUL, NULL);
        if (json_object_setn_new(into, (const char *)name.data, name.size, value) != 0)
            return kvg_fail_memory(err);
    }
    return into != NULL || kvg_fail_memory(err);
}

static int append_json(const char *text, size_t size, void *out)
{
    kvg_buffer_put(out, kvg_bytes_of(text, size));
    return 0;
}

void kvg_riak_put_json(kvg_buffer *out, const json_t *value)
{
    if (json_dump_callback(value, append_json, out, JSON_COMPACT | JSON_ENCODE_ANY) != 0)
        out->failed = true;
}

bool kvg_riak_props_check_size(size_t size, kvg_error *err)
{
    return size <= KVG_RIAK_MAX_LAYER_BYTES ||
           kvg_fail(err, KVG_TOO_LARGE, "properties may come to %d bytes",
                    KVG_RIAK_MAX_LAYER_BYTES);
}

bool kvg_riak_layer_write(json_t *props, kvg_arena *arena, kvg_bytes *out, kvg_error *err)
{
    kvg_buffer layer = kvg_buffer_in(arena);
    kvg_buffer text = kvg_buffer_in(arena);
    kvg_mp_put_map(&layer, json_object_size(props));
    for (void *at = json_object_iter(props); at; at = json_object_iter_next(props, at)) {
        text.size = 0;
        kvg_riak_put_json(&text, json_object_iter_value(at));
        kvg_mp_put_str(&layer, kvg_text(json_object_iter_key(at)));
        kvg_mp_put_str(&layer, kvg_buffer_bytes(&text));
    }
    layer.failed |= text.failed;
    return kvg_riak_props_check_size(layer.size, err) && kvg_buffer_finish(&layer, out, err);
}

static bool apply_update(const kvg_edit *edit, kvg_edit_call *call, kvg_error *err)
{
    const kvg_riak_props_update *update = (const kvg_riak_props_update *)edit;
    const kvg_bytes old = call->old != NULL ? call->old->value : (kvg_bytes){0};
    kvg_riak_props before = update->base;
    kvg_riak_props_apply(&before, old);
    kvg_riak_props after = before;
    kvg_riak_props_apply(&after, update->changes);
    json_t *merged = json_object();
    bool ok = kvg_riak_props_check_change(&before, &after, err) &&
              kvg_riak_layer_read(old, merged, err) &&
              kvg_riak_layer_read(update->changes, merged, err);
    /* These only repeat the type's definition, and must not outlast it. */
    json_object_del(merged, "datatype");
    json_object_del(merged, "write_once");
    ok = ok && kvg_riak_layer_write(merged, call->arena, &call->value, err);
    json_decref(merged);
    call->action = KVG_EDIT_PUT;
    return ok;
}

const kvg_edit kvg_riak_props_edit = {"riak properties", apply_update};
