#include "protocols/riak/http/forward.h"

#include "protocols/riak/forward.h"
#include "protocols/riak/http/router.h"

#define MARK "x-kvgate-forwarded"

typedef struct {
    kvg_riak_errand errand;
    kvg_riak_call *call;
    kvg_bytes request;
} forwarding;

bool kvg_riak_http_was_forwarded(const kvg_http_request *request)
{
    return kvg_http_find(request, MARK).data != NULL;
}

/* These describe one connection, or where a browser got the request, which has been judged here. */
static bool is_passed_on(kvg_bytes header)
{
    static const char *const LOCAL[] = {
        "connection", "keep-alive", "content-length", "transfer-encoding",
        "te",         "upgrade",    "expect",         "host",
        "date",       "server",     "origin",         "referer"};
    for (size_t i = 0; i < KVG_COUNT(LOCAL); i++)
        if (kvg_text_is(header, LOCAL[i]))
            return false;
    return !kvg_bytes_start_with(header, KVG_LITERAL("sec-fetch-"));
}

static bool write_request(const kvg_riak_call *call, kvg_bytes *out)
{
    const kvg_http_request *request = call->request;
    /* The reply to HEAD could not be framed by its length. */
    const char *method = request->method & KVG_HTTP_READS   ? "GET"
                         : request->method == KVG_HTTP_PUT  ? "PUT"
                         : request->method == KVG_HTTP_POST ? "POST"
                                                            : "DELETE";
    kvg_buffer text = kvg_buffer_in(call->arena);
    kvg_buffer_printf(&text,
                      "%s %.*s?%.*s HTTP/1.1\r\nhost: localhost\r\n" MARK ": 1\r\n"
                      "content-length: %zu\r\n",
                      method, KVG_PRINT(request->path), KVG_PRINT(request->query),
                      request->body.size);
    for (size_t i = 0; i < request->header_count; i++)
        if (is_passed_on(request->headers[i].name))
            kvg_buffer_printf(&text, "%.*s: %.*s\r\n", KVG_PRINT(request->headers[i].name),
                              KVG_PRINT(request->headers[i].value));
    kvg_buffer_put(&text, KVG_LITERAL("\r\n"));
    kvg_buffer_put(&text, request->body);
    return kvg_buffer_finish(&text, out, call->err);
}

/* ---- The reply, which is a kvgate's, and so is regular and never chunked ---- */

typedef struct {
    uint64_t status;
    kvg_bytes headers; /* Each line has its ending. */
    size_t head_bytes;
    uint64_t body_bytes;
} reply_head;

static bool next_header(kvg_bytes *rest, kvg_http_header *out)
{
    kvg_bytes line = kvg_text_cut(rest, '\n');
    kvg_text_strip_suffix(&line, "\r");
    out->name = kvg_text_cut(&line, ':');
    kvg_text_strip_prefix(&line, " ");
    out->value = line;
    return out->name.size > 0;
}

static bool read_head(kvg_bytes input, reply_head *out)
{
    const uint8_t *end = memmem(input.data, input.size, "\r\n\r\n", 4);
    if (end == NULL)
        return false;
    const size_t size = (size_t)(end - input.data) + 4;
    *out = (reply_head){.headers = kvg_bytes_of(input.data, size), .head_bytes = size};
    kvg_bytes status_line = kvg_text_cut(&out->headers, '\n');
    kvg_text_cut(&status_line, ' ');
    kvg_text_read_number(kvg_text_cut(&status_line, ' '), &out->status);
    kvg_http_header header;
    for (kvg_bytes rest = out->headers; next_header(&rest, &header);)
        if (kvg_text_is(header.name, "content-length"))
            kvg_text_read_number(header.value, &out->body_bytes);
    return true;
}

static size_t whole_reply(void *context, kvg_bytes input)
{
    reply_head head;
    return read_head(input, &head) && head.body_bytes <= input.size - head.head_bytes
               ? head.head_bytes + head.body_bytes
               : 0;
}

static bool ask_primary(kvg_riak_errand *errand, kvg_relay *relay, kvg_error *err)
{
    const forwarding *self = (const forwarding *)errand;
    kvg_http_request *request = self->call->request;
    kvg_bytes reply;
    reply_head head;
    if (!kvg_relay_ask(relay, self->request, whole_reply, NULL, self->call->arena, &reply, err))
        return false;
    if (!read_head(reply, &head) || head.status < 200 || head.status > 599)
        return kvg_fail(err, KVG_OUTCOME_UNKNOWN, "the primary's reply is not HTTP");
    if (head.status == KVG_RIAK_MISDIRECTED)
        return kvg_fail(err, KVG_UNAVAILABLE, "the primary has stepped down");
    for (kvg_http_header header; next_header(&head.headers, &header);)
        if (is_passed_on(header.name))
            kvg_http_add_header(request, header.name, header.value);
    kvg_http_reply(request, (int)head.status, NULL, kvg_bytes_after(reply, head.head_bytes));
    return true;
}

bool kvg_riak_http_forward(kvg_riak_call *call)
{
    forwarding self = {.errand = {KVG_RIAK_HTTP_LISTENER, KVG_RELAY_TLS, NULL, ask_primary},
                       .call = call};
    return write_request(call, &self.request) &&
           kvg_riak_forward(call->client, &self.errand, call->err);
}
