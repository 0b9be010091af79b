/* One call, from its login to its reply. */
#include <inttypes.h>

#include "gateway/admin/api_internal.h"
#include "gateway/base/log.h"
#include "gateway/engine/access.h"
#include "gateway/net/http_text.h"

enum { MAX_BODY_BYTES = 1024 * 1024 };

void kvg_admin_add(kvg_admin *admin, kvg_api_module *module)
{
    module->next = admin->modules;
    admin->modules = module;
}

/* ---- For handlers ---- */

bool kvg_api_query(kvg_api_call *call, const char *name, kvg_bytes *out, kvg_error *err)
{
    *out = kvg_http_query_value(call->http->query, name);
    return out->size == 0 || kvg_http_unescape(*out, call->arena, out, err);
}

bool kvg_api_parameter(kvg_api_call *call, const char *name, kvg_bytes *out, kvg_error *err)
{
    return call->http->method & KVG_HTTP_READS
               ? kvg_api_query(call, name, out, err)
               : kvg_json_member_text(call->body, name, call->arena, out, err);
}

bool kvg_api_query_number(kvg_api_call *call, const char *name, uint64_t least, uint64_t most,
                          uint64_t *out, kvg_error *err)
{
    kvg_bytes text;
    if (!kvg_api_parameter(call, name, &text, err))
        return false;
    return text.data == NULL ||
           (kvg_text_read_number(text, out) && *out >= least && *out <= most) ||
           kvg_fail(err, KVG_INVALID, "%s takes a number from %" PRIu64 " to %" PRIu64, name, least,
                    most);
}

uint32_t kvg_api_rights(kvg_api_call *call, kvg_bytes collection)
{
    kvg_session_enter(call->session);
    kvg_session_turn_to(call->session, collection);
    const uint32_t rights = kvg_session_rights(call->session, collection);
    kvg_session_leave(call->session);
    return rights;
}

bool kvg_api_while_entered(kvg_api_call *call, bool (*handle)(kvg_api_call *, kvg_error *),
                           kvg_error *err)
{
    kvg_session_enter(call->session);
    const bool ok = handle(call, err);
    kvg_session_leave(call->session);
    return ok;
}

/* ---- Replies ---- */

void kvg_api_put_json(kvg_buffer *out, json_t *value)
{
    kvg_json_put(out, value);
    kvg_buffer_put_byte(out, '\n');
}

static void reply(kvg_http_request *request, int status, json_t *value)
{
    kvg_buffer body = kvg_buffer_in(request->arena);
    kvg_api_put_json(&body, value);
    kvg_http_reply_buffer(request, status, "application/json", &body);
}

static void refuse_with(kvg_http_request *request, int status, kvg_code code, const char *message)
{
    reply(request, status, kvg_json_error(code, message));
}

/* ---- Finding the endpoint ---- */

static bool path_matches(const char *pattern, kvg_bytes path, kvg_bytes *name)
{
    const size_t before = strcspn(pattern, "{");
    *name = (kvg_bytes){0};
    if (pattern[before] == 0)
        return kvg_bytes_equal(path, kvg_text(pattern));
    if (!kvg_bytes_start_with(path, kvg_bytes_of(pattern, before)))
        return false;
    *name = kvg_bytes_after(path, before);
    return kvg_text_strip_suffix(name, strchr(pattern, '}') + 1) && name->size > 0 &&
           memchr(name->data, '/', name->size) == NULL;
}

/* *allowed gets the methods that the path takes. */
static const kvg_api_endpoint *find_endpoint(kvg_api_call *call, unsigned *allowed)
{
    for (const kvg_api_module *module = call->admin->modules; module; module = module->next) {
        for (size_t i = 0; i < module->endpoint_count; i++) {
            const kvg_api_endpoint *endpoint = &module->endpoints[i];
            if (!path_matches(endpoint->path, call->http->path, &call->name))
                continue;
            *allowed |= endpoint->method == KVG_HTTP_GET ? KVG_HTTP_READS : endpoint->method;
            if (*allowed & call->http->method) {
                call->context = module->context;
                return endpoint;
            }
        }
    }
    return NULL;
}

/* ---- The call ---- */

static bool log_in(kvg_api_call *call, kvg_error *err)
{
    kvg_bytes name, password;
    return kvg_http_read_basic(call->http, &name, &password)
               ? kvg_session_login(call->session, name, password, err)
               : kvg_http_check_login(call->http, false, err);
}

static bool authorize(kvg_session *session, kvg_api_right right, kvg_error *err)
{
    const kvg_bytes user = kvg_session_user(session);
    const bool reads = right == KVG_API_READ;
    return (kvg_session_operator_rights(session) & (reads ? KVG_RIGHT_READ : KVG_RIGHT_ADMIN)) ||
           kvg_fail(err, KVG_DENIED, "the user '%.*s' lacks the grant \"%s\": %s", KVG_PRINT(user),
                    KVG_ADMIN_RESOURCE, reads ? "read" : "admin");
}

static bool handle(const kvg_api_endpoint *endpoint, kvg_api_call *call, kvg_error *err)
{
    const kvg_bytes sent = call->http->body;
    if (sent.size > MAX_BODY_BYTES)
        return kvg_fail(err, KVG_TOO_LARGE, "a body may have %d bytes", MAX_BODY_BYTES);
    json_error_t syntax = {.text = "it is not an object"};
    json_t *body = sent.size == 0 ? json_object()
                                  : json_loadb((const char *)sent.data, sent.size,
                                               JSON_REJECT_DUPLICATES, &syntax);
    call->body = body;
    const bool ok = (json_is_object(body) ||
                     kvg_fail(err, KVG_INVALID, "the body must be a JSON object%s%s",
                              body == NULL ? ": " : "", body == NULL ? syntax.text : "")) &&
                    kvg_http_unescape(call->name, call->arena, &call->name, err) &&
                    endpoint->handle(call, err);
    json_decref(body);
    return ok;
}

static void answer(kvg_api_call *call)
{
    kvg_http_request *request = call->http;
    kvg_error err;
    unsigned allowed = 0;
    const kvg_api_endpoint *endpoint = find_endpoint(call, &allowed);
    kvg_session_enter(call->session);
    const bool admitted =
        log_in(call, &err) &&
        authorize(call->session, endpoint != NULL ? endpoint->right : KVG_API_READ, &err);
    kvg_session_leave(call->session);
    const kvg_bytes user = kvg_session_user(call->session);
    if (admitted && endpoint == NULL) {
        if (allowed != 0)
            kvg_http_allow(request, allowed);
        else
            refuse_with(request, 404, KVG_ABSENT, "there is no such endpoint; /api lists them");
        return;
    }

    const bool ok = admitted && handle(endpoint, call, &err);
    const bool needs_login =
        !admitted && err.code == KVG_DENIED && kvg_bytes_equal(user, KVG_ANONYMOUS);
    /* Anyone at all can send those, and could fill the log with them. */
    if (endpoint != NULL && endpoint->right != KVG_API_READ && !needs_login)
        kvg_session_audit(call->session, ok ? NULL : &err, "%.*s%s%.*s", KVG_PRINT(request->path),
                          request->body.size > 0 ? " " : "", KVG_PRINT(request->body));
    if (ok && !call->answered) {
        reply(request, 200, json_incref(call->reply));
    } else if (needs_login) {
        /* The dashboard asks for the login itself. */
        if (kvg_http_find(request, "x-requested-with").data == NULL)
            kvg_http_add_header(request, KVG_LITERAL("WWW-Authenticate"),
                                KVG_LITERAL("Basic realm=\"kvgate\", charset=\"UTF-8\""));
        refuse_with(request, 401, err.code, err.message);
    } else if (!ok) {
        refuse_with(request, kvg_http_status_for(err.code), err.code, err.message);
    }
    json_decref(call->reply);
}

void kvg_api_serve(kvg_admin *admin, kvg_http_request *request)
{
    kvg_http_add_header(request, KVG_LITERAL("Cache-Control"), KVG_LITERAL("no-store"));
    kvg_http_add_header(request, KVG_LITERAL("X-Content-Type-Options"), KVG_LITERAL("nosniff"));
    kvg_api_call call = {.admin = admin, .http = request, .arena = request->arena};
    kvg_engine *engine = admin->engine;
    kvg_error err;
    if (engine == NULL)
        refuse_with(request, 503, KVG_UNAVAILABLE, "the gateway is starting");
    else if (!kvg_session_open(engine, NULL,
                               admin->loopback ? KVG_ORIGIN_LOOPBACK : KVG_ORIGIN_NETWORK,
                               request->hold, &call.session, &err))
        refuse_with(request, 503, err.code, err.message);
    else {
        kvg_session_attach(call.session, request->client);
        answer(&call);
    }
    kvg_session_close(call.session);
}
