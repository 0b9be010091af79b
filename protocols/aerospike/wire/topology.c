#include "protocols/aerospike/wire/topology.h"

#include "gateway/base/text.h"

static bool read_port(kvg_bytes text, uint16_t *out)
{
    uint64_t number = 0;
    const bool ok = kvg_text_read_number(text, &number) && number <= UINT16_MAX;
    *out = (uint16_t)number;
    return ok;
}

static bool refuse_peers(kvg_error *err)
{
    return kvg_fail(err, KVG_INVALID, "the list of peers is malformed");
}

bool kvg_as_peers_open(kvg_bytes text, kvg_as_peers *out, kvg_error *err)
{
    *out = (kvg_as_peers){0};
    kvg_text_cut(&text, ',');
    const kvg_bytes port = kvg_text_cut(&text, ',');
    if (!kvg_text_strip_prefix(&text, "[") || !kvg_text_strip_suffix(&text, "]") ||
        (port.size > 0 && !read_port(port, &out->usual_port)))
        return refuse_peers(err);
    out->rest = text;
    return true;
}

/* Takes from `rest` what lies before the first of `ends`. */
static kvg_bytes take_until(kvg_bytes *rest, const char *ends)
{
    size_t size = 0;
    while (size < rest->size && strchr(ends, rest->data[size]) == NULL)
        size++;
    const kvg_bytes taken = kvg_bytes_of(rest->data, size);
    *rest = kvg_bytes_after(*rest, size);
    return taken;
}

static bool read_address(kvg_bytes *rest, kvg_bytes *host, uint16_t *port)
{
    *host = kvg_text_strip_prefix(rest, "[") ? kvg_text_cut(rest, ']') : take_until(rest, ":,]");
    return !kvg_text_strip_prefix(rest, ":") || read_port(take_until(rest, ",]"), port);
}

bool kvg_as_peers_next(kvg_as_peers *peers, kvg_error *err)
{
    kvg_bytes *rest = &peers->rest;
    if (!kvg_text_strip_prefix(rest, "["))
        return refuse_peers(err);
    kvg_text_cut(rest, ',');
    kvg_text_cut(rest, ',');
    peers->port = peers->usual_port;
    bool ok = kvg_text_strip_prefix(rest, "[") && read_address(rest, &peers->host, &peers->port);
    while (ok && kvg_text_strip_prefix(rest, ","))
        ok = read_address(rest, &(kvg_bytes){0}, &(uint16_t){0});
    return (ok && kvg_text_strip_prefix(rest, "]]") &&
            (rest->size == 0 || kvg_text_strip_prefix(rest, ","))) ||
           refuse_peers(err);
}

bool kvg_as_holdings_next(kvg_bytes *rest, kvg_arena *arena, kvg_as_holdings *out, kvg_error *err)
{
    kvg_bytes text = kvg_text_cut(rest, ';');
    *out = (kvg_as_holdings){.namespace = kvg_text_cut(&text, ':')};
    uint64_t copies;
    if (!kvg_text_read_number(kvg_text_cut(&text, ','), &out->regime) ||
        !kvg_text_read_number(kvg_text_cut(&text, ','), &copies))
        return kvg_fail(err, KVG_INVALID, "the list of partitions is malformed");
    for (uint64_t copy = 0; copy < copies; copy++) {
        kvg_bytes bitmap;
        if (!kvg_text_read_base64(kvg_text_cut(&text, ','), arena, &bitmap, err))
            return false;
        if (bitmap.size != KVG_AS_BITMAP_BYTES)
            return kvg_fail(err, KVG_INVALID, "a map of partitions has %zu bytes", bitmap.size);
        for (size_t i = 0; i < KVG_AS_BITMAP_BYTES; i++)
            (copy == 0 ? out->mastered : out->copied)[i] |= bitmap.data[i];
    }
    return true;
}
