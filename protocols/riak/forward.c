#include "protocols/riak/forward.h"

#include "gateway/engine/cluster.h"
#include "gateway/net/fiber.h"

enum { RETRY_US = 10 * 1000 };

static bool reach_primary(kvg_riak_client *client, kvg_riak_errand *errand, kvg_error *err)
{
    kvg_node_listener primary;
    if (!kvg_cluster_find_primary(client->service->env.engine, errand->listener, &primary))
        return kvg_fail(err, KVG_UNAVAILABLE, "it knows of no primary with a %s listener",
                        errand->listener);
    if (kvg_relay_is_open_to(client->relay, primary.host, primary.port))
        return true;
    kvg_riak_client_hang_up(client);
    const kvg_relay_target target = {primary.host, primary.port,
                                     primary.tls ? errand->tls : KVG_RELAY_PLAIN, primary.trust};
    if (kvg_relay_open(&target, &client->relay, err) &&
        (errand->greet == NULL || errand->greet(errand, client->relay, primary.tls, err)))
        return true;
    kvg_riak_client_hang_up(client);
    /* Only a greeting can have been lost. */
    err->code = err->code == KVG_OUTCOME_UNKNOWN ? KVG_UNAVAILABLE : err->code;
    return false;
}

bool kvg_riak_forward(kvg_riak_client *client, kvg_riak_errand *errand, kvg_error *err)
{
    const uint64_t start_us = kvg_monotonic_us();
    while (!kvg_cluster_is_primary(client->service->env.engine)) {
        if (reach_primary(client, errand, err) && errand->ask(errand, client->relay, err))
            return true;
        if (err->code != KVG_UNAVAILABLE)
            return false;
        if (kvg_monotonic_us() - start_us >= KVG_RIAK_FORWARD_PATIENCE_MS * UINT64_C(1000))
            return kvg_fail(err, KVG_UNAVAILABLE,
                            "this node is a replica, and cannot pass the request on: %s",
                            err->message);
        kvg_fiber_sleep(RETRY_US);
    }
    return kvg_fail(err, KVG_CONFLICT, "this node has become the primary");
}
