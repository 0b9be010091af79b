/* The resources of one key: its object, and its preflist. */
#include "gateway/net/http_negotiate.h"
#include "gateway/net/http_origin.h"
#include "protocols/riak/http/content.h"
#include "protocols/riak/model/refusal.h"
#include "protocols/riak/ring.h"

#define MULTIPART KVG_LITERAL("multipart/mixed")

/* Every write adds the last sibling, so that one's dot names the state of the whole object. */
static bool version_of(const kvg_riak_object *object, kvg_arena *arena, kvg_http_version *out,
                       kvg_error *err)
{
    const kvg_riak_sibling *latest = &object->siblings[object->count - 1];
    kvg_buffer tag = kvg_buffer_in(arena);
    kvg_riak_put_vtag(&tag, latest);
    if (object->count > 1)
        kvg_buffer_put_byte(&tag, 's'); /* Lest a cache take the siblings for the latest one. */
    out->modified_s = latest->dot.counter / KVG_SECOND_US;
    return kvg_buffer_finish(&tag, &out->tag, err);
}

/* ---- Showing an object ---- */

static void add_clock(kvg_riak_call *call, const kvg_riak_object *object)
{
    kvg_buffer clock = kvg_buffer_in(call->arena);
    kvg_riak_clock_put_base64(&clock, object->clock, object->token, call->arena);
    kvg_http_add_header_buffer(call->request, "X-Riak-Vclock", &clock);
}

static void add_tag(kvg_riak_call *call, kvg_http_version version)
{
    kvg_buffer tag = kvg_buffer_in(call->arena);
    kvg_buffer_put_byte(&tag, '"');
    kvg_buffer_put(&tag, version.tag);
    kvg_buffer_put_byte(&tag, '"');
    kvg_http_add_header_buffer(call->request, "ETag", &tag);
}

static void show_sibling_list(kvg_riak_call *call, const kvg_riak_object *object)
{
    kvg_buffer body = kvg_buffer_in(call->arena);
    kvg_buffer_put(&body, KVG_LITERAL("Siblings:\n"));
    for (size_t i = 0; i < object->count; i++) {
        kvg_riak_put_vtag(&body, &object->siblings[i]);
        kvg_buffer_put_byte(&body, '\n');
    }
    kvg_http_reply_buffer(call->request, 300, KVG_RIAK_TEXT, &body);
}

static void show_sibling_parts(kvg_riak_call *call, const kvg_riak_object *object)
{
    kvg_bytes boundary = {0};
    kvg_buffer body = kvg_buffer_in(call->arena);
    body.failed = !kvg_riak_random_token(call->arena, &boundary, call->err);
    for (size_t i = 0; i < object->count; i++) {
        kvg_riak_begin_part(&body, boundary);
        kvg_riak_sibling_put_part(call, &object->siblings[i], &body);
    }
    kvg_riak_end_parts(&body, boundary);
    kvg_riak_reply_parts(call, 300, boundary, &body);
}

/* A page that one user stored must not run on this origin, with the login of whoever opens it. */
static void confine(kvg_http_request *request)
{
    kvg_http_add_header(request, KVG_LITERAL("Content-Security-Policy"), KVG_LITERAL("sandbox"));
    kvg_http_add_header(request, KVG_LITERAL("X-Content-Type-Options"), KVG_LITERAL("nosniff"));
}

/* `status` is for an object with one value. */
static void show(kvg_riak_call *call, const kvg_riak_object *object, kvg_http_version version,
                 int status)
{
    kvg_http_request *request = call->request;
    kvg_buffer date = kvg_buffer_in(call->arena);
    kvg_http_put_date(&date, version.modified_s);
    add_clock(call, object);
    add_tag(call, version);
    kvg_http_add_header_buffer(request, "Last-Modified", &date);
    if (object->count == 1) {
        const kvg_riak_content *content = &object->siblings[0].content;
        kvg_riak_content_describe(call, content);
        if (kvg_http_is_from_browser(request))
            confine(request);
        if (status == 200)
            kvg_http_reply_range(request, version, NULL, content->value);
        else
            kvg_http_reply(request, status, NULL, content->value);
        return;
    }
    const kvg_bytes accepted = kvg_http_find(request, "accept");
    kvg_http_add_header(request, KVG_LITERAL("Vary"), KVG_LITERAL("Accept"));
    if (kvg_http_rank(accepted, MULTIPART) > kvg_http_rank(accepted, KVG_LITERAL(KVG_RIAK_TEXT)))
        show_sibling_parts(call, object);
    else
        show_sibling_list(call, object);
}

/* ---- Reading ---- */

static bool accepts(const kvg_http_request *request, const char *header, kvg_bytes offer)
{
    return offer.size == 0 || kvg_http_rank(kvg_http_find(request, header), offer) > 0;
}

static bool is_acceptable(const kvg_http_request *request, const kvg_riak_object *object)
{
    if (object->count > 1)
        return accepts(request, "accept", MULTIPART) ||
               accepts(request, "accept", KVG_LITERAL(KVG_RIAK_TEXT));
    const kvg_riak_content *content = &object->siblings[0].content;
    kvg_bytes type = kvg_riak_content_type(content);
    return accepts(request, "accept", kvg_text_cut(&type, ';')) &&
           accepts(request, "accept-charset", content->charset) &&
           (kvg_text_is(content->encoding, "identity") ||
            accepts(request, "accept-encoding", content->encoding));
}

/* Narrows the object to the sibling that the query names, if it names one and there are several. */
static bool pick_vtag(kvg_riak_call *call, kvg_riak_object *object)
{
    const kvg_bytes wanted = kvg_http_query_value(call->request->query, "vtag");
    if (wanted.data == NULL || object->count == 1)
        return true;
    kvg_buffer vtag = kvg_buffer_in(call->arena);
    for (size_t i = 0; i < object->count; i++) {
        vtag.size = 0;
        kvg_riak_put_vtag(&vtag, &object->siblings[i]);
        if (kvg_bytes_equal(kvg_buffer_bytes(&vtag), wanted)) {
            object->siblings += i;
            object->count = 1;
            return true;
        }
    }
    return vtag.failed ? kvg_fail_memory(call->err) : kvg_fail(call->err, KVG_ABSENT, "not found");
}

static bool get(kvg_riak_call *call)
{
    kvg_http_request *request = call->request;
    kvg_riak_object object;
    if (!kvg_riak_get(&call->bucket, call->key, &object, call->err))
        return false;
    if (!kvg_riak_object_is_live(&object)) {
        if (object.count > 0) {
            add_clock(call, &object);
            kvg_http_add_header(request, KVG_LITERAL("X-Riak-Deleted"), KVG_LITERAL("true"));
        }
        kvg_http_reply(request, 404, KVG_RIAK_TEXT, KVG_LITERAL("not found\n"));
        return true;
    }
    kvg_http_version version;
    if (!pick_vtag(call, &object) || !version_of(&object, call->arena, &version, call->err))
        return false;
    if (!is_acceptable(request, &object))
        return kvg_riak_refuse(call, 406,
                               "The object's type, charset or encoding is not one that the "
                               "request's Accept headers allow.");
    const int verdict =
        kvg_http_is_conditional(request)
            ? kvg_http_judge(request, version,
                             kvg_engine_now_us(call->client->service->env.engine) / KVG_SECOND_US)
            : 0;
    if (verdict == 412)
        return kvg_riak_refuse(call, 412, "The object does not meet the request's conditions.");
    if (verdict == 304) {
        add_tag(call, version);
        kvg_http_reply(request, 304, NULL, (kvg_bytes){0});
    } else {
        show(call, &object, version, 200);
    }
    return true;
}

/* ---- Writing ---- */

typedef struct {
    kvg_riak_condition condition;
    const kvg_http_request *request;
    const kvg_riak_clock *unmodified; /* Optional. */
} write_condition;

static bool check_write(const kvg_riak_condition *condition, const kvg_riak_object *object,
                        kvg_arena *arena, kvg_error *err)
{
    const write_condition *wanted = (const write_condition *)condition;
    const bool live = kvg_riak_object_is_live(object);
    kvg_http_version version = {0};
    if (live && !version_of(object, arena, &version, err))
        return false;
    if (kvg_http_judge(wanted->request, version, 0) != 0)
        return kvg_fail_protocol(err, KVG_RIAK_UNMET,
                                 "The object does not meet the request's conditions.");
    return wanted->unmodified == NULL ||
           (live && kvg_riak_clock_descends(*wanted->unmodified, object->clock)) ||
           kvg_fail_protocol(err, KVG_RIAK_MODIFIED, "The object has changed since that vclock.");
}

static bool write_object(kvg_riak_call *call, kvg_riak_content content, kvg_riak_object *out)
{
    const kvg_http_request *request = call->request;
    kvg_riak_put put = {.content = content};
    write_condition wanted = {.condition.check = check_write, .request = request};
    if (!kvg_riak_read_clock(call, "X-Riak-Vclock", kvg_http_find(request, "x-riak-vclock"),
                             &put.token, &put.seen) ||
        !kvg_riak_read_clock(call, "X-Riak-If-Not-Modified",
                             kvg_http_find(request, "x-riak-if-not-modified"), &(kvg_bytes){0},
                             &wanted.unmodified))
        return false;
    if (wanted.unmodified != NULL || kvg_http_is_conditional(request))
        put.condition = &wanted.condition;
    return kvg_riak_store(&call->bucket, call->key, &put, out, call->err);
}

static bool put(kvg_riak_call *call)
{
    const bool creates_key = call->key.size == 0;
    bool returns_body = false;
    kvg_riak_content content;
    kvg_riak_object object;
    if (!kvg_riak_flag(call, "returnbody", &returns_body) ||
        !kvg_riak_content_read(call, &content) ||
        (creates_key && !kvg_riak_random_token(call->arena, &call->key, call->err)) ||
        !write_object(call, content, returns_body ? &object : NULL))
        return false;
    if (creates_key)
        kvg_riak_add_location(call);
    if (!returns_body) {
        kvg_http_reply(call->request, creates_key ? 201 : 204, NULL, (kvg_bytes){0});
        return true;
    }
    kvg_http_version version;
    if (!version_of(&object, call->arena, &version, call->err))
        return kvg_fail(call->err, KVG_OUTCOME_UNKNOWN, "%s", call->err->message);
    show(call, &object, version, creates_key ? 201 : 200);
    return true;
}

bool kvg_riak_http_object(kvg_riak_call *call)
{
    if (!kvg_riak_check_tuning(call))
        return false;
    if (call->request->method & KVG_HTTP_READS)
        return get(call);
    if (call->request->method != KVG_HTTP_DELETE)
        return put(call);
    if (!write_object(call, (kvg_riak_content){.deleted = true}, NULL))
        return false;
    kvg_http_reply(call->request, 204, NULL, (kvg_bytes){0});
    return true;
}

bool kvg_riak_http_preflist(kvg_riak_call *call)
{
    kvg_riak_preflist list;
    if (!kvg_riak_preflist_of(&call->bucket, call->key, &list, call->err))
        return false;
    kvg_buffer body = kvg_buffer_in(call->arena);
    kvg_buffer_put(&body, KVG_LITERAL("{\"preflist\":["));
    for (size_t i = 0; i < list.count; i++)
        kvg_buffer_printf(&body,
                          "%s{\"partition\":%u,\"node\":\"" KVG_RIAK_NODE "\",\"primary\":true}",
                          i > 0 ? "," : "", list.partitions[i]);
    kvg_buffer_put(&body, KVG_LITERAL("]}"));
    kvg_http_reply_buffer(call->request, 200, KVG_RIAK_JSON, &body);
    return true;
}
