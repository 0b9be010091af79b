/* iproto.h: Tarantool's binary protocol.
 *
 *   greeting  "Tarantool 3.3.0 (Binary) UUID" and a base64 salt, as two 64-byte lines
 *   packet    size: uint | header: {key: uint} | body: {key: value}, which may be absent
 *
 * Replies spell their size and header at a fixed width, as drivers expect. */
#pragma once

#include "gateway/base/msgpack.h"
#include "protocols/tarantool/wire/errors.h"

#define KVG_TNT_VERSION "3.3.0"
#define KVG_TNT_VERSION_ID(major, minor, patch) ((uint32_t)(major) << 16 | (minor) << 8 | (patch))
#define KVG_TNT_OWN_VERSION KVG_TNT_VERSION_ID(3, 3, 0)

enum {
    KVG_TNT_MAX_PACKET_BYTES = INT32_MAX,
    /* Until a client has some right, all that it has to send is a login. */
    KVG_TNT_MAX_STRANGER_PACKET_BYTES = 1024 * 1024,
    KVG_TNT_MAX_REPLY_BYTES = INT32_MAX - 1024 * 1024,
    KVG_TNT_SALT_BYTES = 32,
    KVG_TNT_SCRAMBLE_BYTES = 20,
};

typedef enum {
    KVG_TNT_SELECT = 1,
    KVG_TNT_INSERT = 2,
    KVG_TNT_REPLACE = 3,
    KVG_TNT_UPDATE = 4,
    KVG_TNT_DELETE = 5,
    KVG_TNT_CALL_16 = 6,
    KVG_TNT_AUTH = 7,
    KVG_TNT_EVAL = 8,
    KVG_TNT_UPSERT = 9,
    KVG_TNT_CALL = 10,
    KVG_TNT_NOP = 12,
    KVG_TNT_BEGIN = 14,
    KVG_TNT_COMMIT = 15,
    KVG_TNT_ROLLBACK = 16,
    KVG_TNT_PING = 64,
    KVG_TNT_ID = 73,
    KVG_TNT_WATCH = 74,
    KVG_TNT_UNWATCH = 75,
    KVG_TNT_WATCH_ONCE = 77,
    /* Not on the wire: what a connection tells Lua's triggers. */
    KVG_TNT_CONNECTED = 256,
    KVG_TNT_DISCONNECTED,
    KVG_TNT_LOGGED_IN,
    KVG_TNT_LOGIN_FAILED,
} kvg_tnt_request_type;

typedef enum {
    KVG_TNT_EQ,
    KVG_TNT_REQ,
    KVG_TNT_ALL,
    KVG_TNT_LT,
    KVG_TNT_LE,
    KVG_TNT_GE,
    KVG_TNT_GT,
    KVG_TNT_BITS_ALL_SET,
    KVG_TNT_BITS_ANY_SET,
    KVG_TNT_BITS_ALL_NOT_SET,
    KVG_TNT_OVERLAPS,
    KVG_TNT_NEIGHBOR,
    KVG_TNT_NP, /* Past, or before, all the strings that start with the key's last part. */
    KVG_TNT_PP,
} kvg_tnt_iterator;

/* Points into the packet. A field that was not sent is zero, with `data` NULL. */
typedef struct {
    uint64_t sync;
    uint64_t schema_version;
    uint64_t stream_id;
    double timeout_s;
    uint32_t type;
    uint32_t isolation;
    uint32_t space_id, index_id;
    uint32_t limit, offset, iterator;
    uint32_t index_base; /* The number of a tuple's first field in `operations`. */
    bool fetch_position, is_sync;
    /* Well-formed MessagePack arrays. `tuple` also carries the arguments of a call or a login, and
     * the features of an ID. */
    kvg_bytes key, tuple, operations, after_tuple;
    /* Strings. `text` is the name of the function, the user or the event, or the expression. */
    kvg_bytes text, space_name, index_name, after_position;
} kvg_tnt_request;

typedef enum { KVG_TNT_WHOLE, KVG_TNT_PARTIAL, KVG_TNT_MALFORMED } kvg_tnt_framing;

/* Takes the first packet off `input` if it is whole. For a partial one, packet->size is what it
 * announces, if that has come. */
kvg_tnt_framing kvg_tnt_frame(kvg_bytes *input, kvg_bytes *packet);

/* Succeeds only for the types above, with all their mandatory fields. After a failure, out->sync
 * is still the one to answer with. */
bool kvg_tnt_decode(kvg_bytes packet, kvg_tnt_request *out, kvg_error *err);

/* Whether an ID lists the feature of errors as values. */
bool kvg_tnt_offers_errors(const kvg_tnt_request *request);

static inline bool kvg_tnt_is_statement(uint32_t type)
{
    return (type >= KVG_TNT_SELECT && type <= KVG_TNT_DELETE) || type == KVG_TNT_UPSERT;
}

/* Judges by the first byte alone. */
static inline bool kvg_tnt_is_array(kvg_bytes value)
{
    return value.data != NULL && value.size > 0 &&
           (value.data[0] >> 4 == 0x9 || value.data[0] >> 1 == 0xdc >> 1);
}

void kvg_tnt_put_greeting(kvg_buffer *out, const char *uuid, uint32_t version,
                          const uint8_t salt[KVG_TNT_SALT_BYTES]);

/* chap-sha1. `verifier` is the SHA-1 of the SHA-1 of the password. The mask turns the SHA-1 of the
 * password into the scramble, and back. The check takes constant time. */
void kvg_tnt_mask(const uint8_t in[KVG_TNT_SCRAMBLE_BYTES], const uint8_t salt[KVG_TNT_SALT_BYTES],
                  const uint8_t verifier[KVG_TNT_SCRAMBLE_BYTES],
                  uint8_t out[KVG_TNT_SCRAMBLE_BYTES]);
bool kvg_tnt_scramble_matches(const uint8_t scramble[KVG_TNT_SCRAMBLE_BYTES],
                              const uint8_t salt[KVG_TNT_SALT_BYTES],
                              const uint8_t verifier[KVG_TNT_SCRAMBLE_BYTES]);

typedef struct {
    uint64_t sync;
    uint32_t schema_version;
} kvg_tnt_reply_to;

void kvg_tnt_put_ok(kvg_buffer *out, kvg_tnt_reply_to to);
/* Offers the features that this version of Tarantool has too. */
void kvg_tnt_put_id(kvg_buffer *out, kvg_tnt_reply_to to, uint32_t version);
/* A reply that a real server has given. */
void kvg_tnt_put_reply(kvg_buffer *out, kvg_tnt_reply_to to, uint32_t code, kvg_bytes body);
/* Writes a reply of `count` values but for the values themselves, and returns where their
 * `size_bytes` go, or NULL if memory ran out. `position` is left out if it is empty. */
uint8_t *kvg_tnt_put_data(kvg_buffer *out, kvg_tnt_reply_to to, size_t count, size_t size_bytes,
                          kvg_bytes position);

/* For box.session.push. */
void kvg_tnt_put_chunk(kvg_buffer *out, kvg_tnt_reply_to to, kvg_bytes value);
/* `value` is empty if the key has none. */
void kvg_tnt_put_event(kvg_buffer *out, kvg_bytes key, kvg_bytes value);

/* Moves `map`, whose keys are numbers, to the value of its member. */
bool kvg_tnt_enter_member(kvg_bytes *map, uint64_t wanted);

/* An error and its causes, in a reply or as the extension: {0: [{0: type, 1: file, 2: line,
 * 3: message, 4: errno, 5: code, 6: {field: value}}, ...]}. */
void kvg_tnt_put_error_stack(kvg_buffer *out, kvg_tnt_reply_to to, uint32_t code, kvg_bytes stack);
bool kvg_tnt_read_error_message(kvg_bytes stack, kvg_bytes *out);
void kvg_tnt_put_error(kvg_buffer *out, kvg_tnt_reply_to to, const kvg_error *err);
