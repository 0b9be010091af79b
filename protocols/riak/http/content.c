#include "protocols/riak/http/content.h"

#include <ctype.h>

#include "gateway/base/msgpack.h"
#include "protocols/riak/model/index.h"

#define METADATA_PREFIX "x-riak-meta-"
#define INDEX_PREFIX "x-riak-index-"

/* ---- Reading ---- */

static bool read_type(kvg_riak_call *call, kvg_riak_content *out)
{
    kvg_bytes header = kvg_http_find(call->request, "content-type");
    if (header.size == 0)
        return kvg_riak_answer(call, 400, KVG_RIAK_TEXT, "Missing Content-Type request header");
    out->type = kvg_text_next_item(&header, ';');
    out->charset = kvg_http_parameter(header, "charset");
    kvg_bytes subtype = out->type;
    if (kvg_text_cut(&subtype, '/').size == 0 || subtype.size == 0)
        return kvg_riak_answer(call, 415, KVG_RIAK_TEXT,
                               "\"%.*s\" is not a valid media type for the Content-type header.\n",
                               KVG_PRINT(out->type));
    for (size_t i = 0; i < out->type.size; i++)
        if (isupper(out->type.data[i]))
            return kvg_riak_refuse(call, 415, "Write the Content-Type in lower case.");
    return true;
}

/* Keeps the name as Riak does, in the form X-Riak-Meta-Some-Name. */
static void put_metadata(kvg_buffer *out, const kvg_http_header *header)
{
    kvg_mp_put_bin_head(out, header->name.size);
    for (size_t i = 0; i < header->name.size; i++) {
        const uint8_t letter = header->name.data[i];
        const bool starts_word = i == 0 || header->name.data[i - 1] == '-';
        kvg_buffer_put_byte(out, starts_word ? (uint8_t)toupper(letter) : letter);
    }
    kvg_mp_put_bin(out, header->value);
}

typedef struct {
    kvg_riak_entry *items;
    size_t count;
} entries;

/* Riak splits values at a comma and a space, and not at a comma alone. */
static bool add_entries(kvg_riak_call *call, kvg_bytes name, kvg_bytes values, entries *all)
{
    for (bool more = true; more;) {
        const uint8_t *comma = values.size > 0 ? memmem(values.data, values.size, ", ", 2) : NULL;
        more = comma != NULL;
        const size_t size = more ? (size_t)(comma - values.data) : values.size;
        all->items =
            kvg_arena_extend(call->arena, all->items, all->count, sizeof *all->items, call->err);
        if (all->items == NULL)
            return false;
        all->items[all->count++] = (kvg_riak_entry){name, kvg_bytes_of(values.data, size)};
        values = kvg_bytes_after(values, more ? size + 2 : size);
    }
    return true;
}

static bool fail_link(kvg_riak_call *call)
{
    return kvg_fail(call->err, KVG_INVALID,
                    "Invalid Link header. Links must be of the form\n<%s>; riaktag=\"TAG\"",
                    call->style == KVG_RIAK_URL_RIAK ? "/riak/BUCKET/KEY"
                                                     : "/buckets/BUCKET/keys/KEY");
}

static bool read_link(kvg_riak_call *call, kvg_bytes link, kvg_buffer *out)
{
    const bool old = call->style == KVG_RIAK_URL_RIAK;
    kvg_bytes target = kvg_text_cut(&link, '>');
    if (!kvg_text_strip_prefix(&target, old ? "</riak/" : "</buckets/"))
        return fail_link(call);
    const kvg_bytes bucket = kvg_text_cut(&target, '/');
    /* A client may send back the link to the bucket that came with the object. */
    if (target.size == 0 && kvg_text_is(kvg_http_parameter(link, "rel"), "up"))
        return true;
    if (!old && !kvg_text_strip_prefix(&target, "keys/"))
        return fail_link(call);
    const kvg_bytes parts[] = {bucket, target, kvg_http_parameter(link, "riaktag")};
    for (size_t i = 0; i < KVG_COUNT(parts); i++) {
        kvg_bytes plain;
        if (parts[i].size == 0)
            return fail_link(call);
        if (!kvg_http_unescape(parts[i], call->arena, &plain, call->err))
            return false;
        kvg_mp_put_bin(out, plain);
    }
    return true;
}

bool kvg_riak_content_read(kvg_riak_call *call, kvg_riak_content *out)
{
    const kvg_http_request *request = call->request;
    *out = (kvg_riak_content){.value = request->body,
                              .encoding = kvg_http_find(request, "content-encoding")};
    if (!read_type(call, out))
        return false;

    kvg_buffer links = kvg_buffer_in(call->arena);
    for (kvg_bytes rest = kvg_http_find(request, "link"); rest.size > 0;) {
        const kvg_bytes link = kvg_text_next_item(&rest, ',');
        if (link.size > 0 && !read_link(call, link, &links))
            return false;
    }
    kvg_buffer metadata = kvg_buffer_in(call->arena);
    entries indexed = {0};
    for (size_t i = 0; i < request->header_count; i++) {
        kvg_bytes name = request->headers[i].name;
        if (kvg_bytes_start_with(name, KVG_LITERAL(METADATA_PREFIX)))
            put_metadata(&metadata, &request->headers[i]);
        else if (kvg_text_strip_prefix(&name, INDEX_PREFIX) &&
                 !add_entries(call, name, request->headers[i].value, &indexed))
            return false;
    }
    return kvg_buffer_finish(&links, &out->links, call->err) &&
           kvg_buffer_finish(&metadata, &out->metadata, call->err) &&
           kvg_riak_index_pack(indexed.items, indexed.count, call->arena, &out->indexes, call->err);
}

/* ---- Writing ---- */

kvg_bytes kvg_riak_content_type(const kvg_riak_content *content)
{
    return content->type.size > 0 ? content->type : KVG_LITERAL("application/octet-stream");
}

/* Over Protocol Buffers, any bytes can have been written where HTTP takes only some. */

typedef struct {
    kvg_riak_call *call;
    kvg_buffer *part; /* NULL for the reply's own headers. */
    kvg_buffer line;  /* The header that is being written: its name, and then its value. */
    size_t name_bytes;
} describing;

static kvg_buffer *begin_header(describing *d, const char *prefix, kvg_bytes name)
{
    d->line = kvg_buffer_in(d->call->arena);
    kvg_buffer_put(&d->line, kvg_text(prefix));
    for (size_t i = 0; i < name.size; i++) {
        const uint8_t byte = name.data[i];
        if (isalnum(byte) || (byte != '\0' && strchr("-_.!#$%&'*+^`|~", byte) != NULL))
            kvg_buffer_put_byte(&d->line, byte);
        else
            kvg_buffer_printf(&d->line, "%%%02X", byte);
    }
    d->name_bytes = d->line.size;
    return &d->line;
}

static void end_header(describing *d)
{
    if (d->line.failed) {
        kvg_http_add_header_buffer(d->call->request, "", &d->line);
        return;
    }
    const kvg_bytes name = kvg_bytes_of(d->line.data, d->name_bytes);
    const kvg_bytes value = kvg_bytes_after(kvg_buffer_bytes(&d->line), d->name_bytes);
    uint8_t *text = d->line.data + d->name_bytes;
    for (size_t i = 0; i < value.size; i++)
        text[i] = text[i] < ' ' && text[i] != '\t' ? ' ' : text[i];
    if (d->part == NULL)
        kvg_http_add_header(d->call->request, name, value);
    else
        kvg_buffer_printf(d->part, "%.*s: %.*s\r\n", KVG_PRINT(name), KVG_PRINT(value));
}

static void describe_links(describing *d, kvg_bytes links)
{
    /* Riak keeps the type out of these paths. */
    const kvg_riak_url_style style = d->call->style;
    kvg_buffer *out = begin_header(d, "Link", (kvg_bytes){0});
    for (kvg_riak_link link; links.size > 0 && kvg_riak_link_next(&links, &link);) {
        kvg_buffer_put_byte(out, '<');
        kvg_riak_put_path(out, style, link.bucket, link.key);
        kvg_buffer_put(out, KVG_LITERAL(">; riaktag=\""));
        kvg_http_put_escaped(out, link.tag);
        kvg_buffer_put(out, KVG_LITERAL("\", "));
    }
    kvg_buffer_put_byte(out, '<');
    kvg_riak_put_path(out, style, d->call->bucket.name, (kvg_bytes){0});
    kvg_buffer_put(out, KVG_LITERAL(">; rel=\"up\""));
    end_header(d);
}

static bool is_metadata(kvg_bytes name)
{
    const kvg_bytes prefix = KVG_LITERAL(METADATA_PREFIX);
    return name.size >= prefix.size && kvg_text_same(kvg_bytes_of(name.data, prefix.size), prefix);
}

/* One header for each run of pairs that have the same name. Without a prefix, only those that are
 * named as metadata is, lest a writer choose what else a reader is sent. */
static void describe_pairs(describing *d, const char *prefix, kvg_bytes pairs)
{
    kvg_bytes name;
    kvg_bytes value;
    while (kvg_mp_read_bin(&pairs, &name) && kvg_mp_read_bin(&pairs, &value)) {
        if (prefix[0] == '\0' && !is_metadata(name))
            continue;
        kvg_buffer *out = begin_header(d, prefix, name);
        kvg_buffer_put(out, value);
        kvg_bytes next_name;
        for (kvg_bytes ahead = pairs;
             kvg_mp_read_bin(&ahead, &next_name) && kvg_bytes_equal(next_name, name) &&
             kvg_mp_read_bin(&ahead, &value);
             pairs = ahead) {
            kvg_buffer_put(out, KVG_LITERAL(", "));
            kvg_buffer_put(out, value);
        }
        end_header(d);
    }
}

static void describe(kvg_riak_call *call, const kvg_riak_content *content, kvg_buffer *part)
{
    describing d = {.call = call, .part = part};
    kvg_buffer *type = begin_header(&d, "Content-Type", (kvg_bytes){0});
    kvg_buffer_put(type, kvg_riak_content_type(content));
    if (content->charset.size > 0) {
        kvg_buffer_put(type, KVG_LITERAL("; charset="));
        kvg_buffer_put(type, content->charset);
    }
    end_header(&d);
    if (content->encoding.size > 0 && !kvg_text_is(content->encoding, "identity")) {
        kvg_buffer_put(begin_header(&d, "Content-Encoding", (kvg_bytes){0}), content->encoding);
        end_header(&d);
    }
    if (content->deleted) {
        kvg_buffer_put(begin_header(&d, "X-Riak-Deleted", (kvg_bytes){0}), KVG_LITERAL("true"));
        end_header(&d);
    }
    describe_links(&d, content->links);
    describe_pairs(&d, "", content->metadata);
    describe_pairs(&d, INDEX_PREFIX, content->indexes);
}

void kvg_riak_content_describe(kvg_riak_call *call, const kvg_riak_content *content)
{
    describe(call, content, NULL);
}

void kvg_riak_sibling_put_part(kvg_riak_call *call, const kvg_riak_sibling *sibling,
                               kvg_buffer *out)
{
    describe(call, &sibling->content, out);
    kvg_buffer_put(out, KVG_LITERAL("Etag: "));
    kvg_riak_put_vtag(out, sibling);
    kvg_buffer_put(out, KVG_LITERAL("\r\nLast-Modified: "));
    kvg_http_put_date(out, sibling->dot.counter / KVG_SECOND_US);
    kvg_buffer_put(out, KVG_LITERAL("\r\n\r\n"));
    kvg_buffer_put(out, sibling->content.value);
}
