#include "protocols/fdb/wire/wire.h"

#define MAGIC KVG_LITERAL("kvgf")

enum { REVERSE = 1 << 0, KEYS_ONLY = 1 << 1, MEASURES = 1 << 2, NO_CONFLICT = 1 << 7 };

/* Running past the end is sticky, and yields zeros. So read a whole message, then ask once. */
typedef struct {
    kvg_bytes rest;
    bool failed;
} reader;

static kvg_bytes take(reader *in, size_t size)
{
    if (size > in->rest.size) {
        in->failed = true;
        size = 0;
    }
    const kvg_bytes taken = kvg_bytes_of(in->rest.data, size);
    in->rest = kvg_bytes_after(in->rest, size);
    return taken;
}

static uint64_t take_number(reader *in, size_t size)
{
    uint8_t bytes[8] = {0};
    kvg_bytes_copy(bytes, take(in, size));
    return kvg_load_le64(bytes);
}

static kvg_bytes take_string(reader *in)
{
    return take(in, take_number(in, 4));
}

static kvg_bytes take_rest(reader *in)
{
    return take(in, in->rest.size);
}

static bool ended(const reader *in)
{
    return !in->failed && in->rest.size == 0;
}

static bool advance(kvg_bytes *position, const reader *in)
{
    if (!in->failed)
        *position = in->rest;
    return !in->failed;
}

static void put_string(kvg_buffer *out, kvg_bytes bytes)
{
    kvg_buffer_put_le32(out, (uint32_t)bytes.size);
    kvg_buffer_put(out, bytes);
}

kvg_fdb_framing kvg_fdb_frame_next(kvg_bytes *in, size_t max_body_bytes, kvg_fdb_frame *out)
{
    reader frame = {.rest = *in};
    const size_t size = take_number(&frame, 4);
    out->id = (uint32_t)take_number(&frame, 4);
    out->code = (uint16_t)take_number(&frame, 2);
    if (!frame.failed && size > max_body_bytes)
        return KVG_FDB_FRAME_TOO_LARGE;
    out->body = take(&frame, size);
    return advance(in, &frame) ? KVG_FDB_FRAME_WHOLE : KVG_FDB_FRAME_PARTIAL;
}

size_t kvg_fdb_frame_begin(kvg_buffer *out, uint32_t id, uint16_t code)
{
    const size_t start = out->size;
    kvg_buffer_put_le32(out, 0);
    kvg_buffer_put_le32(out, id);
    kvg_buffer_put_le16(out, code);
    return start;
}

void kvg_fdb_frame_end(kvg_buffer *out, size_t start)
{
    if (!out->failed)
        kvg_store_le32(out->data + start, (uint32_t)(out->size - start - KVG_FDB_HEADER_BYTES));
}

void kvg_fdb_frame_put(kvg_buffer *out, kvg_fdb_frame frame)
{
    const size_t start = kvg_fdb_frame_begin(out, frame.id, frame.code);
    kvg_buffer_put(out, frame.body);
    kvg_fdb_frame_end(out, start);
}

void kvg_fdb_hello_put(kvg_buffer *body, const kvg_fdb_hello *hello)
{
    kvg_buffer_put(body, MAGIC);
    kvg_buffer_put_le32(body, hello->wire_version);
    kvg_buffer_put(body, kvg_bytes_of(&hello->previous, sizeof hello->previous));
    put_string(body, hello->description);
    put_string(body, hello->user);
    put_string(body, hello->password);
}

bool kvg_fdb_hello_parse(kvg_bytes body, kvg_fdb_hello *out)
{
    reader in = {.rest = body};
    if (!kvg_bytes_equal(take(&in, MAGIC.size), MAGIC))
        return false;
    *out = (kvg_fdb_hello){.wire_version = (uint32_t)take_number(&in, 4)};
    kvg_bytes_copy(&out->previous, take(&in, sizeof out->previous));
    out->description = take_string(&in);
    out->user = take_string(&in);
    out->password = take_string(&in);
    return !in.failed;
}

void kvg_fdb_request_put(kvg_buffer *body, const kvg_fdb_request *request)
{
    switch (request->kind) {
    case KVG_FDB_GET:
        kvg_buffer_put_le64(body, request->version);
        kvg_buffer_put(body, request->key);
        break;
    case KVG_FDB_RANGE:
        kvg_buffer_put_le64(body, request->version);
        kvg_buffer_put_byte(body, (request->reverse ? REVERSE : 0) |
                                      (request->keys_only ? KEYS_ONLY : 0) |
                                      (request->measures ? MEASURES : 0));
        kvg_buffer_put_le32(body, request->max_rows);
        kvg_buffer_put_le32(body, request->max_bytes);
        put_string(body, request->range.begin);
        put_string(body, request->range.end);
        break;
    case KVG_FDB_COMMIT:
    case KVG_FDB_CONFLICTS:
        kvg_buffer_put_le64(body, request->version);
        kvg_buffer_put(body, request->mutations);
        break;
    case KVG_FDB_WATCH:
        put_string(body, request->key);
        kvg_buffer_put_byte(body, request->value.present);
        kvg_buffer_put(body, request->value.bytes);
        break;
    default:
        break;
    }
}

bool kvg_fdb_request_parse(kvg_fdb_frame frame, kvg_fdb_request *out)
{
    reader in = {.rest = frame.body};
    *out = (kvg_fdb_request){.kind = frame.code};
    switch (frame.code) {
    case KVG_FDB_VERSION:
    case KVG_FDB_UNWATCH:
    case KVG_FDB_STATUS:
        break;
    case KVG_FDB_GET:
        out->version = take_number(&in, 8);
        out->key = take_rest(&in);
        break;
    case KVG_FDB_RANGE: {
        out->version = take_number(&in, 8);
        const uint64_t flags = take_number(&in, 1);
        if (flags > (REVERSE | KEYS_ONLY | MEASURES))
            return false;
        out->reverse = flags & REVERSE;
        out->keys_only = flags & KEYS_ONLY;
        out->measures = flags & MEASURES;
        out->max_rows = (uint32_t)take_number(&in, 4);
        out->max_bytes = (uint32_t)take_number(&in, 4);
        out->range.begin = take_string(&in);
        out->range.end = take_string(&in);
        break;
    }
    case KVG_FDB_COMMIT:
    case KVG_FDB_CONFLICTS:
        out->version = take_number(&in, 8);
        out->mutations = take_rest(&in);
        break;
    case KVG_FDB_WATCH:
        out->key = take_string(&in);
        out->value.present = take_number(&in, 1) != 0;
        if (out->value.present)
            out->value.bytes = take_rest(&in);
        break;
    default:
        return false;
    }
    return ended(&in);
}

void kvg_fdb_mutation_put(kvg_buffer *body, const kvg_fdb_mutation *mutation)
{
    kvg_buffer_put_byte(body,
                        (uint8_t)(mutation->type | (mutation->no_conflict ? NO_CONFLICT : 0)));
    kvg_fdb_row_put(body, (kvg_fdb_row){mutation->key, mutation->param});
}

bool kvg_fdb_mutation_next(kvg_bytes *in, kvg_fdb_mutation *out)
{
    reader mutation = {.rest = *in};
    const uint64_t type = take_number(&mutation, 1);
    out->type = type & (NO_CONFLICT - 1);
    out->no_conflict = type & NO_CONFLICT;
    out->key = take_string(&mutation);
    out->param = take_string(&mutation);
    return advance(in, &mutation);
}

void kvg_fdb_reply_put(kvg_buffer *body, const kvg_fdb_reply *reply)
{
    kvg_buffer_put_le64(body, reply->version);
    kvg_buffer_put_byte(body, reply->flag);
    kvg_buffer_put(body, reply->data);
}

bool kvg_fdb_reply_parse(kvg_bytes body, kvg_fdb_reply *out)
{
    reader in = {.rest = body};
    out->version = take_number(&in, 8);
    out->flag = take_number(&in, 1) != 0;
    out->data = take_rest(&in);
    return ended(&in);
}

void kvg_fdb_row_put(kvg_buffer *body, kvg_fdb_row row)
{
    put_string(body, row.key);
    put_string(body, row.value);
}

bool kvg_fdb_row_next(kvg_bytes *in, kvg_fdb_row *out)
{
    reader row = {.rest = *in};
    out->key = take_string(&row);
    out->value = take_string(&row);
    return advance(in, &row);
}
