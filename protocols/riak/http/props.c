/* The resources that hold the properties of a bucket or a bucket type. */
#include "protocols/riak/http/call.h"
#include "protocols/riak/wire/json.h"

bool kvg_riak_put_props(kvg_riak_call *call, kvg_buffer *out)
{
    json_t *props = kvg_riak_show_props(&call->bucket, call->err);
    if (props == NULL)
        return false;
    kvg_buffer_put(out, KVG_LITERAL("\"props\":"));
    kvg_riak_put_json(out, props);
    json_decref(props);
    if (call->bucket.name.size > 0 && !out->failed) {
        /* Added here, inside the closing brace, since a name need not be UTF-8. */
        out->size--;
        kvg_buffer_put(out, KVG_LITERAL(",\"name\":"));
        kvg_text_put_json_string(out, call->bucket.name);
        kvg_buffer_put_byte(out, '}');
    }
    return true;
}

static bool change_props(kvg_riak_call *call)
{
    if (!kvg_riak_props_check_size(call->request->body.size, call->err))
        return false;
    json_t *body = kvg_riak_json_read(call->request->body, call->arena, call->err);
    json_t *changes = json_object_get(body, "props");
    const bool ok = json_is_object(changes)
                        ? kvg_riak_set_props(&call->bucket, changes, call->err)
                        : kvg_riak_answer(call, 400, KVG_RIAK_TEXT,
                                          "bucket PUT must be a JSON object of the form:\n"
                                          "{\"props\":{...bucket properties...}}");
    json_decref(body);
    return ok;
}

bool kvg_riak_http_props(kvg_riak_call *call)
{
    kvg_http_request *request = call->request;
    if (request->method & KVG_HTTP_READS) {
        kvg_buffer body = kvg_buffer_in(call->arena);
        kvg_buffer_put_byte(&body, '{');
        if (!kvg_riak_put_props(call, &body))
            return false;
        kvg_buffer_put_byte(&body, '}');
        kvg_http_reply_buffer(request, 200, KVG_RIAK_JSON, &body);
        return true;
    }
    if (request->method == KVG_HTTP_PUT ? !change_props(call)
                                        : !kvg_riak_reset_props(&call->bucket, call->err))
        return false;
    kvg_http_reply(request, 204, NULL, (kvg_bytes){0});
    return true;
}
