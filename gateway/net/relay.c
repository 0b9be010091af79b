#include "gateway/net/relay.h"

#include <openssl/ssl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>

#include "gateway/base/clock.h"
#include "gateway/net/fiber.h"
#include "gateway/net/peer.h"

struct kvg_relay {
    kvg_peer peer;
    kvg_endpoint to;
    SSL *later_tls;
    kvg_timer deadline;
    kvg_fiber *waiter;
    kvg_relay_framer *framer; /* While a reply is awaited. */
    void *context;
    kvg_buffer input;
    size_t reply_bytes;
    kvg_error *failure;
};

static void wake(kvg_relay *relay)
{
    kvg_timer_stop(&relay->deadline);
    if (relay->waiter != NULL)
        kvg_fiber_wake(relay->waiter);
    relay->waiter = NULL;
    relay->framer = NULL;
}

void kvg_relay_free(kvg_relay *relay)
{
    if (relay == NULL)
        return;
    kvg_peer_close(&relay->peer);
    SSL_free(relay->later_tls);
    free(relay);
}

static void give_up(kvg_relay *relay, const char *why)
{
    kvg_peer_close(&relay->peer);
    if (relay->waiter != NULL)
        kvg_fail(relay->failure, KVG_UNAVAILABLE, "the primary at %s:%u: %s", relay->to.host,
                 relay->to.port, why);
    wake(relay);
}

static void on_failure(kvg_peer *peer, const kvg_error *why)
{
    give_up((kvg_relay *)peer, why->message);
}

static void on_deadline(kvg_timer *timer)
{
    give_up(KVG_CONTAINER(timer, kvg_relay, deadline), "it has not answered in time");
}

static void on_drained(kvg_peer *peer)
{
    kvg_relay *relay = (kvg_relay *)peer;
    if (relay->framer == NULL)
        wake(relay);
}

static void on_received(kvg_peer *peer, kvg_bytes bytes)
{
    kvg_relay *relay = (kvg_relay *)peer;
    if (relay->framer == NULL) {
        give_up(relay, "it sent what was not asked for");
        return;
    }
    kvg_buffer_put(&relay->input, bytes);
    if (relay->input.failed || relay->input.size > KVG_RELAY_MOST_BYTES) {
        give_up(relay, "its reply is too large");
        return;
    }
    relay->reply_bytes = relay->framer(relay->context, kvg_buffer_bytes(&relay->input));
    if (relay->reply_bytes == 0)
        return;
    if (relay->reply_bytes < relay->input.size)
        kvg_peer_close(peer);
    wake(relay);
}

static void begin_waiting(kvg_relay *relay, uint64_t patience_s, kvg_error *err)
{
    err->code = KVG_OK;
    relay->failure = err;
    relay->waiter = kvg_fiber_self();
    relay->deadline.fire = on_deadline;
    kvg_timer_start(&relay->deadline, patience_s * KVG_SECOND_US);
}

static bool await_connection(kvg_relay *relay, kvg_error *err)
{
    begin_waiting(relay, KVG_RELAY_CONNECT_S, err);
    kvg_fiber_park();
    return err->code == KVG_OK;
}

bool kvg_relay_is_open_to(const kvg_relay *relay, const char *host, uint16_t port)
{
    return relay != NULL && relay->peer.state == KVG_PEER_OPEN && relay->to.port == port &&
           strcmp(relay->to.host, host) == 0;
}

static kvg_endpoint endpoint_of(const kvg_relay_target *target)
{
    kvg_endpoint endpoint = {.port = target->port};
    snprintf(endpoint.host, sizeof endpoint.host, "%s", target->host);
    return endpoint;
}

bool kvg_relay_resolve(const kvg_relay_target *target, kvg_address *address, SSL **tls,
                       kvg_error *err)
{
    const kvg_endpoint endpoint = endpoint_of(target);
    kvg_peer_tls files = {.enabled = target->security != KVG_RELAY_PLAIN, .verify = true};
    if (files.enabled) {
        const kvg_trust *trust = target->trust;
        snprintf(files.ca.text, sizeof files.ca.text, "%s", trust->ca);
        snprintf(files.certificate.text, sizeof files.certificate.text, "%s", trust->certificate);
        snprintf(files.key.text, sizeof files.key.text, "%s", trust->key);
        snprintf(files.server_name, sizeof files.server_name, "%s", trust->server_name);
    }
    kvg_peer found = {0};
    const bool ok = kvg_peer_find(&found, &endpoint, &files, err);
    *address = found.address;
    *tls = found.session;
    return ok;
}

bool kvg_relay_open(const kvg_relay_target *target, kvg_relay **out, kvg_error *err)
{
    static const kvg_peer_handler HANDLER = {on_received, on_drained, on_failure};
    kvg_relay *relay = calloc(1, sizeof *relay);
    if (relay == NULL)
        return kvg_fail_memory(err);
    relay->to = endpoint_of(target);
    SSL **tls =
        target->security == KVG_RELAY_TLS_ON_REQUEST ? &relay->later_tls : &relay->peer.session;
    if (kvg_relay_resolve(target, &relay->peer.address, tls, err) &&
        kvg_peer_open(&relay->peer, &HANDLER, err) && await_connection(relay, err)) {
        *out = relay;
        return true;
    }
    kvg_relay_free(relay);
    err->code = KVG_UNAVAILABLE;
    return false;
}

static bool check_open(const kvg_relay *relay, kvg_error *err)
{
    return relay->peer.state == KVG_PEER_OPEN ||
           kvg_fail(err, KVG_UNAVAILABLE, "the connection to the primary has closed");
}

bool kvg_relay_start_tls(kvg_relay *relay, kvg_error *err)
{
    kvg_peer *peer = &relay->peer;
    if (!check_open(relay, err))
        return false;
    peer->session = relay->later_tls;
    relay->later_tls = NULL;
    peer->state = KVG_PEER_SECURING;
    if (SSL_set_fd(peer->session, peer->io.fd) && kvg_io_watch(&peer->io, EPOLLOUT, err))
        return await_connection(relay, err);
    kvg_peer_close(peer);
    return kvg_fail(err, KVG_UNAVAILABLE, "cannot start TLS with the primary");
}

bool kvg_relay_ask(kvg_relay *relay, kvg_bytes request, kvg_relay_framer *framer, void *context,
                   kvg_arena *arena, kvg_bytes *reply, kvg_error *err)
{
    if (!check_open(relay, err))
        return false;
    relay->framer = framer;
    relay->context = context;
    begin_waiting(relay, KVG_RELAY_REPLY_S, err);
    kvg_buffer_put(&relay->peer.output, request);
    kvg_peer_send(&relay->peer);
    kvg_fiber_park();
    const bool ok =
        err->code == KVG_OK &&
        kvg_arena_copy(arena, kvg_bytes_of(relay->input.data, relay->reply_bytes), reply, err);
    kvg_buffer_free(&relay->input);
    if (!ok)
        err->code = KVG_OUTCOME_UNKNOWN;
    return ok;
}
