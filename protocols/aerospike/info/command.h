/* command.h: one info command, on its way to an answer. Private to this folder. */
#pragma once

#include "protocols/aerospike/client.h"
#include "protocols/aerospike/wire/info.h"

typedef struct {
    kvg_as_client *client;
    kvg_bytes line; /* The whole command. */
    kvg_bytes name;
    kvg_bytes arguments; /* What follows the name's colon or slash. */
    kvg_arena *arena;
    kvg_buffer *out;
} kvg_as_info_call;

/* Appends the answer, which has no tab or newline. May park. A failure replaces what it wrote. */
typedef bool kvg_as_info_handler(const kvg_as_info_call *call, kvg_error *err);

/* relay.c: has an upstream answer the command if it is one's to, and otherwise runs `own`. */
bool kvg_as_info_relay(const kvg_as_info_call *call, kvg_as_info_handler *own, kvg_error *err);

/* cluster.c */
kvg_as_info_handler kvg_as_info_node, kvg_as_info_cluster_name, kvg_as_info_cluster_stable,
    kvg_as_info_peers_generation, kvg_as_info_peers, kvg_as_info_service,
    kvg_as_info_partition_generation, kvg_as_info_replicas;
/* How many nodes clients can reach. */
bool kvg_as_info_cluster_size(const kvg_as_info_call *call, unsigned *out, kvg_error *err);

/* namespaces.c */
kvg_as_info_handler kvg_as_info_namespaces, kvg_as_info_namespace, kvg_as_info_config,
    kvg_as_info_statistics, kvg_as_info_sets, kvg_as_info_truncate, kvg_as_info_truncate_namespace;
kvg_bytes kvg_as_info_namespace_argument(const kvg_as_info_call *call);

/* udfs.c */
kvg_as_info_handler kvg_as_info_udf_put, kvg_as_info_udf_remove, kvg_as_info_udf_list,
    kvg_as_info_udf_get;
/* Fails unless the client has `right`, which is `level`, on every set there is or will be. */
bool kvg_as_info_require_everywhere(const kvg_as_info_call *call, uint32_t right, const char *level,
                                    kvg_error *err);

/* indexes.c */
kvg_as_info_handler kvg_as_info_index_create, kvg_as_info_index_delete, kvg_as_info_index_exists,
    kvg_as_info_index_statistics, kvg_as_info_index_list, kvg_as_info_index_by_path;

/* jobs.c */
kvg_as_info_handler kvg_as_info_job_show, kvg_as_info_job_abort, kvg_as_info_job_abort_all;
