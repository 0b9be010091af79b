/* cluster.c: the commands by which a client learns of the nodes. The primary is the master of every
 * partition, and each replica holds the second copy of them all. */
#include <inttypes.h>
#include <xxhash.h>

#include "gateway/engine/cluster.h"
#include "protocols/aerospike/info/command.h"

#define LISTENER "aerospike"

static const kvg_endpoint *endpoint_of(const kvg_as_info_call *call)
{
    return &call->client->service->env.endpoints[0];
}

static const kvg_cluster *cluster_of(const kvg_as_info_call *call, kvg_error *err)
{
    kvg_cluster *cluster = kvg_arena_alloc(call->arena, sizeof *cluster, err);
    if (cluster != NULL)
        kvg_cluster_get(call->client->service->env.engine, cluster);
    return cluster;
}

/* A client drops a node whose name changes, so one that has no id is named after its listener's
 * address, which a restart keeps. */
static void put_name(const kvg_as_info_call *call, const kvg_node *node)
{
    const char *address = endpoint_of(call)->address.text;
    kvg_buffer_printf(call->out, "BB9%012" PRIX64,
                      (node->id != 0 ? node->id : XXH3_64bits(address, strlen(address))) >> 16);
}

bool kvg_as_info_node(const kvg_as_info_call *call, kvg_error *err)
{
    const kvg_cluster *cluster = cluster_of(call, err);
    if (cluster != NULL)
        put_name(call, &cluster->nodes[0]);
    return cluster != NULL;
}

bool kvg_as_info_cluster_name(const kvg_as_info_call *call, kvg_error *err)
{
    kvg_buffer_put(call->out, kvg_text(call->client->service->settings->cluster_name));
    return true;
}

/* NULL unless clients can reach it. */
static const kvg_node_listener *listener_of(const kvg_node *node)
{
    return node->in_touch ? kvg_node_find(node, LISTENER) : NULL;
}

bool kvg_as_info_cluster_size(const kvg_as_info_call *call, unsigned *out, kvg_error *err)
{
    const kvg_cluster *cluster = cluster_of(call, err);
    *out = 1;
    for (size_t i = 1; cluster != NULL && i < cluster->node_count; i++)
        *out += listener_of(&cluster->nodes[i]) != NULL;
    return cluster != NULL;
}

/* Tools compare the nodes' answers, which no partition ever being on the move makes the epoch's. */
bool kvg_as_info_cluster_stable(const kvg_as_info_call *call, kvg_error *err)
{
    const kvg_bytes expected = kvg_as_info_argument(call->arguments, "size");
    const kvg_cluster *cluster = cluster_of(call, err);
    unsigned size;
    uint64_t expected_size;
    if (cluster == NULL || !kvg_as_info_cluster_size(call, &size, err))
        return false;
    kvg_buffer_printf(call->out, "%012" PRIX64, cluster->epoch);
    return expected.size == 0 ||
           (kvg_text_read_number(expected, &expected_size) && expected_size == size) ||
           kvg_fail_protocol(err, KVG_AS_SERVER_ERROR, "cluster not specified size");
}

bool kvg_as_info_peers_generation(const kvg_as_info_call *call, kvg_error *err)
{
    kvg_buffer_printf(call->out, "%" PRIu64,
                      kvg_cluster_generation(call->client->service->env.engine) % INT32_MAX);
    return true;
}

static bool asks_for_tls(const kvg_as_info_call *call)
{
    return memmem(call->name.data, call->name.size, "-tls-", strlen("-tls-")) != NULL;
}

/* GENERATION,PORT,[[NAME,TLS NAME,[HOST:PORT]],...]. A certificate is expected to name its host. */
bool kvg_as_info_peers(const kvg_as_info_call *call, kvg_error *err)
{
    const kvg_cluster *cluster = cluster_of(call, err);
    if (cluster == NULL)
        return false;
    kvg_buffer_printf(call->out, "%" PRIu64 ",%u,[", cluster->generation % INT32_MAX,
                      kvg_address_port(&endpoint_of(call)->address));
    for (size_t i = 1, listed = 0; i < cluster->node_count; i++) {
        const kvg_node_listener *peer = listener_of(&cluster->nodes[i]);
        if (peer == NULL || peer->tls != asks_for_tls(call))
            continue;
        const bool is_ipv6 = strchr(peer->host, ':') != NULL;
        kvg_buffer_printf(call->out, "%s[", listed++ > 0 ? "," : "");
        put_name(call, &cluster->nodes[i]);
        kvg_buffer_printf(call->out, ",%s,[%s%s%s:%u]]", peer->tls ? peer->host : "",
                          is_ipv6 ? "[" : "", peer->host, is_ipv6 ? "]" : "", peer->port);
    }
    kvg_buffer_put_byte(call->out, ']');
    return true;
}

/* A client moves to the address given here, so unless the operator names one it is the one that
 * this client has reached. */
bool kvg_as_info_service(const kvg_as_info_call *call, kvg_error *err)
{
    kvg_address address;
    if (!kvg_address_of_socket(call->client->fd, &address, err))
        return false;
    if (!asks_for_tls(call) || kvg_lobby_has_tls(endpoint_of(call)->lobby))
        kvg_buffer_printf(call->out, "%s",
                          kvg_lobby_advertised(endpoint_of(call)->lobby, &address).text);
    return true;
}

/* Clients ask for the replicas again when this differs, so it follows all that they depend on, and
 * does so across restarts. */
bool kvg_as_info_partition_generation(const kvg_as_info_call *call, kvg_error *err)
{
    const kvg_as_settings *settings = call->client->service->settings;
    const kvg_cluster *cluster = cluster_of(call, err);
    if (cluster == NULL)
        return false;
    uint64_t hash = cluster->generation << 32 | cluster->epoch << 1 | cluster->nodes[0].is_primary;
    for (size_t i = 0; i < settings->namespace_count; i++)
        hash =
            XXH3_64bits_withSeed(settings->namespaces[i].data, settings->namespaces[i].size, hash);
    kvg_buffer_printf(call->out, "%" PRIu64, hash % INT32_MAX);
    return true;
}

/* For each namespace: no strong-consistency regime, the number of copies, and for each copy a bit
 * for each partition whose copy is here. */
bool kvg_as_info_replicas(const kvg_as_info_call *call, kvg_error *err)
{
    const kvg_as_settings *settings = call->client->service->settings;
    const kvg_cluster *cluster = cluster_of(call, err);
    if (cluster == NULL)
        return false;
    const unsigned own = cluster->nodes[0].is_primary ? 0 : 1;
    const unsigned copies = cluster->nodes[0].id != 0 ? 2 : 1;
    for (size_t i = 0; i < settings->namespace_count; i++) {
        kvg_buffer_printf(call->out, "%s%.*s:0,%u", i > 0 ? ";" : "",
                          KVG_PRINT(settings->namespaces[i]), copies);
        for (unsigned copy = 0; copy < copies; copy++) {
            uint8_t bits[KVG_AS_PARTITIONS / 8];
            memset(bits, copy == own ? 0xff : 0, sizeof bits);
            kvg_buffer_put_byte(call->out, ',');
            kvg_text_put_base64(call->out, kvg_bytes_of(bits, sizeof bits));
        }
    }
    return true;
}
