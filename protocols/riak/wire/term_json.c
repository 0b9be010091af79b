#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "gateway/base/text.h"
#include "protocols/riak/model/integer.h"
#include "protocols/riak/wire/json.h"
#include "protocols/riak/wire/term_codec.h"

/* ---- Reading ---- */

static bool put_value(kvg_buffer *out, json_t *value, unsigned depth, kvg_error *err);

static bool put_members(kvg_buffer *out, json_t *object, unsigned depth, kvg_error *err)
{
    for (void *at = json_object_iter(object); at; at = json_object_iter_next(object, at)) {
        const size_t pair = kvg_riak_term_begin(out, KVG_RIAK_TUPLE);
        kvg_riak_term_put(out, kvg_riak_text_of(kvg_text(json_object_iter_key(at))));
        if (!put_value(out, json_object_iter_value(at), depth, err))
            return false;
        kvg_riak_term_end(out, pair);
    }
    return true;
}

static kvg_riak_term_kind kind_of(const json_t *value)
{
    switch (json_typeof(value)) {
    case JSON_OBJECT:
        return KVG_RIAK_OBJECT;
    case JSON_ARRAY:
        return KVG_RIAK_LIST;
    case JSON_STRING:
        return KVG_RIAK_BINARY;
    default:
        return KVG_RIAK_ATOM;
    }
}

static bool put_value(kvg_buffer *out, json_t *value, unsigned depth, kvg_error *err)
{
    if (depth > KVG_RIAK_MAX_TERM_DEPTH)
        return kvg_fail(err, KVG_TOO_LARGE, "JSON may nest %d deep", KVG_RIAK_MAX_TERM_DEPTH);
    if (json_is_real(value)) {
        kvg_riak_term_put_real(out, json_real_value(value));
        return true;
    }
    const size_t before = out->size;
    size_t start = kvg_riak_term_begin(out, KVG_RIAK_INTEGER);
    if (kvg_riak_json_put_digits(out, value)) {
        kvg_riak_term_end(out, start);
        return out->size - start <= KVG_RIAK_MAX_DIGITS ||
               kvg_fail(err, KVG_TOO_LARGE, "an integer may have %d digits", KVG_RIAK_MAX_DIGITS);
    }
    out->size = before;
    start = kvg_riak_term_begin(out, kind_of(value));
    if (kind_of(value) == KVG_RIAK_ATOM)
        kvg_buffer_put(out, kvg_text(json_is_null(value)   ? "null"
                                     : json_is_true(value) ? "true"
                                                           : "false"));
    kvg_buffer_put(out, kvg_riak_json_text(value));
    bool ok = put_members(out, value, depth + 1, err);
    for (size_t i = 0; ok && i < json_array_size(value); i++)
        ok = put_value(out, json_array_get(value, i), depth + 1, err);
    kvg_riak_term_end(out, start);
    return ok;
}

bool kvg_riak_term_from_json(kvg_bytes text, kvg_arena *arena, kvg_riak_term *out, kvg_error *err)
{
    json_t *json = kvg_riak_json_read(text, arena, err);
    kvg_buffer written = kvg_buffer_in(arena);
    const bool ok = json != NULL && put_value(&written, json, 0, err) &&
                    kvg_riak_term_finish(&written, out, err);
    json_decref(json);
    return ok;
}

/* ---- Writing ---- */

/* With the fewest digits that give it back. */
static void put_real(kvg_buffer *out, double real)
{
    char text[32] = "null";
    for (int digits = 15; isfinite(real) && digits <= 17; digits++) {
        snprintf(text, sizeof text, "%.*g", digits, real);
        if (strtod(text, NULL) == real)
            break;
    }
    kvg_buffer_printf(out, "%s%s", text, strpbrk(text, ".en") == NULL ? ".0" : "");
}

static bool names_object(kvg_riak_term term, kvg_riak_target *out)
{
    return term.kind == KVG_RIAK_TUPLE && kvg_riak_target_read(term, out);
}

static bool is_member(kvg_riak_term term)
{
    kvg_riak_term pair[2];
    return term.kind == KVG_RIAK_TUPLE && kvg_riak_term_split(term, pair, 2) == 2 &&
           (pair[0].kind == KVG_RIAK_BINARY || pair[0].kind == KVG_RIAK_ATOM) &&
           !names_object(term, &(kvg_riak_target){0});
}

static bool has_only_members(kvg_bytes run)
{
    bool only = run.size > 0;
    for (kvg_riak_term item; only && kvg_riak_term_next(&run, &item);)
        only = is_member(item);
    return only;
}

static void put_member(kvg_buffer *out, kvg_riak_term member)
{
    kvg_riak_term pair[2];
    kvg_riak_term_split(member, pair, 2);
    kvg_text_put_json_string(out, pair[0].body);
    kvg_buffer_put_byte(out, ':');
    kvg_riak_term_to_json(out, pair[1]);
}

static void put_parts(kvg_buffer *out, kvg_bytes run, bool as_object)
{
    kvg_buffer_put_byte(out, as_object ? '{' : '[');
    for (kvg_riak_term item; kvg_riak_term_next(&run, &item);) {
        (as_object ? put_member : kvg_riak_term_to_json)(out, item);
        if (run.size > 0)
            kvg_buffer_put_byte(out, ',');
    }
    kvg_buffer_put_byte(out, as_object ? '}' : ']');
}

static void put_tuple(kvg_buffer *out, kvg_riak_term tuple)
{
    kvg_riak_target target;
    if (names_object(tuple, &target)) {
        kvg_buffer list = {0};
        kvg_riak_target_put_list(&list, &target);
        out->failed |= list.failed;
        if (!list.failed)
            put_parts(out, kvg_bytes_after(kvg_buffer_bytes(&list), KVG_RIAK_TERM_HEAD_BYTES),
                      false);
        kvg_buffer_free(&list);
    } else if (is_member(tuple)) {
        kvg_buffer_put_byte(out, '{');
        put_member(out, tuple);
        kvg_buffer_put_byte(out, '}');
    } else {
        put_parts(out, tuple.body, false);
    }
}

void kvg_riak_term_to_json(kvg_buffer *out, kvg_riak_term term)
{
    if (term.kind == KVG_RIAK_REAL)
        put_real(out, kvg_riak_term_real(term));
    else if (term.kind == KVG_RIAK_TUPLE)
        put_tuple(out, term);
    else if (kvg_riak_term_has_parts(term))
        put_parts(out, term.body, term.kind == KVG_RIAK_OBJECT || has_only_members(term.body));
    else if (term.kind == KVG_RIAK_INTEGER ||
             (term.kind == KVG_RIAK_ATOM &&
              (kvg_riak_term_is(term, "null") || kvg_riak_term_is(term, "true") ||
               kvg_riak_term_is(term, "false"))))
        kvg_buffer_put(out, term.body);
    else
        kvg_text_put_json_string(out, term.body);
}
