/* The resources that describe the server: /ping, /stats and the list of resources at /. */
#include <inttypes.h>
#include <sys/resource.h>

#include "gateway/net/http_negotiate.h"
#include "protocols/riak/http/call.h"
#include "protocols/riak/ring.h"

#define VERSION "\"" KVG_RIAK_VERSION "\""
#define NODE "\"" KVG_RIAK_NODE "\""

bool kvg_riak_http_ping(kvg_riak_call *call)
{
    kvg_http_reply(call->request, 200, "text/html", KVG_LITERAL("OK"));
    return true;
}

/* Clients choose their URL style by these names. */
static const struct {
    const char *name;
    const char *path;
} RESOURCES[] = {
    {"bucket_type", "/types"}, {"buckets", "/types"}, {"counter", "/buckets"},
    {"crdt", "/types"},        {"index", "/types"},   {"keylist", "/types"},
    {"link_walker", "/types"}, {"mapred", "/mapred"}, {"object", "/types"},
    {"ping", "/ping"},         {"props", "/types"},   {"stats", "/stats"},
    {"preflist", "/types"},
};

bool kvg_riak_http_resources(kvg_riak_call *call)
{
    const kvg_bytes accepted = kvg_http_find(call->request, "accept");
    const bool json = kvg_http_rank(accepted, KVG_LITERAL(KVG_RIAK_JSON)) >
                      kvg_http_rank(accepted, KVG_LITERAL("text/html"));
    kvg_buffer links = kvg_buffer_in(call->arena);
    kvg_buffer body = kvg_buffer_in(call->arena);
    kvg_buffer_put(&body, kvg_text(json ? "{" : "<html><body><ul>"));
    for (size_t i = 0; i < KVG_COUNT(RESOURCES); i++) {
        const char *comma = i > 0 ? "," : "";
        const char *name = RESOURCES[i].name;
        const char *path = RESOURCES[i].path;
        kvg_buffer_printf(&links, "%s<%s>; rel=\"riak_kv_wm_%s\"", comma, path, name);
        if (json)
            kvg_buffer_printf(&body, "%s\"riak_kv_wm_%s\":\"%s\"", comma, name, path);
        else
            kvg_buffer_printf(&body, "<li><a href=\"%s\">riak_kv_wm_%s</a></li>", path, name);
    }
    kvg_buffer_put(&body, kvg_text(json ? "}" : "</ul></body></html>"));
    kvg_http_add_header_buffer(call->request, "Link", &links);
    kvg_http_reply_buffer(call->request, 200, json ? KVG_RIAK_JSON : "text/html", &body);
    return true;
}

static const struct {
    kvg_riak_meter_id meter;
    const char *count;  /* NAME is the last minute's count, and NAME_total all. */
    const char *spread; /* NAME_mean, NAME_95 and so on. */
} STATISTICS[] = {
    {KVG_RIAK_GET_US, "node_gets", "node_get_fsm_time"},
    {KVG_RIAK_GET_US, "vnode_gets", NULL},
    {KVG_RIAK_GET_SIBLINGS, NULL, "node_get_fsm_siblings"},
    {KVG_RIAK_GET_BYTES, NULL, "node_get_fsm_objsize"},
    {KVG_RIAK_PUT_US, "node_puts", "node_put_fsm_time"},
    {KVG_RIAK_PUT_US, "vnode_puts", NULL},
    {KVG_RIAK_INDEX_QUERIES, "index_fsm_create", NULL},
    {KVG_RIAK_LISTINGS, "list_fsm_create", NULL},
    {KVG_RIAK_PB_CONNECTS, "pbc_connects", NULL},
};

static void put_figure(kvg_buffer *out, const char *name, const char *suffix, uint64_t value)
{
    if (name != NULL)
        kvg_buffer_printf(out, ",\"%s%s\":%" PRIu64, name, suffix, value);
}

bool kvg_riak_http_stats(kvg_riak_call *call)
{
    static const char identity[] =
        "{\"nodename\":" NODE ",\"connected_nodes\":[],\"ring_members\":[" NODE "],"
        "\"storage_backend\":\"kvgate\","
        "\"riak_kv_version\":" VERSION ",\"riak_core_version\":" VERSION ","
        "\"riak_api_version\":" VERSION ",\"riak_pb_version\":" VERSION ","
        "\"read_repairs\":0,\"read_repairs_total\":0";
    const kvg_riak_service *service = call->client->service;
    kvg_buffer body = kvg_buffer_in(call->arena);
    kvg_buffer_put(&body, kvg_text(identity));
    kvg_buffer_printf(&body, ",\"ring_ownership\":\"[{'" KVG_RIAK_NODE "',%d}]\"",
                      KVG_RIAK_PARTITIONS);
    put_figure(&body, "ring_num_partitions", "", KVG_RIAK_PARTITIONS);
    put_figure(&body, "ring_creation_size", "", KVG_RIAK_PARTITIONS);
    put_figure(&body, "pbc_active", "", service->pb_connections);
    for (size_t i = 0; i < KVG_COUNT(STATISTICS); i++) {
        const kvg_riak_reading reading = kvg_riak_meter_read(
            service->meters, service->env.worker_count, STATISTICS[i].meter, kvg_monotonic_us());
        put_figure(&body, STATISTICS[i].count, "", reading.recent);
        put_figure(&body, STATISTICS[i].count, "_total", reading.total);
        put_figure(&body, STATISTICS[i].spread, "_mean", reading.mean);
        put_figure(&body, STATISTICS[i].spread, "_median", reading.median);
        put_figure(&body, STATISTICS[i].spread, "_95", reading.p95);
        put_figure(&body, STATISTICS[i].spread, "_99", reading.p99);
        put_figure(&body, STATISTICS[i].spread, "_100", reading.most);
    }
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    put_figure(&body, "memory_total", "", (uint64_t)usage.ru_maxrss * 1024);
    kvg_buffer_put_byte(&body, '}');
    kvg_http_reply_buffer(call->request, 200, KVG_RIAK_JSON, &body);
    return true;
}
