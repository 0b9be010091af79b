/* client.h: the client's side of Tarantool's binary protocol, by which a real server is spoken to.
 * A frame is a whole packet with its size. */
#pragma once

#include "protocols/tarantool/wire/iproto.h"

#define KVG_TNT_FIRST_WITH_STREAMS KVG_TNT_VERSION_ID(2, 10, 0)

enum {
    KVG_TNT_EXECUTE = 11,
    KVG_TNT_PREPARE = 13,
    KVG_TNT_SUBSCRIBE = 66,
    KVG_TNT_EVENT = 76,
    KVG_TNT_CHUNK = 128,
    KVG_TNT_ERROR_FLAG = 0x8000,
};

/* Keys of a body. */
enum { KVG_TNT_KEY_SPACE = 0x10, KVG_TNT_KEY_KEY = 0x20, KVG_TNT_KEY_TUPLE = 0x21 };

/* What a link that has logged in has for its notes. */
typedef struct {
    uint8_t salt[KVG_TNT_SALT_BYTES];
    uint32_t version;
    uint64_t session_id; /* On the server; 0 if the store's user may not ask. */
    uint64_t timeout_us;
} kvg_tnt_handshake;

/* Framers, as in net/link.h. */
size_t kvg_tnt_greeting_size(kvg_bytes input);
size_t kvg_tnt_frame_size(kvg_bytes input);

bool kvg_tnt_read_greeting(kvg_bytes greeting, kvg_tnt_handshake *out, kvg_error *err);

/* Begins a request, whose body follows. The second takes what the first returned. */
size_t kvg_tnt_open_packet(kvg_buffer *out, uint32_t type, uint64_t sync, uint64_t stream_id);
void kvg_tnt_close_packet(kvg_buffer *out, size_t start);

/* A request with no body. */
void kvg_tnt_put_bare(kvg_buffer *out, uint32_t type, uint64_t sync);
/* By ids, and without pagination. */
void kvg_tnt_put_select(kvg_buffer *out, const kvg_tnt_request *select);
/* A client's packet, with no schema version, and naming only what `request` does: a server may read
 * one that names two spaces or functions otherwise than the gateway that has authorised it. */
void kvg_tnt_put_as_decoded(kvg_buffer *out, const kvg_tnt_request *request, kvg_bytes packet);
/* `arguments` is an array. */
void kvg_tnt_put_eval(kvg_buffer *out, uint64_t sync, kvg_bytes code, kvg_bytes arguments);
/* `secret` is the SHA-1 of the password, or NULL for `guest`. */
void kvg_tnt_put_login(kvg_buffer *out, uint64_t sync, kvg_bytes user, const uint8_t *secret,
                       const uint8_t salt[KVG_TNT_SALT_BYTES]);
/* An ID that offers errors as values, or nothing. */
void kvg_tnt_put_offer(kvg_buffer *out, uint64_t sync, bool takes_errors);

/* A reply, an event or a row of the server's log. */
typedef struct {
    uint32_t type; /* A reply's is 0, or KVG_TNT_ERROR_FLAG and a code. */
    uint32_t replica_id;
    uint64_t sync, schema_version, lsn;
    kvg_bytes body;
} kvg_tnt_packet;

bool kvg_tnt_read_packet(kvg_bytes frame, kvg_tnt_packet *out, kvg_error *err);
/* The value under that key, or nothing. */
kvg_bytes kvg_tnt_body_member(kvg_bytes body, uint64_t key);
/* Fails with KVG_PROTOCOL, and the server's code and message, if the reply is an error. Otherwise
 * *data is its array of tuples or results. `data` may be NULL. */
bool kvg_tnt_read_data(const kvg_tnt_packet *reply, kvg_bytes *data, kvg_error *err);
