#include "protocols/riak/http/call.h"

#include <stdarg.h>

#include "protocols/riak/wire/native_clock.h"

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

static bool is_given(const kvg_riak_call *call, const char *name)
{
    const kvg_bytes value = kvg_http_query_value(call->request->query, name);
    return value.data != NULL && !kvg_text_is(value, "default");
}

bool kvg_riak_flag(kvg_riak_call *call, const char *name, bool *out)
{
    if (!is_given(call, name))
        return true;
    const kvg_bytes value = kvg_http_query_value(call->request->query, name);
    *out = kvg_text_is(value, "true");
    return *out || kvg_text_is(value, "false") ||
           kvg_fail(call->err, KVG_INVALID, "%s query parameter must be true or false", name);
}

static bool read_quorum(kvg_riak_call *call, kvg_riak_quorum_id id)
{
    const kvg_bytes value = kvg_http_query_value(call->request->query, kvg_riak_quorum_names[id]);
    kvg_riak_quorum quorum;
    if (value.data == NULL)
        return true;
    if (!kvg_riak_quorum_read(value, &quorum))
        return kvg_fail(call->err, KVG_INVALID,
                        "%s query parameter must be an integer or one of the following words: "
                        "'one', 'quorum' or 'all'",
                        kvg_riak_quorum_names[id]);
    return kvg_riak_ask_quorum(&call->bucket, id, quorum, call->err);
}

bool kvg_riak_check_tuning(kvg_riak_call *call)
{
    if (call->request->query.size == 0)
        return true;
    for (kvg_riak_quorum_id id = 0; id < KVG_RIAK_QUORUMS; id++)
        if (!read_quorum(call, id))
            return false;
    const kvg_bytes timeout = kvg_http_query_value(call->request->query, "timeout");
    if (timeout.data != NULL && !kvg_text_read_number(timeout, &call->bucket.tuning.timeout_ms))
        return kvg_fail(call->err, KVG_INVALID, "Bad timeout value \"%.*s\"", KVG_PRINT(timeout));
    bool as_is = false;
    kvg_riak_tuning *tuning = &call->bucket.tuning;
    tuning->notfound_ok.given = is_given(call, "notfound_ok");
    tuning->basic_quorum.given = is_given(call, "basic_quorum");
    return kvg_riak_flag(call, "notfound_ok", &tuning->notfound_ok.value) &&
           kvg_riak_flag(call, "basic_quorum", &tuning->basic_quorum.value) &&
           kvg_riak_flag(call, "asis", &as_is) && (!as_is || kvg_riak_refuse_as_is(call->err));
}

/* ---- Clocks and paths ---- */

bool kvg_riak_read_clock(kvg_riak_call *call, const char *what, kvg_bytes text, kvg_bytes *token,
                         const kvg_riak_clock **out)
{
    *out = NULL;
    if (text.size == 0)
        return true;
    kvg_error *err = call->err;
    if (!kvg_text_read_base64(text, call->arena, token, err))
        return kvg_fail(err, err->code, "Invalid %s: %s", what, err->message);
    return kvg_riak_clock_take_back(what, *token, call->arena, out, err);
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

/* ---- Multipart bodies ---- */

void kvg_riak_begin_part(kvg_buffer *out, kvg_bytes boundary)
{
    kvg_buffer_printf(out, "\r\n--%.*s\r\n", KVG_PRINT(boundary));
}

void kvg_riak_begin_json_part(kvg_buffer *out, kvg_bytes boundary)
{
    kvg_riak_begin_part(out, boundary);
    kvg_buffer_put(out, KVG_LITERAL("Content-Type: " KVG_RIAK_JSON "\r\n\r\n"));
}

void kvg_riak_end_parts(kvg_buffer *out, kvg_bytes boundary)
{
    kvg_buffer_printf(out, "\r\n--%.*s--\r\n", KVG_PRINT(boundary));
}

void kvg_riak_reply_parts(kvg_riak_call *call, int status, kvg_bytes boundary,
                          const kvg_buffer *body)
{
    kvg_buffer type = kvg_buffer_in(call->arena);
    kvg_buffer_printf(&type, "multipart/mixed; boundary=%.*s", KVG_PRINT(boundary));
    kvg_http_add_header_buffer(call->request, "Content-Type", &type);
    kvg_http_reply_buffer(call->request, status, NULL, body);
}

bool kvg_riak_choose_boundary(kvg_riak_call *call, kvg_bytes *boundary, const char **type)
{
    if (!kvg_riak_random_token(call->arena, boundary, call->err))
        return false;
    *type = kvg_arena_printf(call->arena, call->err, "multipart/mixed;boundary=%.*s",
                             KVG_PRINT(*boundary));
    return *type != NULL;
}
