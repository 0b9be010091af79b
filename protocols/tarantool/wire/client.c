#include "protocols/tarantool/wire/client.h"

#include <openssl/evp.h>
#include <openssl/sha.h>
#include <stdlib.h>

enum { TYPE, SYNC, REPLICA_ID, LSN, SCHEMA_VERSION = 5, STREAM_ID = 0x0a };
enum { INDEX = 0x11, LIMIT, OFFSET, ITERATOR, FUNCTION = 0x22, USER, EXPRESSION = 0x27 };
enum { DATA = 0x30, MESSAGE, VERSION = 0x54, FEATURES, EVENT_KEY = 0x57, SPACE_NAME = 0x5e };
enum { LINE_BYTES = 64, SALT_TEXT_BYTES = 44, SIZE_BYTES = 5 };

#define GREETING_START KVG_LITERAL("Tarantool ")

size_t kvg_tnt_greeting_size(kvg_bytes input)
{
    return input.data[0] == GREETING_START.data[0] ? 2 * LINE_BYTES : SIZE_MAX;
}

size_t kvg_tnt_frame_size(kvg_bytes input)
{
    kvg_bytes packet, rest = input;
    return kvg_tnt_frame(&rest, &packet) == KVG_TNT_MALFORMED ? SIZE_MAX
           : packet.data == NULL                              ? 0
                                 : (size_t)(packet.data - input.data) + packet.size;
}

bool kvg_tnt_read_greeting(kvg_bytes greeting, kvg_tnt_handshake *out, kvg_error *err)
{
    char line[LINE_BYTES] = "";
    uint8_t salt[SALT_TEXT_BYTES];
    memcpy(line, greeting.data, sizeof line - 1);
    if (!kvg_bytes_start_with(greeting, GREETING_START) || strstr(line, "(Binary)") == NULL ||
        EVP_DecodeBlock(salt, greeting.data + LINE_BYTES, SALT_TEXT_BYTES) < KVG_TNT_SALT_BYTES)
        return kvg_fail(err, KVG_INVALID, "that is not a Tarantool server's binary port");
    memcpy(out->salt, salt, sizeof out->salt);
    char *at = line + GREETING_START.size - 1;
    out->version = 0;
    for (int part = 0; part < 3 && *at != 0; part++)
        out->version = out->version << 8 | (uint8_t)strtoul(at + 1, &at, 10);
    return true;
}

/* ---- Requests ---- */

static void put_number(kvg_buffer *out, unsigned key, uint64_t number)
{
    kvg_mp_put_uint(out, key);
    kvg_mp_put_uint(out, number);
}

size_t kvg_tnt_open_packet(kvg_buffer *out, uint32_t type, uint64_t sync, uint64_t stream_id)
{
    const size_t start = out->size;
    kvg_buffer_put(out, KVG_LITERAL("\xce\0\0\0\0"));
    kvg_mp_put_map(out, stream_id != 0 ? 3 : 2);
    put_number(out, TYPE, type);
    put_number(out, SYNC, sync);
    if (stream_id != 0)
        put_number(out, STREAM_ID, stream_id);
    return start;
}

void kvg_tnt_close_packet(kvg_buffer *out, size_t start)
{
    if (!out->failed)
        kvg_store_be32(out->data + start + 1, (uint32_t)(out->size - start - SIZE_BYTES));
}

void kvg_tnt_put_bare(kvg_buffer *out, uint32_t type, uint64_t sync)
{
    kvg_tnt_close_packet(out, kvg_tnt_open_packet(out, type, sync, 0));
}

void kvg_tnt_put_select(kvg_buffer *out, const kvg_tnt_request *select)
{
    const size_t start = kvg_tnt_open_packet(out, KVG_TNT_SELECT, select->sync, 0);
    kvg_mp_put_map(out, 6);
    put_number(out, KVG_TNT_KEY_SPACE, select->space_id);
    put_number(out, INDEX, select->index_id);
    put_number(out, LIMIT, select->limit);
    put_number(out, OFFSET, select->offset);
    put_number(out, ITERATOR, select->iterator);
    kvg_mp_put_uint(out, KVG_TNT_KEY_KEY);
    kvg_buffer_put(out, select->key.size > 0 ? select->key : KVG_LITERAL("\x90"));
    kvg_tnt_close_packet(out, start);
}

void kvg_tnt_put_as_decoded(kvg_buffer *out, const kvg_tnt_request *request, kvg_bytes packet)
{
    const size_t start = kvg_tnt_open_packet(out, request->type, request->sync, request->stream_id);
    const size_t body = out->size;
    kvg_buffer_put(out, KVG_LITERAL("\xdf\0\0\0\0"));
    uint32_t members = 0, kept = 0;
    kvg_mp_skip(&packet, 1);
    kvg_mp_read_map(&packet, &members);
    uint64_t key;
    for (kvg_bytes value;
         members-- > 0 && kvg_mp_read_uint(&packet, &key) && kvg_mp_read_raw(&packet, &value);) {
        if (key == KVG_TNT_KEY_SPACE || key == SPACE_NAME || key == FUNCTION || key == EVENT_KEY)
            continue;
        kvg_mp_put_uint(out, key);
        kvg_buffer_put(out, value);
        kept++;
    }
    if (kvg_tnt_is_statement(request->type)) {
        put_number(out, KVG_TNT_KEY_SPACE, request->space_id);
    } else {
        kvg_mp_put_uint(out, request->type == KVG_TNT_CALL || request->type == KVG_TNT_CALL_16
                                 ? FUNCTION
                                 : EVENT_KEY);
        kvg_mp_put_str(out, request->text);
    }
    if (!out->failed)
        kvg_store_be32(out->data + body + 1, kept + 1);
    kvg_tnt_close_packet(out, start);
}

/* The body's tuple follows. */
static size_t open_named(kvg_buffer *out, uint32_t type, uint64_t sync, unsigned key,
                         kvg_bytes text)
{
    const size_t start = kvg_tnt_open_packet(out, type, sync, 0);
    kvg_mp_put_map(out, 2);
    kvg_mp_put_uint(out, key);
    kvg_mp_put_str(out, text);
    kvg_mp_put_uint(out, KVG_TNT_KEY_TUPLE);
    return start;
}

void kvg_tnt_put_eval(kvg_buffer *out, uint64_t sync, kvg_bytes code, kvg_bytes arguments)
{
    const size_t start = open_named(out, KVG_TNT_EVAL, sync, EXPRESSION, code);
    kvg_buffer_put(out, arguments);
    kvg_tnt_close_packet(out, start);
}

void kvg_tnt_put_login(kvg_buffer *out, uint64_t sync, kvg_bytes user, const uint8_t *secret,
                       const uint8_t salt[KVG_TNT_SALT_BYTES])
{
    const size_t start = open_named(out, KVG_TNT_AUTH, sync, USER, user);
    kvg_mp_put_array(out, secret != NULL ? 2 : 0);
    if (secret != NULL) {
        uint8_t verifier[SHA_DIGEST_LENGTH], scramble[SHA_DIGEST_LENGTH];
        SHA1(secret, SHA_DIGEST_LENGTH, verifier);
        kvg_tnt_mask(secret, salt, verifier, scramble);
        kvg_mp_put_str(out, KVG_LITERAL("chap-sha1"));
        kvg_mp_put_str(out, kvg_bytes_of(scramble, sizeof scramble));
    }
    kvg_tnt_close_packet(out, start);
}

void kvg_tnt_put_offer(kvg_buffer *out, uint64_t sync, bool takes_errors)
{
    enum { WITH_ERRORS_AS_VALUES = 2 };
    const size_t start = kvg_tnt_open_packet(out, KVG_TNT_ID, sync, 0);
    kvg_mp_put_map(out, 2);
    put_number(out, VERSION, WITH_ERRORS_AS_VALUES);
    kvg_mp_put_uint(out, FEATURES);
    kvg_mp_put_array(out, takes_errors);
    if (takes_errors)
        kvg_mp_put_uint(out, WITH_ERRORS_AS_VALUES);
    kvg_tnt_close_packet(out, start);
}

/* ---- Replies ---- */

bool kvg_tnt_read_packet(kvg_bytes frame, kvg_tnt_packet *out, kvg_error *err)
{
    uint64_t numbers[SCHEMA_VERSION + 1] = {0}, key;
    uint32_t count = 0;
    bool ok = kvg_mp_skip(&frame, 1) && kvg_mp_read_map(&frame, &count);
    while (ok && count-- > 0)
        ok = kvg_mp_read_uint(&frame, &key) &&
             ((key < KVG_COUNT(numbers) && kvg_mp_read_uint(&frame, &numbers[key])) ||
              kvg_mp_skip(&frame, 1));
    *out = (kvg_tnt_packet){(uint32_t)numbers[TYPE],
                            (uint32_t)numbers[REPLICA_ID],
                            numbers[SYNC],
                            numbers[SCHEMA_VERSION],
                            numbers[LSN],
                            frame};
    return ok || kvg_fail(err, KVG_UNAVAILABLE, "the Tarantool server has sent a malformed packet");
}

kvg_bytes kvg_tnt_body_member(kvg_bytes body, uint64_t key)
{
    kvg_bytes value = {0};
    if (kvg_tnt_enter_member(&body, key))
        kvg_mp_read_raw(&body, &value);
    return value;
}

bool kvg_tnt_read_data(const kvg_tnt_packet *reply, kvg_bytes *data, kvg_error *err)
{
    if (reply->type & KVG_TNT_ERROR_FLAG) {
        kvg_bytes member = kvg_tnt_body_member(reply->body, MESSAGE), message = {0};
        kvg_mp_read_str(&member, &message);
        return kvg_fail_protocol(err, reply->type & ~KVG_TNT_ERROR_FLAG, "%.*s",
                                 KVG_PRINT(message));
    }
    if (data != NULL)
        *data = kvg_tnt_body_member(reply->body, DATA);
    return data == NULL || kvg_tnt_is_array(*data) ||
           kvg_fail(err, KVG_UNAVAILABLE, "the Tarantool server's reply has no data");
}
