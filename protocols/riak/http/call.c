#include "protocols/riak/http/call.h"

#include <stdarg.h>

#include "protocols/riak/model/refusal.h"

bool kvg_riak_answer(kvg_riak_call *call, int status, const char *type, const char *format, ...)
{
    enum { MOST_BYTES = 2 * KVG_ERROR_MESSAGE_BYTES }; /* It may quote any amount of the request. */
    kvg_buffer body = kvg_buffer_in(call->arena);
    char *room = (char *)kvg_buffer_reserve(&body, MOST_BYTES);
    if (room != NULL) {
        va_list arguments;
        va_start(arguments, format);
        vsnprintf(room, MOST_BYTES, format, arguments);
        va_end(arguments);
        body.size = strlen(room);
    }
    kvg_http_reply_buffer(call->request, status, type, &body);
    call->answered = true;
    return false;
}

bool kvg_riak_refuse(kvg_riak_call *call, int status, const char *cause)
{
    kvg_http_refuse(call->request, status, cause);
    call->answered = true;
    return false;
}

/* ---- Parameters ---- */

bool kvg_riak_parameter(kvg_riak_call *call, const char *name, kvg_bytes *out)
{
    return kvg_http_unescape(kvg_http_query_value(call->request->query, name), call->arena, out,
                             call->err);
}

bool kvg_riak_flag(kvg_riak_call *call, const char *name, bool *out)
{
    const kvg_bytes value = kvg_http_query_value(call->request->query, name);
    if (value.data == NULL || kvg_text_is(value, "default"))
        return true;
    *out = kvg_text_is(value, "true");
    return *out || kvg_text_is(value, "false") ||
           kvg_fail(call->err, KVG_INVALID, "%s query parameter must be true or false", name);
}

static bool check_quorum(kvg_riak_call *call, const char *name)
{
    const kvg_bytes value = kvg_http_query_value(call->request->query, name);
    if (value.data == NULL || kvg_text_is(value, "one") || kvg_text_is(value, "quorum") ||
        kvg_text_is(value, "all") || kvg_text_is(value, "default"))
        return true;
    uint64_t copies;
    if (!kvg_text_read_number(value, &copies))
        return kvg_fail(call->err, KVG_INVALID,
                        "%s query parameter must be an integer or one of the following words: "
                        "'one', 'quorum' or 'all'",
                        name);
    return copies <= 1 ||
           (kvg_riak_load_props(&call->bucket, call->err) &&
            (copies <= call->bucket.props.n_val ||
             kvg_fail_protocol(call->err, KVG_RIAK_BAD_QUORUM,
                               "Specified w/dw/pw/node_confirms values invalid for bucket n value "
                               "of %zu",
                               (size_t)call->bucket.props.n_val)));
}

bool kvg_riak_check_tuning(kvg_riak_call *call)
{
    static const char *const quorums[] = {"r", "pr", "w", "dw", "pw", "rw", "node_confirms"};
    if (call->request->query.size == 0)
        return true;
    for (size_t i = 0; i < KVG_COUNT(quorums); i++)
        if (!check_quorum(call, quorums[i]))
            return false;
    const kvg_bytes timeout = kvg_http_query_value(call->request->query, "timeout");
    if (timeout.data != NULL && !kvg_text_read_number(timeout, &call->timeout_ms))
        return kvg_fail(call->err, KVG_INVALID, "Bad timeout value \"%.*s\"", KVG_PRINT(timeout));
    bool as_is = false;
    return kvg_riak_flag(call, "notfound_ok", &(bool){0}) &&
           kvg_riak_flag(call, "basic_quorum", &(bool){0}) && kvg_riak_flag(call, "asis", &as_is) &&
           (!as_is || kvg_fail(call->err, KVG_UNSUPPORTED, "asis writes are not implemented"));
}

/* ---- Clocks and paths ---- */

bool kvg_riak_read_clock(kvg_riak_call *call, const char *what, kvg_bytes text,
                         const kvg_riak_clock **out)
{
    *out = NULL;
    if (text.size == 0)
        return true;
    kvg_error *err = call->err;
    kvg_riak_clock *clock = KVG_NEW(call->arena, kvg_riak_clock, 1, err);
    kvg_bytes encoded;
    if (clock == NULL || !kvg_text_read_base64(text, call->arena, &encoded, err) ||
        !kvg_riak_clock_read(&encoded, call->arena, clock, err))
        return kvg_fail(err, err->code, "Invalid %s: %s", what, err->message);
    *out = clock;
    return true;
}

void kvg_riak_put_clock(kvg_buffer *out, kvg_riak_clock clock, kvg_arena *arena)
{
    kvg_buffer encoded = kvg_buffer_in(arena);
    kvg_riak_clock_write(&encoded, clock);
    kvg_text_put_base64(out, kvg_buffer_bytes(&encoded));
    out->failed |= encoded.failed;
}

void kvg_riak_put_path(kvg_buffer *out, kvg_riak_url_style style, kvg_bytes bucket, kvg_bytes key)
{
    const bool old = style == KVG_RIAK_URL_RIAK;
    kvg_buffer_put(out, old ? KVG_LITERAL("/riak/") : KVG_LITERAL("/buckets/"));
    kvg_http_put_escaped(out, bucket);
    if (key.size == 0)
        return;
    kvg_buffer_put(out, old ? KVG_LITERAL("/") : KVG_LITERAL("/keys/"));
    kvg_http_put_escaped(out, key);
}

bool kvg_riak_generate_key(kvg_riak_call *call)
{
    kvg_buffer key = kvg_buffer_in(call->arena);
    kvg_riak_put_random_token(&key);
    return kvg_buffer_finish(&key, &call->key, call->err);
}

void kvg_riak_add_location(kvg_riak_call *call)
{
    kvg_buffer path = kvg_buffer_in(call->arena);
    if (call->style == KVG_RIAK_URL_TYPES) {
        kvg_buffer_put(&path, KVG_LITERAL("/types/"));
        kvg_http_put_escaped(&path, call->bucket.type->name);
    }
    kvg_riak_put_path(&path, call->style, call->bucket.name, call->key);
    kvg_http_add_header_buffer(call->request, "Location", &path);
}

json_t *kvg_riak_parse_json(kvg_bytes body, json_error_t *problem)
{
    kvg_text_strip_prefix(&body, "\xef\xbb\xbf"); /* The byte-order mark that some editors save. */
    return json_loadb(body.size > 0 ? (const char *)body.data : "", body.size,
                      JSON_DECODE_ANY | JSON_ALLOW_NUL, problem);
}
