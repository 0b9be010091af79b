/* relay.h: a connection on which a fiber sends a request and parks for its reply, by which a
 * replica passes a write on to its primary.
 *
 * It stays on one loop, and one fiber uses it at a time. After any failure it is
 * closed. It also counts as closed once the server hangs up, or sends what nobody asked for. */
#pragma once

#include <openssl/types.h>

#include "gateway/base/arena.h"
#include "gateway/net/listener.h"

enum { KVG_RELAY_CONNECT_S = 2, KVG_RELAY_REPLY_S = 40, KVG_RELAY_MOST_BYTES = 256 * 1024 * 1024 };

/* The size of the whole reply that `input` starts with, or 0 until it has all come. It is called
 * each time that more has. */
typedef size_t kvg_relay_framer(void *context, kvg_bytes input);

/* How a server's certificate is judged, and ours shown. Empty is not given. */
typedef struct {
    const char *ca, *certificate, *key, *server_name;
} kvg_trust;

typedef enum { KVG_RELAY_PLAIN, KVG_RELAY_TLS, KVG_RELAY_TLS_ON_REQUEST } kvg_relay_security;

typedef struct {
    const char *host;
    uint16_t port;
    kvg_relay_security security;
    const kvg_trust *trust; /* Unless it is plain. */
} kvg_relay_target;

/* Parks to resolve the host. *tls is a client's session, which the caller frees, or NULL. */
bool kvg_relay_resolve(const kvg_relay_target *target, kvg_address *address, SSL **tls,
                       kvg_error *err);

typedef struct kvg_relay kvg_relay;

/* Parks until it has connected. Fails with KVG_UNAVAILABLE. */
bool kvg_relay_open(const kvg_relay_target *target, kvg_relay **out, kvg_error *err);
bool kvg_relay_is_open_to(const kvg_relay *relay, const char *host,
                          uint16_t port); /* Accepts NULL. */
/* With KVG_RELAY_TLS_ON_REQUEST, once the server has agreed. Parks. */
bool kvg_relay_start_tls(kvg_relay *relay, kvg_error *err);

/* The reply lives in `arena`. Fails with KVG_UNAVAILABLE if nothing was sent, and otherwise with
 * KVG_OUTCOME_UNKNOWN. */
bool kvg_relay_ask(kvg_relay *relay, kvg_bytes request, kvg_relay_framer *framer, void *context,
                   kvg_arena *arena, kvg_bytes *reply, kvg_error *err);

/* Frees it, open or closed. No fiber may be waiting on it. Does not park. Accepts NULL. */
void kvg_relay_free(kvg_relay *relay);
