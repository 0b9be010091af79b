/* client.h: one connection, and the kinds of request that it is served.
 *
 * Every call but the first is made from the connection's fiber, with its session entered. */
#pragma once

#include "gateway/net/conn.h"
#include "gateway/net/relay.h"
#include "protocols/aerospike/service.h"
#include "protocols/aerospike/wire/compression.h"

enum {
    /* Of an admin request, and of any request from a client that has yet to log in. */
    KVG_AS_MAX_SMALL_FRAME_BYTES = 64 * 1024,
    KVG_AS_MAX_INFO_FRAME_BYTES = 4 * 1024 * 1024,
};

typedef struct {
    kvg_as_service *service;
    kvg_as_worker *worker;
    kvg_conn *conn;
    int fd;
    kvg_session *session;
    kvg_timer stall;
    kvg_visit visit;  /* While an upstream is routed to, and requests are being served. */
    kvg_relay *relay; /* To the primary, once a write has been passed on. */
    uint8_t credential[KVG_AS_CREDENTIAL_BYTES]; /* That it logged in with. */
} kvg_as_client;

/* A kvg_accept. */
void kvg_as_client_accept(void *endpoint, int fd);

/* Whether it has logged in, or has no need to. */
bool kvg_as_client_is_admitted(kvg_as_client *client);

/* Sends the output so far, which must be whole frames, and parks while too much of it is unread.
 * False once the connection has closed, as it does after `patience_ms` of that, unless that is 0,
 * or after KVG_CONN_UNREAD_TIMEOUT_S. */
bool kvg_as_client_drain(kvg_as_client *client, uint32_t patience_ms);

#define KVG_AS_NO_FRAME SIZE_MAX

/* Returns the output, in which a frame of messages is then open. *frame is where that starts, or
 * KVG_AS_NO_FRAME. It must be ended before the fiber parks. */
static inline kvg_buffer *kvg_as_client_begin_frame(kvg_as_client *client, size_t *frame)
{
    kvg_buffer *out = kvg_conn_output(client->conn);
    if (*frame == KVG_AS_NO_FRAME)
        *frame = kvg_as_frame_begin(out);
    return out;
}

/* Ends the frame, if one is open, and compresses it if the request's flags ask for that. */
static inline void kvg_as_client_end_frame(kvg_as_client *client, size_t *frame,
                                           uint32_t request_flags)
{
    if (*frame == KVG_AS_NO_FRAME)
        return;
    kvg_buffer *out = kvg_conn_output(client->conn);
    if (out->size == *frame + KVG_AS_FRAME_HEAD_BYTES)
        out->size = *frame;
    else
        kvg_as_frame_end(out, *frame, KVG_AS_FRAME_MESSAGE);
    if (request_flags & KVG_AS_WANTS_COMPRESSION && !out->failed)
        kvg_as_deflate(out, *frame);
    *frame = KVG_AS_NO_FRAME;
}

/* The result code that tells this client of `err`. Logs a cause that the code does not convey. */
kvg_as_result kvg_as_client_result(kvg_as_client *client, const kvg_error *err);

/* Appends the message that `reply` starts, with the result of `err`, which is NULL for success.
 * `request_flags` say whether the client wants the error's text. */
void kvg_as_client_put_outcome(kvg_as_client *client, uint32_t request_flags, kvg_as_reply reply,
                               const kvg_error *err);
/* Appends a frame with such a message, marked as the last of its reply. */
void kvg_as_client_end_reply(kvg_as_client *client, uint32_t request_flags, const kvg_error *err);

/* Each of these answers one request, and is in a file of its own. */
void kvg_as_serve_info(kvg_as_client *client, kvg_bytes body, kvg_arena *arena);
void kvg_as_serve_login(kvg_as_client *client, kvg_bytes body, kvg_arena *arena);
void kvg_as_serve_scan(kvg_as_client *client, const kvg_as_message *request, kvg_arena *arena);
void kvg_as_serve_background(kvg_as_client *client, kvg_bytes body, uint32_t flags,
                             kvg_arena *arena);
