#include "gateway/net/http_negotiate.h"

#include "gateway/net/http_text.h"

enum { FULL_QUALITY = 1000 };
typedef enum { NO_MATCH, ANYTHING, SAME_FAMILY, EXACT, PRECISIONS } precision;

static precision match(kvg_bytes wanted, kvg_bytes offer)
{
    if (kvg_text_same(wanted, offer))
        return EXACT;
    if (kvg_text_is(wanted, "*") || kvg_text_is(wanted, "*/*"))
        return ANYTHING;
    return kvg_text_strip_suffix(&wanted, "/*") && kvg_text_same(wanted, kvg_text_cut(&offer, '/'))
               ? SAME_FAMILY
               : NO_MATCH;
}

static unsigned quality_in(kvg_bytes parameters)
{
    kvg_bytes fraction = kvg_http_parameter(parameters, "q");
    if (fraction.size == 0 || fraction.data[0] == '1')
        return FULL_QUALITY;
    kvg_text_cut(&fraction, '.');
    unsigned quality = 0;
    for (unsigned i = 0, weight = FULL_QUALITY / 10; i < fraction.size; i++, weight /= 10)
        quality += weight * (fraction.data[i] & 0x0f);
    return quality;
}

unsigned kvg_http_rank(kvg_bytes header, kvg_bytes offer)
{
    precision best = header.size == 0 ? ANYTHING : NO_MATCH;
    unsigned quality = header.size == 0 ? FULL_QUALITY : 0;
    while (header.size > 0) {
        kvg_bytes item = kvg_text_next_item(&header, ',');
        const precision found = match(kvg_text_next_item(&item, ';'), offer);
        if (found > best) {
            best = found;
            quality = quality_in(item);
        }
    }
    return quality > 0 ? quality * PRECISIONS + best : 0;
}

static bool names_tag(kvg_bytes list, kvg_bytes tag, bool weak_too)
{
    while (tag.size > 0 && list.size > 0) {
        kvg_bytes item = kvg_text_next_item(&list, ',');
        if (kvg_text_is(item, "*"))
            return true;
        if (weak_too)
            kvg_text_strip_prefix(&item, "W/");
        if (kvg_text_strip_prefix(&item, "\""))
            kvg_text_strip_suffix(&item, "\"");
        if (kvg_bytes_equal(item, tag))
            return true;
    }
    return false;
}

int kvg_http_judge(const kvg_http_request *request, kvg_http_version version, uint64_t now_s)
{
    const bool reads = request->method & KVG_HTTP_READS;
    const kvg_bytes wanted = kvg_http_find(request, "if-match");
    const kvg_bytes unwanted = kvg_http_find(request, "if-none-match");
    uint64_t since_s;
    if (wanted.data != NULL
            ? !names_tag(wanted, version.tag, false)
            : kvg_http_read_date(kvg_http_find(request, "if-unmodified-since"), &since_s) &&
                  version.modified_s > since_s)
        return 412;
    if (unwanted.data != NULL)
        return !names_tag(unwanted, version.tag, true) ? 0 : reads ? 304 : 412;
    if (reads && kvg_http_read_date(kvg_http_find(request, "if-modified-since"), &since_s) &&
        since_s <= now_s && version.modified_s <= since_s)
        return 304;
    return 0;
}

bool kvg_http_is_conditional(const kvg_http_request *request)
{
    for (size_t i = 0; i < request->header_count; i++)
        if (kvg_bytes_start_with(request->headers[i].name, KVG_LITERAL("if-")))
            return true;
    return false;
}

/* False for anything but one well-formed range, which a server is free to answer with the whole. */
static bool read_range(kvg_bytes header, uint64_t size, uint64_t *begin, uint64_t *end)
{
    if (!kvg_text_strip_prefix(&header, "bytes="))
        return false;
    const kvg_bytes first = kvg_text_next_item(&header, '-');
    uint64_t last = UINT64_MAX;
    if ((header.size > 0 || first.size == 0) && !kvg_text_read_number(header, &last))
        return false;
    if (first.size == 0) {
        *begin = size - KVG_MIN(last, size);
        *end = size;
        return true;
    }
    *end = last < size ? last + 1 : size;
    return kvg_text_read_number(first, begin) && *begin <= last;
}

void kvg_http_reply_range(kvg_http_request *request, kvg_http_version version, const char *type,
                          kvg_bytes body)
{
    uint64_t begin;
    uint64_t end;
    const kvg_bytes condition = kvg_http_find(request, "if-range");
    if (request->method != KVG_HTTP_GET ||
        !read_range(kvg_http_find(request, "range"), body.size, &begin, &end) ||
        (condition.data != NULL && !names_tag(condition, version.tag, false))) {
        kvg_http_reply(request, 200, type, body);
        return;
    }
    kvg_buffer range = kvg_buffer_in(request->arena);
    if (begin < end) {
        kvg_buffer_printf(&range, "bytes %zu-%zu/%zu", (size_t)begin, (size_t)end - 1, body.size);
        kvg_http_reply(request, 206, type, kvg_bytes_of(body.data + begin, end - begin));
    } else {
        kvg_buffer_printf(&range, "bytes */%zu", body.size);
        kvg_http_refuse(request, 416, "The range starts past the end of the value.");
    }
    kvg_http_add_header_buffer(request, "Content-Range", &range);
}
