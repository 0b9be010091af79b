/* forward.h: how a replica has its primary answer a request, whatever the interface.
 *
 * Each client has a connection of its own to the primary, which judges the client's own login. What
 * comes by one is not passed on again, since two nodes may name each other for an instant: it is
 * turned away, and its sender tries again. */
#pragma once

#include "protocols/riak/client.h"

enum { KVG_RIAK_FORWARD_PATIENCE_MS = 2000 }; /* To find a primary that takes the request. */

typedef struct kvg_riak_errand kvg_riak_errand;
struct kvg_riak_errand {
    const char *listener;
    kvg_relay_security tls; /* If that listener has it. */
    /* Optional. Prepares a new connection. */
    bool (*greet)(kvg_riak_errand *errand, kvg_relay *relay, bool tls, kvg_error *err);
    /* Sends the request, and gives the client the reply. Fails with KVG_UNAVAILABLE if it was not
     * sent, or was turned away. */
    bool (*ask)(kvg_riak_errand *errand, kvg_relay *relay, kvg_error *err);
};

/* Parks, outside the client's session. Fails with KVG_CONFLICT if this node has become the primary,
 * and should serve the request after all. */
bool kvg_riak_forward(kvg_riak_client *client, kvg_riak_errand *errand, kvg_error *err);
