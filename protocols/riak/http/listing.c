/* The resources that list keys, buckets and index entries. Whatever its shape, a reply that is
 * longer than a page is streamed, so none takes more memory than that. */
#include <ctype.h>

#include "gateway/net/fiber.h"
#include "protocols/riak/http/call.h"
#include "protocols/riak/query.h"

typedef enum {
    ONE_DOCUMENT,  /* {"keys":[all]} */
    DOCUMENTS,     /* {"keys":[some]}{"keys":[more]} */
    DOCUMENT_PARTS /* The same, each as a part of a multipart body. */
} shape;

typedef struct {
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
        kvg_buffer_printf(out, "\r\n--%.*s\r\nContent-Type: " KVG_RIAK_JSON "\r\n\r\n",
                          KVG_PRINT(form->boundary));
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
        kvg_buffer_printf(out, "\r\n--%.*s--\r\n", KVG_PRINT(form->boundary));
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
        kvg_text_put_base64(out, kvg_buffer_bytes(&query->position));
        kvg_buffer_put_byte(out, '"');
    }
    if (one || query->wanted == 0)
        kvg_buffer_put_byte(out, '}');
    end_parts(form, out);
}

/* A stream says so in its last document. One document cannot, so it fails. */
static bool put_timeout(const layout *form, kvg_buffer *out, kvg_error *err)
{
    if (form->shape == ONE_DOCUMENT)
        return kvg_fail(err, KVG_TIMEOUT, "request timed out");
    begin_document(form, out);
    kvg_buffer_put(out, KVG_LITERAL("\"error\":\"timeout\"}"));
    end_parts(form, out);
    return true;
}

static bool put_page(layout *form, kvg_riak_query *query, bool first, kvg_buffer *out,
                     kvg_error *err)
{
    kvg_riak_hit *hits;
    size_t count;
    if (!kvg_riak_query_next(query, &hits, &count, err))
        return false;
    const bool one = form->shape == ONE_DOCUMENT;
    const bool begins = one ? first : count > 0 || (query->done && form->shape == DOCUMENTS);
    if (begins)
        begin_list(form, out);
    put_hits(form, hits, count, out);
    if (begins && !one)
        kvg_buffer_put(out, KVG_LITERAL("]}"));
    if (query->done)
        put_ending(form, query, out);
    return !out->failed || kvg_fail_memory(err);
}

static bool send_hits(kvg_riak_call *call, layout *form, kvg_riak_query *query)
{
    const uint64_t start_us = kvg_monotonic_us();
    kvg_riak_meter_record(call->client->meters,
                          call->rest_count > 0 ? KVG_RIAK_INDEX_QUERIES : KVG_RIAK_LISTINGS, 0,
                          start_us);
    const kvg_arena_mark mark = kvg_arena_save(call->arena);
    for (bool first = true;; first = false) {
        kvg_buffer page = kvg_buffer_in(call->arena);
        const bool late = !first && call->timeout_ms > 0 &&
                          (kvg_monotonic_us() - start_us) / 1000 >= call->timeout_ms;
        if (late ? !put_timeout(form, &page, call->err)
                 : !put_page(form, query, first, &page, call->err))
            return false;
        if (late || query->done) {
            kvg_http_reply_buffer(call->request, 200, form->type, &page);
            return true;
        }
        /* A slow reader must not keep what the engine has dropped from being freed. */
        kvg_session_leave(call->client->session);
        const bool open = kvg_http_stream(call->request, form->type, kvg_buffer_bytes(&page));
        if (page.size == 0)
            kvg_fiber_yield();
        kvg_session_enter(call->client->session);
        if (!open)
            return true;
        kvg_arena_rewind(call->arena, mark);
    }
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
    kvg_buffer lower = kvg_buffer_in(call->arena);
    for (size_t i = 0; i < call->rest[0].size; i++)
        kvg_buffer_put_byte(&lower, (uint8_t)tolower(call->rest[0].data[i]));
    kvg_bytes name;
    return kvg_buffer_finish(&lower, &name, call->err) &&
           kvg_riak_query_index(query, name, call->rest[1], call->rest[call->rest_count - 1],
                                call->err);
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
    if (!kvg_text_read_base64(position, call->arena, &position, call->err))
        return kvg_fail(call->err, call->err->code, "Invalid continuation: %s", call->err->message);
    return kvg_riak_query_resume(query, position, call->err);
}

static bool read_layout(kvg_riak_call *call, const kvg_riak_query *query, layout *form)
{
    bool streams = false;
    if (!index_flag(call, "return_terms", &form->with_terms) ||
        !index_flag(call, "stream", &streams) || !index_flag(call, "pagination_sort", &(bool){0}))
        return false;
    form->with_terms &= query->index.size > 0 && call->rest_count == 3;
    form->list = form->with_terms ? "results" : "keys";
    form->type = KVG_RIAK_JSON;
    if (!streams)
        return true;
    kvg_buffer boundary = kvg_buffer_in(call->arena);
    kvg_riak_put_random_token(&boundary);
    form->shape = DOCUMENT_PARTS;
    return kvg_buffer_finish(&boundary, &form->boundary, call->err) &&
           (form->type = kvg_arena_printf(call->arena, call->err, "multipart/mixed;boundary=%.*s",
                                          KVG_PRINT(form->boundary))) != NULL;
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
