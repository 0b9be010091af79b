#include "protocols/tarantool/wire/iproto.h"

enum { DATA = 0x30, MESSAGE = 0x31, POSITION = 0x35, ERROR_STACK = 0x52 };
enum { VERSION = 0x54, FEATURES = 0x55, AUTH_TYPE = 0x5b };
enum { FRAME_TYPE, FRAME_FILE, FRAME_LINE, FRAME_MESSAGE, FRAME_ERRNO, FRAME_CODE, FRAME_FIELDS };
enum { EVENT_KEY = 0x57, EVENT_DATA = 0x58, EVENT = 76, CHUNK = 128 };
/* Streams, transactions, errors as values, watchers, pagination, names and WATCH_ONCE. The
 * protocol's version is that of the last. */
enum { FEATURE_COUNT = 7 };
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

void kvg_tnt_put_reply(kvg_buffer *out, kvg_tnt_reply_to to, uint32_t code, kvg_bytes body)
{
    const size_t start = begin_reply(out);
    kvg_buffer_put(out, body);
    end_reply(out, start, to, code);
}

void kvg_tnt_put_id(kvg_buffer *out, kvg_tnt_reply_to to, uint32_t version)
{
    /* 2.11 brought pagination, and 3.0 the last two. */
    const unsigned count = version >= KVG_TNT_VERSION_ID(3, 0, 0)    ? FEATURE_COUNT
                           : version >= KVG_TNT_VERSION_ID(2, 11, 0) ? FEATURE_COUNT - 2
                                                                     : FEATURE_COUNT - 3;
    const size_t start = begin_reply(out);
    kvg_mp_put_map(out, 3);
    put_number_field(out, VERSION, count - 1);
    kvg_mp_put_uint(out, FEATURES);
    kvg_mp_put_array(out, count);
    for (unsigned feature = 0; feature < count; feature++)
        kvg_mp_put_uint(out, feature);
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

void kvg_tnt_put_chunk(kvg_buffer *out, kvg_tnt_reply_to to, kvg_bytes value)
{
    const size_t start = out->size;
    uint8_t *room = kvg_tnt_put_data(out, to, 1, value.size, (kvg_bytes){0});
    if (room != NULL)
        kvg_bytes_copy(room, value);
    end_reply(out, start, to, CHUNK);
}

void kvg_tnt_put_event(kvg_buffer *out, kvg_bytes key, kvg_bytes value)
{
    const size_t start = begin_reply(out);
    kvg_mp_put_map(out, value.size > 0 ? 2 : 1);
    put_text_field(out, EVENT_KEY, key);
    if (value.size > 0)
        kvg_mp_put_uint(out, EVENT_DATA);
    kvg_buffer_put(out, value);
    end_reply(out, start, (kvg_tnt_reply_to){0}, EVENT);
}

bool kvg_tnt_enter_member(kvg_bytes *map, uint64_t wanted)
{
    uint32_t count = 0;
    kvg_mp_read_map(map, &count);
    for (uint64_t key; count-- > 0 && kvg_mp_read_uint(map, &key); kvg_mp_skip(map, 1))
        if (key == wanted)
            return true;
    return false;
}

bool kvg_tnt_read_error_message(kvg_bytes stack, kvg_bytes *out)
{
    return kvg_tnt_enter_member(&stack, 0) && kvg_mp_read_array(&stack, &(uint32_t){0}) &&
           kvg_tnt_enter_member(&stack, FRAME_MESSAGE) && kvg_mp_read_str(&stack, out);
}

static size_t begin_error(kvg_buffer *out, kvg_bytes message)
{
    const size_t start = begin_reply(out);
    kvg_mp_put_map(out, 2);
    put_text_field(out, MESSAGE, message);
    kvg_mp_put_uint(out, ERROR_STACK);
    return start;
}

void kvg_tnt_put_error_stack(kvg_buffer *out, kvg_tnt_reply_to to, uint32_t code, kvg_bytes stack)
{
    kvg_bytes message = {0};
    kvg_tnt_read_error_message(stack, &message);
    const size_t start = begin_error(out, message);
    kvg_buffer_put(out, stack);
    end_reply(out, start, to, ERROR_FLAG | code);
}

/* The parts of ACCESS_DENIED's message, which drivers expect as fields too. */
static void put_denial(kvg_buffer *out, const char *message)
{
    static const char *const FIELDS[][2] = {
        {"access_type", " access to "}, {"object_type", " '"}, {"object_name", "' is denied"}};
    kvg_mp_put_uint(out, FRAME_FIELDS);
    kvg_mp_put_map(out, KVG_COUNT(FIELDS));
    for (size_t i = 0; i < KVG_COUNT(FIELDS); i++) {
        const char *end = strstr(message, FIELDS[i][1]);
        kvg_mp_put_str(out, kvg_text(FIELDS[i][0]));
        kvg_mp_put_str(out, kvg_bytes_of(message, end != NULL ? (size_t)(end - message) : 0));
        message = end != NULL ? end + strlen(FIELDS[i][1]) : "";
    }
}

void kvg_tnt_put_error(kvg_buffer *out, kvg_tnt_reply_to to, const kvg_error *err)
{
    const uint32_t code = kvg_tnt_error_code(err);
    const bool denies = code == KVG_TNT_ER_ACCESS_DENIED;
    const size_t start = begin_error(out, kvg_text(err->message));
    kvg_mp_put_map(out, 1);
    kvg_mp_put_uint(out, 0);
    kvg_mp_put_array(out, 1);
    kvg_mp_put_map(out, FRAME_FIELDS + denies);
    put_text_field(out, FRAME_TYPE, kvg_text(denies ? "AccessDeniedError" : "ClientError"));
    put_text_field(out, FRAME_FILE, KVG_LITERAL("kvgate"));
    put_number_field(out, FRAME_LINE, 1);
    put_text_field(out, FRAME_MESSAGE, kvg_text(err->message));
    put_number_field(out, FRAME_ERRNO, 0);
    put_number_field(out, FRAME_CODE, code);
    if (denies)
        put_denial(out, err->message);
    end_reply(out, start, to, ERROR_FLAG | code);
}
