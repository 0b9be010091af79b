/* The resources of data types, and of the counters that came before them. */
#include "protocols/riak/http/call.h"
#include "protocols/riak/model/integer.h"
#include "protocols/riak/upstream/translate.h"
#include "protocols/riak/wire/datatype_json.h"

static bool view_of(kvg_riak_call *call, const kvg_riak_object *object, kvg_riak_kind kind,
                    kvg_riak_view *out)
{
    out->token = (kvg_bytes){0};
    return kvg_riak_object_state(object, kind, call->arena, &out->state, &out->found, call->err);
}

static bool fetch(kvg_riak_call *call, kvg_riak_kind kind, kvg_riak_view *out)
{
    kvg_riak_object object;
    return call->bucket.upstream != NULL
               ? kvg_riak_upstream_fetch(&call->bucket, call->key, kind, out, call->err)
               : kvg_riak_get(&call->bucket, call->key, &object, call->err) &&
                     view_of(call, &object, kind, out);
}

/* Appends the data type's value as JSON. Fails with KVG_ABSENT if there is none. */
static bool put_value(kvg_riak_call *call, const kvg_riak_view *view, kvg_buffer *out)
{
    return view->found ? kvg_riak_value_to_json(&view->state.root, call->arena, out, call->err)
                       : kvg_fail(call->err, KVG_ABSENT, "not found");
}

/* A failure to show a write must not pass for a failure to make it. */
static bool fail_to_show(kvg_riak_call *call)
{
    return call->request->method == KVG_HTTP_POST &&
           kvg_fail(call->err, KVG_OUTCOME_UNKNOWN, "%s", call->err->message);
}

/* `out` is optional. */
static bool apply(kvg_riak_call *call, kvg_riak_update *edit, kvg_riak_view *out)
{
    kvg_riak_bucket *bucket = &call->bucket;
    if (bucket->upstream != NULL)
        return kvg_riak_upstream_update(bucket, call->key, edit, out, call->err);
    kvg_riak_object object;
    return kvg_riak_change_datatype(bucket, call->key, edit, out != NULL ? &object : NULL,
                                    call->err) &&
           (out == NULL || view_of(call, &object, edit->change->label.kind, out) ||
            fail_to_show(call));
}

static bool show(kvg_riak_call *call, const kvg_riak_view *view, bool with_context, int status)
{
    const kvg_riak_kind kind = call->bucket.props.datatype;
    kvg_buffer body = kvg_buffer_in(call->arena);
    kvg_buffer_printf(&body, "{\"type\":\"%s\",\"value\":", kvg_riak_kind_name(kind));
    if (!put_value(call, view, &body)) {
        if (call->err->code != KVG_ABSENT)
            return fail_to_show(call);
        return kvg_riak_answer(call, 404, KVG_RIAK_JSON, "{\"type\":\"%s\",\"error\":\"notfound\"}",
                               kvg_riak_kind_name(kind));
    }
    if (with_context && kvg_riak_kind_has_context(kind)) {
        kvg_buffer_put(&body, KVG_LITERAL(",\"context\":\""));
        kvg_riak_clock_put_base64(&body, view->state.clock, view->token, call->arena);
        kvg_buffer_put_byte(&body, '"');
    }
    kvg_buffer_put_byte(&body, '}');
    kvg_http_reply_buffer(call->request, status, KVG_RIAK_JSON, &body);
    return true;
}

static bool update(kvg_riak_call *call, bool with_context)
{
    const bool creates_key = call->key.size == 0;
    bool returns_body = false;
    kvg_riak_change change;
    kvg_riak_update edit = {.change = &change};
    kvg_bytes context;
    kvg_riak_view view = {0};
    if (!kvg_riak_flag(call, "returnbody", &returns_body) ||
        !kvg_riak_change_from_json(call->request->body, call->bucket.props.datatype, call->arena,
                                   &change, &context, call->err) ||
        !kvg_riak_read_clock(call, "context", context, &edit.token, &edit.context) ||
        (creates_key && !kvg_riak_random_token(call->arena, &call->key, call->err)) ||
        !apply(call, &edit, returns_body ? &view : NULL))
        return false;
    if (creates_key)
        kvg_riak_add_location(call);
    if (returns_body)
        return show(call, &view, with_context, creates_key ? 201 : 200);
    kvg_http_reply(call->request, creates_key ? 201 : 204, NULL, (kvg_bytes){0});
    return true;
}

static bool redirect_to_counter(kvg_riak_call *call)
{
    kvg_buffer path = kvg_buffer_in(call->arena);
    kvg_riak_put_path(&path, KVG_RIAK_URL_BUCKETS, call->bucket.name, (kvg_bytes){0});
    kvg_buffer_put(&path, KVG_LITERAL("/counters/"));
    kvg_http_put_escaped(&path, call->key);
    kvg_http_add_header_buffer(call->request, "Location", &path);
    return kvg_riak_answer(call, 301, KVG_RIAK_TEXT,
                           "Counters in the default bucket-type should use the legacy URL\n");
}

bool kvg_riak_http_datatype(kvg_riak_call *call)
{
    kvg_riak_bucket *bucket = &call->bucket;
    if (kvg_riak_bucket_is_untyped(bucket))
        return redirect_to_counter(call);
    bool with_context = true;
    if (!kvg_riak_check_tuning(call) || !kvg_riak_flag(call, "include_context", &with_context) ||
        (call->request->method == KVG_HTTP_POST && !kvg_riak_check_writable(bucket, call->err)) ||
        !kvg_riak_load_props(bucket, call->err))
        return false;
    if (!bucket->props.allow_mult)
        return kvg_riak_answer(call, 403, KVG_RIAK_TEXT, "Bucket must be allow_mult=true\n");
    if (bucket->props.datatype == KVG_RIAK_NO_DATATYPE)
        return kvg_riak_answer(call, 403, KVG_RIAK_TEXT,
                               "Bucket datatype 'undefined' is not a supported type.\n");
    if (call->request->method == KVG_HTTP_POST)
        return update(call, with_context);
    kvg_riak_view view = {0};
    return fetch(call, bucket->props.datatype, &view) && show(call, &view, with_context, 200);
}

static bool add_to_counter(kvg_riak_call *call, kvg_riak_view *out)
{
    if (!kvg_riak_check_writable(&call->bucket, call->err) ||
        !kvg_riak_load_props(&call->bucket, call->err))
        return false;
    if (!call->bucket.props.allow_mult)
        return kvg_riak_answer(call, 409, KVG_RIAK_TEXT,
                               "Counters require bucket property 'allow_mult=true'");
    kvg_bytes amount = call->request->body;
    kvg_text_strip_suffix(&amount, "\n");
    kvg_text_strip_suffix(&amount, "\r");
    kvg_riak_change change = {.label.kind = KVG_RIAK_COUNTER};
    if (!kvg_riak_integer_read(amount, call->arena, &change.payload, call->err))
        return call->err->code == KVG_INVALID &&
               kvg_riak_refuse(call, 400, "The body must be an integer.");
    return apply(call, &(kvg_riak_update){.change = &change}, out);
}

bool kvg_riak_http_counter(kvg_riak_call *call)
{
    const bool reads = call->request->method & KVG_HTTP_READS;
    bool shows = reads;
    kvg_riak_view view = {0};
    if (!kvg_riak_check_tuning(call) || (reads ? !fetch(call, KVG_RIAK_COUNTER, &view)
                                               : !kvg_riak_flag(call, "returnvalue", &shows) ||
                                                     !add_to_counter(call, shows ? &view : NULL)))
        return false;
    kvg_buffer body = kvg_buffer_in(call->arena);
    if (shows && !put_value(call, &view, &body))
        return fail_to_show(call);
    kvg_http_reply_buffer(call->request, shows ? 200 : 204, shows ? KVG_RIAK_TEXT : NULL, &body);
    return true;
}
