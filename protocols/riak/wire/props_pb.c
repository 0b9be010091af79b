#include "protocols/riak/wire/props_pb.h"

#include "gateway/base/json.h"
#include "protocols/riak/wire/json.h"
#include "protocols/riak/wire/protobuf.h"

/* HOOKS are followed by a flag, which tells an empty list from none. */
typedef enum { UNUSED, COUNT, FLAG, QUORUM, REPLICATION, TEXT, FUNCTION, HOOKS } form;

static const struct {
    const char *name;
    form form;
} FIELDS[] = {
    [1] = {"n_val", COUNT},
    {"allow_mult", FLAG},
    {"last_write_wins", FLAG},
    {"precommit", HOOKS},
    [6] = {"postcommit", HOOKS},
    [8] = {"chash_keyfun", FUNCTION},
    {"linkfun", FUNCTION},
    {"old_vclock", COUNT},
    {"young_vclock", COUNT},
    {"big_vclock", COUNT},
    {"small_vclock", COUNT},
    {"pr", QUORUM},
    {"r", QUORUM},
    {"w", QUORUM},
    {"pw", QUORUM},
    {"dw", QUORUM},
    {"rw", QUORUM},
    {"basic_quorum", FLAG},
    {"notfound_ok", FLAG},
    {"backend", TEXT},
    {"search", FLAG},
    {"repl", REPLICATION},
    {"search_index", TEXT},
    {"datatype", TEXT},
    {"consistent", FLAG},
    {"write_once", FLAG},
    {"hll_precision", COUNT},
};

enum { HOOK_FUNCTION = 1, HOOK_NAME };
enum { NEVER, REALTIME, FULLSYNC, ALWAYS };
static const char *const MODES[] = {[REALTIME] = "realtime", [FULLSYNC] = "fullsync"};

bool kvg_riak_pb_carries_property(const char *name)
{
    for (unsigned field = 1; field < KVG_COUNT(FIELDS); field++)
        if (FIELDS[field].form != UNUSED && strcmp(FIELDS[field].name, name) == 0)
            return true;
    return false;
}

/* ---- Reading. Each gives NULL for what is malformed, or is not UTF-8. ---- */

static json_t *text_of(kvg_bytes text)
{
    return json_stringn((const char *)text.data, text.size);
}

static json_t *read_function(kvg_bytes encoded, kvg_error *err)
{
    kvg_riak_pb_message names;
    if (!kvg_riak_pb_read(encoded, "RpbModFun", "BB", &names, err))
        return NULL;
    return json_pack("{soso}", "mod", text_of(kvg_riak_pb_bytes(&names, 1)), "fun",
                     text_of(kvg_riak_pb_bytes(&names, 2)));
}

static json_t *read_hook(kvg_bytes encoded, kvg_error *err)
{
    kvg_riak_pb_message hook;
    if (!kvg_riak_pb_read(encoded, "RpbCommitHook", "bb", &hook, err))
        return NULL;
    return kvg_riak_pb_has(&hook, HOOK_FUNCTION)
               ? read_function(kvg_riak_pb_bytes(&hook, HOOK_FUNCTION), err)
               : json_pack("{so}", "name", text_of(kvg_riak_pb_bytes(&hook, HOOK_NAME)));
}

static json_t *read_hooks(kvg_bytes rest, unsigned field, kvg_error *err)
{
    json_t *hooks = json_array();
    for (kvg_bytes hook; hooks != NULL && kvg_riak_pb_next(&rest, field, &hook);)
        kvg_json_append(&hooks, read_hook(hook, err));
    return hooks;
}

static json_t *read_value(const kvg_riak_pb_message *props, unsigned field, kvg_error *err)
{
    const form kind = FIELDS[field].form;
    if (kind == HOOKS)
        return read_hooks(props->encoded, field, err);
    if (kind == FUNCTION)
        return read_function(kvg_riak_pb_bytes(props, field), err);
    if (kind == TEXT)
        return text_of(kvg_riak_pb_bytes(props, field));
    const uint32_t number = (uint32_t)kvg_riak_pb_number(props, field);
    if (kind == QUORUM && kvg_riak_quorum_word(number) != NULL)
        return json_string(kvg_riak_quorum_word(number));
    if (kind == REPLICATION && (number == REALTIME || number == FULLSYNC))
        return json_string(MODES[number]);
    return kind == FLAG || kind == REPLICATION ? json_boolean(number != 0) : json_integer(number);
}

json_t *kvg_riak_props_from_pb(kvg_bytes encoded, kvg_error *err)
{
    kvg_riak_pb_message props;
    if (!kvg_riak_props_check_size(encoded.size, err) ||
        !kvg_riak_pb_read(encoded, "RpbBucketProps", "nnnbnbnbbnnnnnnnnnnnnbnnbbnnn", &props, err))
        return NULL;
    json_t *changes = json_object();
    for (unsigned field = 1; field < KVG_COUNT(FIELDS); field++) {
        const bool given = kvg_riak_pb_has(&props, field) ||
                           (FIELDS[field].form == HOOKS && kvg_riak_pb_number(&props, field + 1));
        if (given && FIELDS[field].form != UNUSED &&
            json_object_set_new(changes, FIELDS[field].name, read_value(&props, field, err)) != 0) {
            kvg_fail(err, KVG_INVALID, "the property %s is malformed, or is not UTF-8",
                     FIELDS[field].name);
            json_decref(changes);
            return NULL;
        }
    }
    if (changes == NULL)
        kvg_fail_memory(err);
    return changes;
}

/* ---- Writing ---- */

static void put_function(kvg_buffer *out, unsigned field, const json_t *function)
{
    const json_t *module = json_object_get(function, "mod");
    if (module != NULL)
        kvg_riak_pb_put_pair(out, field, kvg_riak_json_text(module),
                             kvg_riak_json_text(json_object_get(function, "fun")));
}

static void put_hooks(kvg_buffer *out, unsigned field, const json_t *hooks)
{
    for (size_t i = 0; i < json_array_size(hooks); i++) {
        const json_t *name = json_object_get(json_array_get(hooks, i), "name");
        const kvg_riak_pb_mark hook = kvg_riak_pb_begin(out, field, 0);
        put_function(out, HOOK_FUNCTION, json_array_get(hooks, i));
        if (name != NULL)
            kvg_riak_pb_put_bytes(out, HOOK_NAME, kvg_riak_json_text(name));
        kvg_riak_pb_end(out, hook);
    }
    kvg_riak_pb_put_number(out, field + 1, true);
}

static uint64_t number_of(const json_t *value, form kind)
{
    kvg_riak_quorum word;
    if (kind == QUORUM && kvg_riak_quorum_read(kvg_riak_json_text(value), &word))
        return word;
    if (kind != REPLICATION)
        return kind == FLAG ? json_is_true(value)
                            : KVG_MIN((uint64_t)json_integer_value(value), KVG_RIAK_MAX_COUNT);
    for (unsigned mode = REALTIME; mode <= FULLSYNC; mode++)
        if (kvg_bytes_equal(kvg_riak_json_text(value), kvg_text(MODES[mode])))
            return mode;
    return json_is_false(value) ? NEVER : ALWAYS;
}

void kvg_riak_props_to_pb(kvg_buffer *out, const json_t *props)
{
    for (unsigned field = 1; field < KVG_COUNT(FIELDS); field++) {
        const form kind = FIELDS[field].form;
        const json_t *value = kind != UNUSED ? json_object_get(props, FIELDS[field].name) : NULL;
        if (value == NULL)
            continue;
        if (kind == HOOKS)
            put_hooks(out, field, value);
        else if (kind == FUNCTION)
            put_function(out, field, value);
        else if (kind == TEXT)
            kvg_riak_pb_put_bytes(out, field, kvg_riak_json_text(value));
        else
            kvg_riak_pb_put_number(out, field, number_of(value, kind));
    }
}
