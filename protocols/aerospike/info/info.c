/* info.c: the list of info commands, and the answering of a request for some. */
#include "protocols/aerospike/forward.h"
#include "protocols/aerospike/info/command.h"
#include "protocols/aerospike/sets.h"

enum { MAX_COMMANDS = 1024, MAX_REPLY_BYTES = 16 * 1024 * 1024 };

/* Clients choose what to send by the version and the features, and assume all that a version has.
 * So these are the original's, and what kvgate lacks is refused when it is asked for. */
#define VERSION "8.1.2.0"
#define EDITION "Aerospike Community Edition"
#define FEATURES                                                                                   \
    "batch-any;batch-index;blob-bits;cdt-index;cdt-list;cdt-map;cluster-stable;float;geo;"         \
    "sindex-exists;peers;pipelining;pquery;pscans;query-show;relaxed-sc;replicas;replicas-all;"    \
    "replicas-master;replicas-max;truncate-namespace;udf"

/* Each has one of a text, a handler and the name of what is not supported. */
typedef struct {
    const char *name;
    const char *text;
    kvg_as_info_handler *handler;
    const char *unsupported;
    bool changes; /* With a handler: it is the primary's to run. */
} command;

static kvg_as_info_handler list_commands;

static const command COMMANDS[] = {
    {"node", .handler = kvg_as_info_node},
    {"peers-generation", .handler = kvg_as_info_peers_generation},
    {"partition-generation", .handler = kvg_as_info_partition_generation},
    {"rebalance-generation", .text = "0"},
    {"partitions", .text = "4096"},
    {"replicas", .handler = kvg_as_info_replicas},
    {"cluster-name", .handler = kvg_as_info_cluster_name},

    {"peers-clear-std", .handler = kvg_as_info_peers},
    {"peers-clear-alt", .handler = kvg_as_info_peers},
    {"peers-tls-std", .handler = kvg_as_info_peers},
    {"peers-tls-alt", .handler = kvg_as_info_peers},
    {"cluster-stable", .handler = kvg_as_info_cluster_stable},
    {"service-tls-std", .handler = kvg_as_info_service},
    {"service-tls-alt", .handler = kvg_as_info_service},
    {"service", .handler = kvg_as_info_service},
    {"service-clear-std", .handler = kvg_as_info_service},
    {"service-clear-alt", .handler = kvg_as_info_service},
    {"services", .text = ""},
    {"services-alternate", .text = ""},
    {"rack-ids", .unsupported = "racks"},
    {"racks", .unsupported = "racks"},

    {"build", .text = VERSION},
    {"edition", .text = EDITION},
    {"version", .text = EDITION " build " VERSION},
    {"release", .text = "edition=" EDITION ";version=" VERSION},
    {"features", .text = FEATURES},
    {"status", .text = "ok"},
    {"user-agent-set", .text = "ok"},

    {"namespaces", .handler = kvg_as_info_namespaces},
    {"namespace", .handler = kvg_as_info_namespace},
    {"get-config", .handler = kvg_as_info_config},
    {"set-config", .unsupported = "changes of configuration by a client"},
    {"statistics", .handler = kvg_as_info_statistics},
    {"sets", .handler = kvg_as_info_sets},
    {"truncate", .handler = kvg_as_info_truncate, .changes = true},
    {"truncate-namespace", .handler = kvg_as_info_truncate_namespace, .changes = true},

    {"udf-put", .handler = kvg_as_info_udf_put, .changes = true},
    {"udf-remove", .handler = kvg_as_info_udf_remove, .changes = true},
    {"udf-list", .handler = kvg_as_info_udf_list},
    {"udf-get", .handler = kvg_as_info_udf_get},

    {"query-show", .handler = kvg_as_info_job_show},
    {"scan-show", .handler = kvg_as_info_job_show},
    {"query-abort", .handler = kvg_as_info_job_abort},
    {"scan-abort", .handler = kvg_as_info_job_abort},
    {"query-abort-all", .handler = kvg_as_info_job_abort_all},
    {"sindex", .handler = kvg_as_info_index_by_path},
    {"sindex-list", .handler = kvg_as_info_index_list},
    {"sindex-exists", .handler = kvg_as_info_index_exists},
    {"sindex-create", .handler = kvg_as_info_index_create, .changes = true},
    {"sindex-delete", .handler = kvg_as_info_index_delete, .changes = true},
    {"sindex-stat", .handler = kvg_as_info_index_statistics},
    {"help", .handler = list_commands},
};

static bool list_commands(const kvg_as_info_call *call, kvg_error *err)
{
    for (const command *known = COMMANDS; known < COMMANDS + KVG_COUNT(COMMANDS); known++)
        if (known->unsupported == NULL)
            kvg_buffer_printf(call->out, "%s%s", known > COMMANDS ? ";" : "", known->name);
    return true;
}

/* Clients go on to ask any node about a change, so it is answered once the replicas have it. */
static bool run_change(const command *known, const kvg_as_info_call *call, kvg_error *err)
{
    kvg_engine *engine = call->client->service->env.engine;
    const size_t start = call->out->size;
    const bool was_primary = kvg_cluster_is_primary(engine);
    kvg_as_ask_copies(call->client->session, false);
    const bool ok = known->handler(call, err);
    /* A replica's grants count. Its other verdicts, "nothing to do" included, may be stale. */
    if (!was_primary && !kvg_cluster_is_primary(engine) && (ok || err->code != KVG_DENIED))
        kvg_fail(err, KVG_READ_ONLY, "this node is a replica");
    else if (ok)
        return true;
    kvg_bytes answer;
    if (err->code != KVG_READ_ONLY ||
        kvg_as_info_argument(call->arguments, KVG_AS_FORWARDED_ARGUMENT).size > 0 ||
        !kvg_as_forward_info(call->client, call->line, call->arena, &answer, err))
        return false;
    call->out->size = start;
    kvg_buffer_put(call->out, answer);
    return true;
}

static bool run_own(const kvg_as_info_call *call, kvg_error *err)
{
    for (const command *known = COMMANDS; known < COMMANDS + KVG_COUNT(COMMANDS); known++) {
        if (!kvg_bytes_equal(kvg_text(known->name), call->name))
            continue;
        if (known->unsupported != NULL)
            return kvg_as_fail_unsupported(err, known->unsupported);
        if (known->handler != NULL)
            return known->changes ? run_change(known, call, err) : known->handler(call, err);
        kvg_buffer_put(call->out, kvg_text(known->text));
        return true;
    }
    return kvg_fail(err, KVG_INVALID, "unrecognized command");
}

static bool run_command(kvg_as_info_call call, kvg_bytes line, kvg_error *err)
{
    if (!kvg_as_client_is_admitted(call.client))
        return kvg_fail(err, KVG_DENIED, "not authenticated");
    call.line = call.arguments = line;
    call.name = kvg_as_info_cut_name(&call.arguments);
    return kvg_upstream_is_routed(call.client->session) ? kvg_as_info_relay(&call, run_own, err)
                                                        : run_own(&call, err);
}

static void put_error(const kvg_as_info_call *call, const kvg_error *err)
{
    kvg_buffer_printf(call->out, "ERROR:%d:", kvg_as_client_result(call->client, err));
    for (const char *at = err->message; *at != '\0'; at++)
        kvg_buffer_put_byte(call->out, (uint8_t)*at < ' ' ? ' ' : (uint8_t)*at);
}

/* False if the request has to end here. */
static bool answer_line(const kvg_as_info_call *call, kvg_bytes line, size_t number)
{
    kvg_buffer *out = call->out;
    const bool fits = number <= MAX_COMMANDS && out->size <= MAX_REPLY_BYTES;
    kvg_buffer_put(out, line);
    kvg_buffer_put_byte(out, '\t');
    const size_t start = out->size;
    const kvg_arena_mark mark = kvg_arena_save(call->arena);
    kvg_error err;
    if (!(fits ? run_command(*call, line, &err)
               : kvg_fail(&err, KVG_TOO_LARGE,
                          "a request may hold at most %d commands, and be answered in %d bytes",
                          MAX_COMMANDS, MAX_REPLY_BYTES))) {
        out->size = start;
        put_error(call, &err);
    }
    kvg_arena_rewind(call->arena, mark);
    kvg_buffer_put_byte(out, '\n');
    return fits;
}

void kvg_as_serve_info(kvg_as_client *client, kvg_bytes body, kvg_arena *arena)
{
    if (body.size == 0)
        body = KVG_LITERAL("node\nbuild\nedition\nversion\nstatistics\nfeatures\n");
    /* A last line that has no newline is no command. */
    while (body.size > 0 && body.data[body.size - 1] != '\n')
        body.size--;

    /* Commands may park, so the reply is made apart from the connection's output. */
    kvg_buffer reply = {0};
    const kvg_as_info_call call = {.client = client, .arena = arena, .out = &reply};
    const size_t frame = kvg_as_frame_begin(&reply);
    for (size_t number = 1; body.size > 0; number++) {
        const kvg_bytes line = kvg_text_cut(&body, '\n');
        if (line.size > 0 && !answer_line(&call, line, number))
            break;
    }
    kvg_as_frame_end(&reply, frame, KVG_AS_FRAME_INFO);
    if (reply.failed)
        kvg_conn_abort(client->conn);
    else
        kvg_buffer_put(kvg_conn_output(client->conn), kvg_buffer_bytes(&reply));
    kvg_buffer_free(&reply);
}
