/* cluster.c: the commands by which a client learns of a cluster of one node. */
#include <inttypes.h>
#include <xxhash.h>

#include "protocols/aerospike/info/command.h"

/* A client drops a node whose name changes, so the name is that of the listener's address, which a
 * restart keeps. */
bool kvg_as_info_node(const kvg_as_info_call *call, kvg_error *err)
{
    const char *address = call->client->service->env.endpoints[0].address.text;
    kvg_buffer_printf(call->out, "BB9%012" PRIX64, XXH3_64bits(address, strlen(address)) >> 16);
    return true;
}

bool kvg_as_info_cluster_name(const kvg_as_info_call *call, kvg_error *err)
{
    kvg_buffer_put(call->out, kvg_text(call->client->service->settings->cluster_name));
    return true;
}

bool kvg_as_info_peers(const kvg_as_info_call *call, kvg_error *err)
{
    kvg_buffer_printf(call->out, "0,%u,[]",
                      kvg_address_port(&call->client->service->env.endpoints[0].address));
    return true;
}

/* A client moves to the address given here, so it is the one that this client has reached. */
bool kvg_as_info_service(const kvg_as_info_call *call, kvg_error *err)
{
    kvg_address address;
    if (!kvg_address_of_socket(call->client->fd, &address, err))
        return false;
    kvg_buffer_put(call->out, kvg_text(address.text));
    return true;
}

/* Clients ask for the replicas again when this differs, as they must if a restart brings other
 * namespaces. */
bool kvg_as_info_partition_generation(const kvg_as_info_call *call, kvg_error *err)
{
    const kvg_as_settings *settings = call->client->service->settings;
    uint64_t hash = 0;
    for (size_t i = 0; i < settings->namespace_count; i++)
        hash =
            XXH3_64bits_withSeed(settings->namespaces[i].data, settings->namespaces[i].size, hash);
    kvg_buffer_printf(call->out, "%" PRIu64, hash % INT32_MAX);
    return true;
}

/* For each namespace: no strong-consistency regime, one copy, and a bit for each partition here. */
bool kvg_as_info_replicas(const kvg_as_info_call *call, kvg_error *err)
{
    const kvg_as_settings *settings = call->client->service->settings;
    uint8_t all[KVG_AS_PARTITIONS / 8];
    memset(all, 0xff, sizeof all);
    for (size_t i = 0; i < settings->namespace_count; i++) {
        kvg_buffer_printf(call->out, "%s%.*s:0,1,", i > 0 ? ";" : "",
                          KVG_PRINT(settings->namespaces[i]));
        kvg_text_put_base64(call->out, kvg_bytes_of(all, sizeof all));
    }
    return true;
}
