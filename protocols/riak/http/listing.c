/* The resources that list keys, buckets and index entries. Whatever its shape, a reply that is
 * longer than a page is streamed, so none takes more memory than that. */
#include "protocols/riak/http/call.h"
#include "protocols/riak/query.h"

typedef enum {
    ONE_DOCUMENT,  /* {"keys":[all]} */
    DOCUMENTS,     /* {"keys":[some]}{"keys":[more]} */
    DOCUMENT_PARTS /* The same, each as a part of a multipart body. */
} shape;

typedef struct {
    kvg_riak_reader reader;
    kvg_riak_call *call;
    const kvg_riak_query *query;
    kvg_buffer page;
    bool has_begun;
    shape shape;
    const char *type;
    const char *list;  /* The name of the JSON array. */
    kvg_bytes opening; /* Members to put before it. */
    kvg_bytes boundary;
    bool with_terms;
    bool has_hits; /* In the array that is open. */
} layout;

static void begin_document(const layout *form, kvg_buffer *out)
{
    if (form->shape == DOCUMENT_PARTS)
        kvg_riak_begin_json_part(out, form->boundary);
    kvg_buffer_put_byte(out, '{');
}

static void begin_list(layout *form, kvg_buffer *out)
{
    begin_document(form, out);
    if (form->opening.size > 0)
        kvg_buffer_printf(out, "%.*s,", KVG_PRINT(form->opening));
    kvg_buffer_printf(out, "\"%s\":[", form->list);
    form->opening.size = 0;
    form->has_hits = false;
}

static void put_hits(layout *form, const kvg_riak_hit *hits, size_t count, kvg_buffer *out)
{
    for (size_t i = 0; i < count; i++) {
        if (form->has_hits)
            kvg_buffer_put_byte(out, ',');
        form->has_hits = true;
        if (form->with_terms) {
            kvg_buffer_put_byte(out, '{');
            kvg_text_put_json_string(out, hits[i].term);
            kvg_buffer_put_byte(out, ':');
        }
        kvg_text_put_json_string(out, hits[i].key);
        if (form->with_terms)
            kvg_buffer_put_byte(out, '}');
    }
}

static void end_parts(const layout *form, kvg_buffer *out)
{
    if (form->shape == DOCUMENT_PARTS)
        kvg_riak_end_parts(out, form->boundary);
}

static void put_ending(const layout *form, const kvg_riak_query *query, kvg_buffer *out)
{
    const bool one = form->shape == ONE_DOCUMENT;
    if (one)
        kvg_buffer_put_byte(out, ']');
    if (query->wanted == 0) {
        if (one)
            kvg_buffer_put_byte(out, ',');
        else
            begin_document(form, out);
        kvg_buffer_put(out, KVG_LITERAL("\"continuation\":\""));
        kvg_riak_query_put_continuation(query, out);
        kvg_buffer_put_byte(out, '"');
    }
    if (one || query->wanted == 0)
        kvg_buffer_put_byte(out, '}');
    end_parts(form, out);
}

static bool take_page(kvg_riak_reader *reader, const kvg_riak_hit *hits, size_t count,
                      kvg_error *err)
{
    layout *form = (layout *)reader;
    const kvg_riak_query *query = form->query;
    kvg_buffer *out = &form->page;
    *out = kvg_buffer_in(form->call->arena);
    const bool one = form->shape == ONE_DOCUMENT;
    const bool begins =
        one ? !form->has_begun : count > 0 || (query->done && form->shape == DOCUMENTS);
    form->has_begun = true;
    if (begins)
        begin_list(form, out);
    put_hits(form, hits, count, out);
    if (begins && !one)
        kvg_buffer_put(out, KVG_LITERAL("]}"));
    if (query->done)
        put_ending(form, query, out);
    return !out->failed || kvg_fail_memory(err);
}

static bool send_page(kvg_riak_reader *reader)
{
    const layout *form = (const layout *)reader;
    form->call->answered =
        !kvg_http_stream(form->call->request, form->type, kvg_buffer_bytes(&form->page));
    return !form->call->answered;
}

static bool send_hits(kvg_riak_call *call, layout *form, kvg_riak_query *query)
{
    form->reader = (kvg_riak_reader){take_page, send_page};
    form->call = call;
    form->query = query;
    if (!kvg_riak_query_run(query, call->bucket.tuning.timeout_ms, &form->reader, call->err)) {
        /* A stream says that it timed out in its last document. One document cannot. */
        if (call->err->code != KVG_TIMEOUT || form->shape == ONE_DOCUMENT)
            return false;
        form->page = kvg_buffer_in(call->arena);
        begin_document(form, &form->page);
        kvg_buffer_put(&form->page, KVG_LITERAL("\"error\":\"timeout\"}"));
        end_parts(form, &form->page);
    }
    kvg_http_reply_buffer(call->request, 200, form->type, &form->page);
    return true;
}

/* ---- Keys and buckets ---- */

/* `name` is both the parameter that asks for the list, and the array that holds it. */
static bool list(kvg_riak_call *call, const char *name, kvg_bytes opening)
{
    const kvg_bytes mode = kvg_http_query_value(call->request->query, name);
    const bool streams = kvg_text_is(mode, "stream");
    if (!streams && !kvg_text_is(mode, "true")) {
        if (call->bucket.name.size == 0)
            return kvg_fail(call->err, KVG_INVALID, "Ask with ?buckets=true or ?buckets=stream.");
        kvg_buffer body = kvg_buffer_in(call->arena);
        kvg_buffer_printf(&body, "{%.*s}", KVG_PRINT(opening));
        kvg_http_reply_buffer(call->request, 200, KVG_RIAK_JSON, &body);
        return true;
    }
    layout form = {.shape = streams ? DOCUMENTS : ONE_DOCUMENT,
                   .type = KVG_RIAK_JSON,
                   .list = name,
                   .opening = opening};
    kvg_riak_query query = kvg_riak_query_all(&call->bucket);
    const bool ok = kvg_riak_check_tuning(call) && send_hits(call, &form, &query);
    kvg_riak_query_close(&query);
    return ok;
}

bool kvg_riak_http_keys(kvg_riak_call *call)
{
    bool with_props = call->style == KVG_RIAK_URL_RIAK;
    kvg_buffer props = kvg_buffer_in(call->arena);
    kvg_bytes opening;
    return (!with_props || kvg_riak_flag(call, "props", &with_props)) &&
           (!with_props || kvg_riak_put_props(call, &props)) &&
           kvg_buffer_finish(&props, &opening, call->err) && list(call, "keys", opening);
}

bool kvg_riak_http_buckets(kvg_riak_call *call)
{
    return list(call, "buckets", (kvg_bytes){0});
}

/* ---- Indexes ---- */

static bool index_flag(kvg_riak_call *call, const char *name, bool *out)
{
    return kvg_riak_flag(call, name, out) ||
           kvg_riak_answer(call, 400, KVG_RIAK_TEXT, "Invalid \"%s\". \"%.*s\" is not a boolean",
                           name, KVG_PRINT(kvg_http_query_value(call->request->query, name)));
}

static bool read_range(kvg_riak_call *call, kvg_riak_query *query)
{
    if (call->rest_count < 2 || call->rest_count > 3)
        return kvg_fail(call->err, KVG_INVALID,
                        "Invalid query: an index takes one value, or the two ends of a range");
    return kvg_riak_query_index(query, call->rest[0], call->rest[1],
                                call->rest[call->rest_count - 1], call->err);
}

static bool read_paging(kvg_riak_call *call, kvg_riak_query *query)
{
    const kvg_bytes most = kvg_http_query_value(call->request->query, "max_results");
    if (most.data != NULL && !kvg_text_is(most, "all") &&
        (!kvg_text_read_number(most, &query->wanted) || query->wanted == 0))
        return kvg_riak_answer(call, 400, KVG_RIAK_TEXT,
                               "Invalid \"max_results\". \"%.*s\" is not a positive integer",
                               KVG_PRINT(most));
    /* Base64 has no spaces, so a plus sign that was left unescaped means itself. */
    kvg_bytes position = kvg_http_query_value(call->request->query, "continuation");
    if (position.size == 0)
        return true;
    if (memchr(position.data, '+', position.size) == NULL &&
        !kvg_http_unescape(position, call->arena, &position, call->err))
        return false;
    return kvg_riak_query_resume(query, position, call->err);
}

static bool read_layout(kvg_riak_call *call, kvg_riak_query *query, layout *form)
{
    bool streams = false;
    if (!index_flag(call, "return_terms", &form->with_terms) ||
        !index_flag(call, "stream", &streams) ||
        !index_flag(call, "pagination_sort", &query->asked.sorted))
        return false;
    form->with_terms &= query->index.size > 0 && call->rest_count == 3;
    form->list = form->with_terms ? "results" : "keys";
    form->type = KVG_RIAK_JSON;
    if (!streams)
        return true;
    form->shape = DOCUMENT_PARTS;
    return kvg_riak_choose_boundary(call, &form->boundary, &form->type);
}

bool kvg_riak_http_index(kvg_riak_call *call)
{
    kvg_riak_query query = kvg_riak_query_all(&call->bucket);
    layout form = {0};
    kvg_bytes pattern;
    const bool ok = kvg_riak_check_tuning(call) && read_range(call, &query) &&
                    read_paging(call, &query) && read_layout(call, &query, &form) &&
                    kvg_riak_parameter(call, "term_regex", &pattern) &&
                    (pattern.size == 0 || kvg_riak_query_match(&query, pattern, call->err)) &&
                    send_hits(call, &form, &query);
    kvg_riak_query_close(&query);
    return ok;
}
