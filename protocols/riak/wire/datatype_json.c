#include "protocols/riak/wire/datatype_json.h"

#include <inttypes.h>

#include "gateway/base/text.h"
#include "protocols/riak/model/integer.h"
#include "protocols/riak/model/props.h"
#include "protocols/riak/wire/json.h"

/* ---- Changes ---- */

typedef struct {
    kvg_arena *arena;
    kvg_error *err;
} reading;

static bool fail_operation(const reading *r, const kvg_riak_change *change, const json_t *json)
{
    kvg_buffer text = kvg_buffer_in(r->arena);
    kvg_riak_put_json(&text, json);
    return kvg_fail(r->err, KVG_INVALID, "Invalid operation on datatype '%s': %.*s",
                    kvg_riak_kind_name(change->label.kind), KVG_PRINT(kvg_buffer_bytes(&text)));
}

static bool is_word(const json_t *json, const char *word)
{
    return kvg_bytes_equal(kvg_riak_json_text(json), kvg_text(word));
}

/* The member `name`, if it is the object's only one. */
static json_t *only_member(const json_t *json, const char *name)
{
    return json_object_size(json) == 1 ? json_object_get(json, name) : NULL;
}

/* The JSON does not last, so the name is copied. */
static kvg_riak_change *add_child(const reading *r, kvg_riak_change *parent, kvg_riak_label label,
                                  bool remove)
{
    return kvg_arena_copy(r->arena, label.name, &label.name, r->err)
               ? kvg_riak_change_add(parent, label, remove, r->arena, r->err)
               : NULL;
}

static bool read_counter(const reading *r, json_t *json, kvg_riak_change *out)
{
    const json_t *up = only_member(json, "increment");
    const json_t *down = only_member(json, "decrement");
    const json_t *amount = up != NULL ? up : down != NULL ? down : json;
    kvg_buffer digits = kvg_buffer_in(r->arena);
    if (is_word(json, "increment") || is_word(json, "decrement"))
        kvg_buffer_put(&digits, kvg_text(is_word(json, "increment") ? "1" : "-1"));
    else
        kvg_riak_json_put_digits(&digits, amount);
    if (!kvg_buffer_finish(&digits, &out->payload, r->err) ||
        !kvg_riak_integer_read(out->payload, r->arena, &out->payload, r->err))
        return r->err->code == KVG_INVALID && fail_operation(r, out, json);
    return down == NULL || kvg_riak_integer_negate(out->payload, r->arena, &out->payload, r->err);
}

static bool read_register(const reading *r, json_t *json, kvg_riak_change *out)
{
    const json_t *value = json_is_object(json) ? only_member(json, "assign") : json;
    return json_is_string(value)
               ? kvg_arena_copy(r->arena, kvg_riak_json_text(value), &out->payload, r->err)
               : fail_operation(r, out, json);
}

static bool read_flag(const reading *r, json_t *json, kvg_riak_change *out)
{
    const bool disables = is_word(json, "disable");
    if (!disables && !is_word(json, "enable"))
        return fail_operation(r, out, json);
    return add_child(r, out, (kvg_riak_label){.kind = KVG_RIAK_MEMBER}, disables) != NULL;
}

/* A map's field is written NAME_KIND. */
static bool read_label(const reading *r, kvg_riak_kind parent, kvg_bytes text, kvg_riak_label *out)
{
    *out = (kvg_riak_label){text, KVG_RIAK_MEMBER};
    if (parent != KVG_RIAK_MAP)
        return true;
    for (out->kind = KVG_RIAK_COUNTER; out->kind < KVG_RIAK_MEMBER; out->kind++) {
        out->name = text;
        if (kvg_riak_kind_may_hold(parent, out->kind) &&
            kvg_text_strip_suffix(&out->name, kvg_riak_kind_name(out->kind)) &&
            kvg_text_strip_suffix(&out->name, "_"))
            return true;
    }
    return kvg_fail(r->err, KVG_INVALID, "Invalid map field name '%.*s'", KVG_PRINT(text));
}

/* Adds a child for each of `names`: a string, or an array of them. `whole` is the operation. */
static bool read_names(const reading *r, const json_t *whole, const json_t *names, bool remove,
                       kvg_riak_change *out)
{
    const bool several = json_is_array(names);
    for (size_t i = 0; i < (several ? json_array_size(names) : 1); i++) {
        const json_t *name = several ? json_array_get(names, i) : names;
        kvg_riak_label label;
        if (!json_is_string(name))
            return fail_operation(r, out, whole);
        if (!read_label(r, out->label.kind, kvg_riak_json_text(name), &label) ||
            add_child(r, out, label, remove) == NULL)
            return false;
    }
    return true;
}

static bool read_change(const reading *r, json_t *json, unsigned depth, kvg_riak_change *out);

static bool read_updates(const reading *r, json_t *updates, unsigned depth, kvg_riak_change *out)
{
    for (void *at = json_object_iter(updates); at; at = json_object_iter_next(updates, at)) {
        kvg_riak_label label;
        if (!read_label(r, KVG_RIAK_MAP, kvg_text(json_object_iter_key(at)), &label))
            return false;
        kvg_riak_change *child = add_child(r, out, label, false);
        if (child == NULL || !read_change(r, json_object_iter_value(at), depth + 1, child))
            return false;
    }
    return true;
}

/* PHP writes an empty object as an empty array. */
static bool is_object(const json_t *json)
{
    return json_is_object(json) || (json_is_array(json) && json_array_size(json) == 0);
}

static bool read_collection(const reading *r, json_t *json, unsigned depth, kvg_riak_change *out)
{
    const kvg_riak_kind kind = out->label.kind;
    const bool removes = kvg_riak_kind_has_context(kind);
    if (!is_object(json))
        return fail_operation(r, out, json);
    for (void *at = json_object_iter(json); at; at = json_object_iter_next(json, at)) {
        kvg_bytes verb = kvg_text(json_object_iter_key(at));
        json_t *value = json_object_iter_value(at);
        const bool fits = kind == KVG_RIAK_MAP ||
                          kvg_text_strip_suffix(&verb, "_all") == (bool)json_is_array(value);
        bool ok;
        if (fits && kind != KVG_RIAK_MAP && kvg_bytes_equal(verb, KVG_LITERAL("add")))
            ok = read_names(r, json, value, false, out);
        else if (fits && removes && kvg_bytes_equal(verb, KVG_LITERAL("remove")))
            ok = read_names(r, json, value, true, out);
        else if (kind == KVG_RIAK_MAP && kvg_bytes_equal(verb, KVG_LITERAL("update")) &&
                 is_object(value))
            ok = read_updates(r, value, depth, out);
        else
            ok = fail_operation(r, out, json);
        if (!ok)
            return false;
    }
    kvg_riak_change_sort(out);
    return true;
}

static bool read_change(const reading *r, json_t *json, unsigned depth, kvg_riak_change *out)
{
    if (!kvg_riak_change_check_depth(depth, r->err))
        return false;
    switch (out->label.kind) {
    case KVG_RIAK_COUNTER:
        return read_counter(r, json, out);
    case KVG_RIAK_REGISTER:
        return read_register(r, json, out);
    case KVG_RIAK_FLAG:
        return read_flag(r, json, out);
    default:
        return read_collection(r, json, depth, out);
    }
}

bool kvg_riak_change_from_json(kvg_bytes body, kvg_riak_kind kind, kvg_arena *arena,
                               kvg_riak_change *out, kvg_bytes *context, kvg_error *err)
{
    json_t *json = kvg_riak_json_read(body, arena, err);
    if (json == NULL)
        return false;
    *out = (kvg_riak_change){.label.kind = kind};
    const json_t *given = json_object_get(json, "context");
    bool ok = given == NULL || json_is_null(given) || json_is_string(given)
                  ? kvg_arena_copy(arena, kvg_riak_json_text(given), context, err)
                  : kvg_fail(err, KVG_INVALID, "Invalid context: it is not a string");
    json_object_del(json, "context");
    ok = ok && read_change(&(reading){arena, err}, json, 0, out);
    json_decref(json);
    return ok;
}

/* ---- Values ---- */

static void put_field_name(kvg_buffer *out, const kvg_riak_label *label)
{
    kvg_text_put_json_string(out, label->name);
    out->size -= !out->failed; /* Reopens the string. */
    kvg_buffer_printf(out, "_%s\":", kvg_riak_kind_name(label->kind));
}

bool kvg_riak_value_to_json(const kvg_riak_node *node, kvg_arena *arena, kvg_buffer *out,
                            kvg_error *err)
{
    kvg_bytes total;
    uint64_t estimate;
    switch (node->label.kind) {
    case KVG_RIAK_COUNTER:
        if (!kvg_riak_counter_value(node, arena, &total, err))
            return false;
        kvg_buffer_put(out, total);
        return true;
    case KVG_RIAK_HLL:
        if (!kvg_riak_hll_value(node, arena, &estimate, err))
            return false;
        kvg_buffer_printf(out, "%" PRIu64, estimate);
        return true;
    case KVG_RIAK_FLAG:
        kvg_buffer_put(out, kvg_text(node->child_count > 0 ? "true" : "false"));
        return true;
    case KVG_RIAK_REGISTER:
        kvg_text_put_json_string(out, kvg_riak_register_value(node));
        return true;
    case KVG_RIAK_MEMBER:
        kvg_text_put_json_string(out, node->label.name);
        return true;
    default:
        break;
    }
    const bool is_map = node->label.kind == KVG_RIAK_MAP;
    kvg_buffer_put_byte(out, is_map ? '{' : '[');
    for (size_t i = 0; i < node->child_count; i++) {
        if (i > 0)
            kvg_buffer_put_byte(out, ',');
        if (is_map)
            put_field_name(out, &node->children[i].label);
        if (!kvg_riak_value_to_json(&node->children[i], arena, out, err))
            return false;
    }
    kvg_buffer_put_byte(out, is_map ? '}' : ']');
    return true;
}
