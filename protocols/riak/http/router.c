#include "protocols/riak/http/router.h"

#include "gateway/engine/access.h"
#include "protocols/riak/http/forward.h"
#include "protocols/riak/model/refusal.h"
#include "protocols/riak/types.h"
#include "protocols/riak/upstream/relay.h"

enum { MAX_SEGMENTS = 64 };

#define WRITES (KVG_HTTP_PUT | KVG_HTTP_POST | KVG_HTTP_DELETE)
#define ANY_METHOD (KVG_HTTP_READS | WRITES | KVG_HTTP_OTHER)

static bool refuse_search(kvg_riak_call *call)
{
    return kvg_riak_refuse(call, 404, "Search is not implemented, as in Riak 3.");
}

/* The oldest URL of a bucket is three resources in one. */
static bool old_bucket(kvg_riak_call *call)
{
    if (call->request->method == KVG_HTTP_POST)
        return kvg_riak_http_object(call);
    return call->request->method == KVG_HTTP_PUT ? kvg_riak_http_props(call)
                                                 : kvg_riak_http_keys(call);
}

static bool keys_or_new_object(kvg_riak_call *call)
{
    return call->request->method == KVG_HTTP_POST ? kvg_riak_http_object(call)
                                                  : kvg_riak_http_keys(call);
}

/* In a pattern, B is a bucket, K a key, and * one or more segments that are left to the resource.
 */
typedef struct {
    const char *pattern[5];
    unsigned methods;
    kvg_riak_resource *resource;
} route;

/* These may follow /types/TYPE. */
static const route BUCKET_ROUTES[] = {
    {{"buckets", "B", "keys", "K"}, KVG_HTTP_READS | WRITES, kvg_riak_http_object},
    {{"buckets", "B", "datatypes", "K"}, KVG_HTTP_READS | KVG_HTTP_POST, kvg_riak_http_datatype},
    {{"buckets", "B", "datatypes"}, KVG_HTTP_POST, kvg_riak_http_datatype},
    {{"buckets", "B", "keys"}, KVG_HTTP_READS | KVG_HTTP_POST, keys_or_new_object},
    {{"buckets", "B", "index", "*"}, KVG_HTTP_READS, kvg_riak_http_index},
    {{"buckets", "B", "props"},
     KVG_HTTP_READS | KVG_HTTP_PUT | KVG_HTTP_DELETE,
     kvg_riak_http_props},
    {{"buckets", "B", "keys", "K", "preflist"}, KVG_HTTP_READS, kvg_riak_http_preflist},
    {{"buckets", "B", "keys", "K", "*"}, KVG_HTTP_READS, kvg_riak_http_walk},
    {{"buckets"}, KVG_HTTP_READS, kvg_riak_http_buckets},
    {{NULL}, 0, NULL},
};

static const route TYPE_ROUTES[] = {
    {{"props"}, KVG_HTTP_READS | KVG_HTTP_PUT, kvg_riak_http_props},
    {{NULL}, 0, NULL},
};

static const route TOP_ROUTES[] = {
    {{"riak", "B", "K"}, KVG_HTTP_READS | WRITES, kvg_riak_http_object},
    {{"riak", "B"}, KVG_HTTP_READS | KVG_HTTP_PUT | KVG_HTTP_POST, old_bucket},
    {{"riak", "B", "K", "*"}, KVG_HTTP_READS, kvg_riak_http_walk},
    {{"riak"}, KVG_HTTP_READS, kvg_riak_http_buckets},
    {{"buckets", "B", "counters", "K"}, KVG_HTTP_READS | KVG_HTTP_POST, kvg_riak_http_counter},
    {{"ping"}, KVG_HTTP_READS, kvg_riak_http_ping},
    {{"stats"}, KVG_HTTP_READS, kvg_riak_http_stats},
    {{"mapred"}, KVG_HTTP_READS | KVG_HTTP_POST, kvg_riak_http_mapreduce},
    {{"search", "*"}, ANY_METHOD, refuse_search},
    {{"solr", "*"}, ANY_METHOD, refuse_search},
    {{NULL}, KVG_HTTP_READS, kvg_riak_http_resources},
    {{NULL}, 0, NULL},
};

typedef struct {
    const kvg_bytes *segments;
    size_t count;
} path;

typedef struct {
    kvg_bytes bucket;
    kvg_bytes key;
    path rest;
} captures;

static bool fits(const route *candidate, path url, captures *out)
{
    *out = (captures){0};
    size_t at = 0;
    for (; at < KVG_COUNT(candidate->pattern) && candidate->pattern[at] != NULL; at++) {
        const char *word = candidate->pattern[at];
        if (at == url.count)
            return false;
        if (word[0] == '*') {
            out->rest = (path){url.segments + at, url.count - at};
            return true;
        }
        const bool named = word[0] == 'B' || word[0] == 'K';
        if (named ? url.segments[at].size == 0 : !kvg_bytes_equal(url.segments[at], kvg_text(word)))
            return false;
        if (named)
            *(word[0] == 'B' ? &out->bucket : &out->key) = url.segments[at];
    }
    return at == url.count;
}

static const route *find_route(const route *routes, path url, captures *out)
{
    for (; routes->resource != NULL; routes++)
        if (fits(routes, url, out))
            return routes;
    return NULL;
}

static bool split_path(kvg_riak_call *call, kvg_bytes segments[MAX_SEGMENTS], size_t *count)
{
    kvg_bytes rest = call->request->path;
    /* A request that came through a proxy may name the scheme and host too. */
    if (kvg_text_strip_prefix(&rest, "http://"))
        kvg_text_cut(&rest, '/');
    while (kvg_text_strip_prefix(&rest, "/"))
        continue;
    for (*count = 0; rest.size > 0; ++*count) {
        if (*count == MAX_SEGMENTS)
            return kvg_fail(call->err, KVG_INVALID, "a path may have %d segments", MAX_SEGMENTS);
        if (!kvg_http_unescape(kvg_text_cut(&rest, '/'), call->arena, &segments[*count], call->err))
            return false;
    }
    return true;
}

/* Each of Riak's resources has its own way to say so. */
static bool refuse_unknown_type(kvg_riak_call *call, const route *found, kvg_bytes name)
{
    const kvg_http_method method = call->request->method;
    if (found == TYPE_ROUTES && method == KVG_HTTP_PUT)
        return kvg_riak_answer(call, 400, KVG_RIAK_JSON, "\"not_active\"");
    if (found->resource == kvg_riak_http_object || found->resource == kvg_riak_http_datatype ||
        method == KVG_HTTP_POST)
        return kvg_riak_answer(call, 404, KVG_RIAK_TEXT, "Unknown bucket type: %.*s",
                               KVG_PRINT(name));
    return kvg_riak_refuse(call, 404, "Unknown bucket type.");
}

static bool dispatch(kvg_riak_call *call)
{
    kvg_bytes segments[MAX_SEGMENTS];
    path url = {.segments = segments};
    if (!split_path(call, segments, &url.count))
        return false;
    const kvg_riak_type *type = call->client->settings->types;
    kvg_bytes type_name = {0};
    call->style = KVG_RIAK_URL_BUCKETS;
    if (url.count > 2 && kvg_bytes_equal(segments[0], KVG_LITERAL("types"))) {
        call->style = KVG_RIAK_URL_TYPES;
        type_name = segments[1];
        url = (path){segments + 2, url.count - 2};
    } else if (url.count > 0 && kvg_bytes_equal(segments[0], KVG_LITERAL("riak"))) {
        call->style = KVG_RIAK_URL_RIAK;
    }

    captures named;
    const route *found = find_route(BUCKET_ROUTES, url, &named);
    if (found == NULL)
        found =
            find_route(call->style == KVG_RIAK_URL_TYPES ? TYPE_ROUTES : TOP_ROUTES, url, &named);
    if (found == NULL)
        return kvg_riak_refuse(call, 404, "There is no such resource.");
    if (!kvg_http_allow(call->request, found->methods))
        return true;
    const bool is_long =
        found->resource == kvg_riak_http_keys || found->resource == kvg_riak_http_buckets ||
        found->resource == kvg_riak_http_index || found->resource == kvg_riak_http_walk ||
        found->resource == kvg_riak_http_mapreduce;
    if (!kvg_riak_visit(call->client, is_long, call->err) ||
        (call->style == KVG_RIAK_URL_TYPES &&
         !kvg_riak_type_find(call->client, type_name, call->arena, &type, call->err)))
        return false;
    if (type == NULL)
        return refuse_unknown_type(call, found, type_name);
    call->key = named.key;
    call->rest = named.rest.segments;
    call->rest_count = named.rest.count;
    return kvg_riak_check_key(named.key, call->err) &&
           kvg_riak_bucket_name(call->client, type, named.bucket, call->arena, &call->bucket,
                                call->err) &&
           found->resource(call);
}

/* ---- Logins and failures ---- */

static bool log_in(kvg_riak_call *call)
{
    kvg_bytes name, password = {0};
    const bool given = kvg_http_read_basic(call->request, &name, &password);
    if (kvg_riak_client_login(call->client, given ? &name : NULL, password, call->err) &&
        kvg_http_check_login(
            call->request, !kvg_bytes_equal(kvg_session_user(call->client->session), KVG_ANONYMOUS),
            call->err))
        return true;
    if (call->err->code != KVG_DENIED)
        return false;
    kvg_riak_refuse(call, 401, call->err->message);
    kvg_http_add_header(call->request, KVG_LITERAL("WWW-Authenticate"),
                        KVG_LITERAL("Basic realm=\"Riak\""));
    return false;
}

static bool answer_refusal(kvg_riak_call *call)
{
    const char *message = call->err->message;
    const kvg_http_method method = call->request->method;
    switch ((kvg_riak_refusal)call->err->protocol_code) {
    case KVG_RIAK_BAD_PROPERTIES:
        return kvg_riak_answer(call, 400, KVG_RIAK_JSON, "%s", message);
    case KVG_RIAK_BAD_QUORUM:
        kvg_fail(call->err, KVG_INVALID,
                 "Specified w/dw/pw/node_confirms values invalid for bucket n value of %s",
                 message);
        if (method == KVG_HTTP_DELETE)
            return kvg_riak_refuse(call, 400, message);
        return kvg_riak_answer(call, 400, method & WRITES ? KVG_RIAK_TEXT : NULL, "%s\n", message);
    case KVG_RIAK_PHASE_FAILED:
        return kvg_riak_answer(call, 500, KVG_RIAK_JSON, "%s", message);
    case KVG_RIAK_UNMET:
        return kvg_riak_refuse(call, 412, message);
    case KVG_RIAK_MODIFIED:
        return kvg_riak_refuse(call, 409, message);
    case KVG_RIAK_FAILED:
        break;
    }
    return kvg_riak_answer(call, 500, KVG_RIAK_TEXT, "Error:\n%s\n", message);
}

static int status_for(kvg_code code)
{
    switch (code) {
    case KVG_INVALID:
        return 400;
    case KVG_DENIED:
        return 403;
    case KVG_ABSENT:
        return 404;
    case KVG_TOO_LARGE:
        return 413;
    case KVG_READ_ONLY:
        return KVG_RIAK_MISDIRECTED;
    case KVG_UNSUPPORTED:
        return 501;
    case KVG_FULL:
        return 507;
    case KVG_IO:
    case KVG_CORRUPT:
    case KVG_NO_ROUTE:
        return 500;
    default:
        return 503;
    }
}

static void answer_failure(kvg_riak_call *call)
{
    const kvg_error *err = call->err;
    if (err->code == KVG_PROTOCOL)
        answer_refusal(call);
    else
        kvg_riak_answer(call, status_for(err->code), KVG_RIAK_TEXT, "%s%s\n",
                        err->code == KVG_OUTCOME_UNKNOWN ? "outcome unknown: " : "", err->message);
}

/* False if the failure has yet to be answered. */
static bool serve_here(kvg_riak_call *call)
{
    kvg_session_enter(call->client->session);
    const bool answered = (log_in(call) && dispatch(call)) || call->answered;
    kvg_riak_end_visit(call->client);
    if (!answered)
        kvg_riak_client_note_failure(call->client, call->err);
    kvg_session_leave(call->client->session);
    return answered;
}

static void serve(kvg_http_request *request)
{
    const kvg_endpoint *endpoint = request->context;
    kvg_error err;
    kvg_riak_call call = {
        .request = request, .arena = request->arena, .client = *request->state, .err = &err};
    if (call.client == NULL && !kvg_riak_client_open(endpoint->service, endpoint->origin,
                                                     request->hold, &call.client, &err)) {
        answer_failure(&call);
        return;
    }
    if (*request->state == NULL)
        kvg_session_attach(call.client->session, request->client);
    *request->state = call.client;
    while (!serve_here(&call)) {
        const bool forwards = err.code == KVG_READ_ONLY && !kvg_riak_http_was_forwarded(request);
        if (forwards && kvg_riak_http_forward(&call))
            return;
        if (!forwards || err.code != KVG_CONFLICT) {
            answer_failure(&call);
            return;
        }
    }
}

void kvg_riak_http_accept(void *context, int fd)
{
    const kvg_endpoint *endpoint = context;
    const kvg_riak_service *service = endpoint->service;
    kvg_http_accept(&(kvg_http_site){.serve = serve,
                                     .release = kvg_riak_client_close,
                                     .context = context,
                                     .loopback = endpoint->origin == KVG_ORIGIN_LOOPBACK,
                                     .hosts = service->settings->hosts},
                    fd);
}
