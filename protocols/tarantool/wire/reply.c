#include "protocols/tarantool/wire/iproto.h"

enum { DATA = 0x30, MESSAGE = 0x31, POSITION = 0x35, ERROR_STACK = 0x52 };
enum { VERSION = 0x54, FEATURES = 0x55, AUTH_TYPE = 0x5b };
enum { FRAME_TYPE, FRAME_FILE, FRAME_LINE, FRAME_MESSAGE, FRAME_ERRNO, FRAME_CODE, FRAME_FIELDS };
enum { PROTOCOL_VERSION = 6, FEATURE_PAGINATION = 4, FEATURE_NAMES = 5 };
enum { ERROR_FLAG = 0x8000, SIZE_BYTES = 5, HEAD_BYTES = 28, DATA_HEAD_BYTES = 7 };

/* ce SIZE 83 | 00 ce CODE | 01 cf SYNC | 05 ce SCHEMA */
static inline void store_head(uint8_t *at, kvg_tnt_reply_to to, uint32_t code, size_t body_bytes)
{
    at[0] = 0xce;
    kvg_store_be32(at + 1, (uint32_t)(HEAD_BYTES - SIZE_BYTES + body_bytes));
    at[5] = 0x83;
    kvg_store_be16(at + 6, 0x00ce);
    kvg_store_be32(at + 8, code);
    kvg_store_be16(at + 12, 0x01cf);
    kvg_store_be64(at + 14, to.sync);
    kvg_store_be16(at + 22, 0x05ce);
    kvg_store_be32(at + 24, to.schema_version);
}

static size_t begin_reply(kvg_buffer *out)
{
    const size_t start = out->size;
    kvg_buffer_extend(out, HEAD_BYTES);
    return start;
}

static void end_reply(kvg_buffer *out, size_t start, kvg_tnt_reply_to to, uint32_t code)
{
    if (!out->failed)
        store_head(out->data + start, to, code, out->size - start - HEAD_BYTES);
}

static void put_number_field(kvg_buffer *out, unsigned key, uint64_t number)
{
    kvg_mp_put_uint(out, key);
    kvg_mp_put_uint(out, number);
}

static void put_text_field(kvg_buffer *out, unsigned key, kvg_bytes text)
{
    kvg_mp_put_uint(out, key);
    kvg_mp_put_str(out, text);
}

void kvg_tnt_put_ok(kvg_buffer *out, kvg_tnt_reply_to to)
{
    const size_t start = begin_reply(out);
    kvg_mp_put_map(out, 0);
    end_reply(out, start, to, 0);
}

void kvg_tnt_put_id(kvg_buffer *out, kvg_tnt_reply_to to)
{
    const size_t start = begin_reply(out);
    kvg_mp_put_map(out, 3);
    put_number_field(out, VERSION, PROTOCOL_VERSION);
    kvg_mp_put_uint(out, FEATURES);
    kvg_mp_put_array(out, 2);
    kvg_mp_put_uint(out, FEATURE_PAGINATION);
    kvg_mp_put_uint(out, FEATURE_NAMES);
    put_text_field(out, AUTH_TYPE, KVG_LITERAL("chap-sha1"));
    end_reply(out, start, to, 0);
}

uint8_t *kvg_tnt_put_data(kvg_buffer *out, kvg_tnt_reply_to to, size_t count, size_t size_bytes,
                          kvg_bytes position)
{
    const size_t start = out->size;
    uint8_t *head = kvg_buffer_extend(out, HEAD_BYTES + DATA_HEAD_BYTES + size_bytes);
    if (head == NULL)
        return NULL;
    head[HEAD_BYTES] = position.size > 0 ? 0x82 : 0x81;
    head[HEAD_BYTES + 1] = DATA;
    head[HEAD_BYTES + 2] = 0xdd;
    kvg_store_be32(head + HEAD_BYTES + 3, (uint32_t)count);
    if (position.size > 0)
        put_text_field(out, POSITION, position);
    end_reply(out, start, to, 0);
    return out->failed ? NULL : out->data + start + HEAD_BYTES + DATA_HEAD_BYTES;
}

static void put_frame(kvg_buffer *out, const kvg_tnt_error_frame *frame)
{
    const bool custom = frame->custom_type.size > 0;
    kvg_mp_put_map(out, custom ? 7 : 6);
    put_text_field(out, FRAME_TYPE, frame->type);
    put_text_field(out, FRAME_FILE, KVG_LITERAL("kvgate"));
    put_number_field(out, FRAME_LINE, 0);
    put_text_field(out, FRAME_MESSAGE, frame->message);
    put_number_field(out, FRAME_ERRNO, 0);
    put_number_field(out, FRAME_CODE, frame->code);
    if (custom) {
        kvg_mp_put_uint(out, FRAME_FIELDS);
        kvg_mp_put_map(out, 1);
        kvg_mp_put_str(out, KVG_LITERAL("custom_type"));
        kvg_mp_put_str(out, frame->custom_type);
    }
}

void kvg_tnt_put_error_stack(kvg_buffer *out, kvg_tnt_reply_to to,
                             const kvg_tnt_error_frame *frames, size_t count)
{
    const size_t start = begin_reply(out);
    kvg_mp_put_map(out, 2);
    put_text_field(out, MESSAGE, frames[0].message);
    kvg_mp_put_uint(out, ERROR_STACK);
    kvg_mp_put_map(out, 1);
    kvg_mp_put_uint(out, 0);
    kvg_mp_put_array(out, count);
    for (size_t i = 0; i < count; i++)
        put_frame(out, &frames[i]);
    end_reply(out, start, to, ERROR_FLAG | frames[0].code);
}

void kvg_tnt_put_error(kvg_buffer *out, kvg_tnt_reply_to to, const kvg_error *err)
{
    const uint32_t code = kvg_tnt_error_code(err);
    const kvg_tnt_error_frame frame = {
        .code = code,
        .type = kvg_text(code == KVG_TNT_ER_ACCESS_DENIED ? "AccessDeniedError" : "ClientError"),
        .message = kvg_text(err->message),
    };
    kvg_tnt_put_error_stack(out, to, &frame, 1);
}
