/* namespaces.c: the commands about namespaces and sets. Counts leave out the sets that the client
 * may not read. */
#include <inttypes.h>

#include "gateway/engine/access.h"
#include "protocols/aerospike/info/command.h"
#include "protocols/aerospike/sets.h"

static const kvg_as_settings *settings_of(const kvg_as_info_call *call)
{
    return call->client->service->settings;
}

/* Clients spelt it "ns" before version 8.1, and "id" in get-config before 7.2. */
kvg_bytes kvg_as_info_namespace_argument(const kvg_as_info_call *call)
{
    static const char *const SPELLINGS[] = {"namespace", "ns", "id"};
    kvg_bytes name = {0};
    for (size_t i = 0; i < KVG_COUNT(SPELLINGS) && name.size == 0; i++)
        name = kvg_as_info_argument(call->arguments, SPELLINGS[i]);
    return name;
}

bool kvg_as_info_namespaces(const kvg_as_info_call *call, kvg_error *err)
{
    const kvg_as_settings *settings = settings_of(call);
    for (size_t i = 0; i < settings->namespace_count; i++)
        kvg_buffer_printf(call->out, "%s%.*s", i > 0 ? ";" : "",
                          KVG_PRINT(settings->namespaces[i]));
    return true;
}

static void count_set(const kvg_as_info_call *call, const kvg_as_set_name *asked, kvg_bytes set,
                      kvg_table_size size, bool lists, kvg_table_size *total)
{
    total->records += size.records;
    total->bytes += size.bytes;
    if (lists && set.size > asked->set_at)
        kvg_buffer_printf(call->out,
                          "ns=%.*s:set=%.*s:objects=%" PRIu64
                          ":tombstones=0:data_used_bytes=%" PRIu64 ":truncating=false;",
                          KVG_PRINT(kvg_as_set_name_namespace(asked)),
                          KVG_PRINT(kvg_bytes_after(set, asked->set_at)), size.records, size.bytes);
}

static bool measure_upstream(const kvg_as_info_call *call, kvg_store *upstream,
                             const kvg_as_set_name *asked, bool lists, kvg_table_size *total,
                             kvg_error *err)
{
    kvg_session *session = call->client->session;
    const kvg_bytes name = kvg_as_set_name_bytes(asked);
    kvg_census_entry *sets = NULL;
    size_t count = 0;
    if (kvg_upstream_leads_any(session, upstream) &&
        !upstream->upstream->census(upstream, call->arena, &sets, &count, err))
        return false;
    for (size_t i = 0; i < count; i++)
        if ((asked->size > asked->set_at ? kvg_bytes_equal : kvg_bytes_start_with)(sets[i].name,
                                                                                   name) &&
            kvg_upstream_leading(session, sets[i].name) == upstream &&
            kvg_session_rights(session, sets[i].name) & KVG_RIGHT_READ)
            count_set(call, asked, sets[i].name, sets[i].size, lists, total);
    return true;
}

/* Adds up the sizes of the set, or of all the namespace's, and with `lists` tells of each. */
static bool measure(const kvg_as_info_call *call, kvg_bytes namespace, kvg_bytes set, bool lists,
                    kvg_table_size *total, kvg_error *err)
{
    kvg_session *session = call->client->session;
    kvg_as_set_name name;
    kvg_as_sets sets;
    if (!kvg_as_set_name_make(settings_of(call), namespace, set, &name, err) ||
        !kvg_as_sets_find(session, &name, call->arena, &sets, err))
        return false;
    for (size_t i = 0; i < sets.count; i++) {
        const kvg_collection_info *info = sets.items[i];
        kvg_table_size size;
        if (!(kvg_session_rights(session, info->name) & KVG_RIGHT_READ) ||
            kvg_upstream_leading(session, info->name) != NULL)
            continue;
        if (!kvg_catalog_measure(session, info->collection, &size, err))
            return false;
        count_set(call, &name, info->name, size, lists, total);
    }
    kvg_store *upstream;
    for (size_t i = 0; (upstream = kvg_upstream_at(session, i)) != NULL; i++)
        if (!measure_upstream(call, upstream, &name, lists, total, err))
            return false;
    return true;
}

/* The same for every namespace that is `only`, unless that is empty. */
static bool measure_all(const kvg_as_info_call *call, kvg_bytes only, kvg_bytes set, bool lists,
                        kvg_table_size *total, kvg_error *err)
{
    const kvg_as_settings *settings = settings_of(call);
    *total = (kvg_table_size){0};
    for (size_t i = 0; i < settings->namespace_count; i++)
        if ((only.size == 0 || kvg_bytes_equal(only, settings->namespaces[i])) &&
            !measure(call, settings->namespaces[i], set, lists, total, err))
            return false;
    return true;
}

bool kvg_as_info_sets(const kvg_as_info_call *call, kvg_error *err)
{
    kvg_bytes set = call->arguments;
    const kvg_bytes namespace = kvg_text_cut(&set, '/');
    kvg_table_size total;
    return measure_all(call, namespace, set, true, &total, err);
}

bool kvg_as_info_statistics(const kvg_as_info_call *call, kvg_error *err)
{
    kvg_table_size total;
    unsigned nodes;
    if (!measure_all(call, (kvg_bytes){0}, (kvg_bytes){0}, false, &total, err) ||
        !kvg_as_info_cluster_size(call, &nodes, err))
        return false;
    kvg_buffer_printf(call->out,
                      "cluster_size=%u;cluster_integrity=true;migrate_partitions_remaining=0;"
                      "objects=%" PRIu64,
                      nodes, total.records);
    return true;
}

/* Test suites read `nsup-period` to learn whether records can expire. */
static bool put_config(const kvg_as_info_call *call, kvg_bytes namespace, kvg_error *err)
{
    kvg_as_set_name name;
    unsigned nodes;
    if (!kvg_as_set_name_make(settings_of(call), namespace, (kvg_bytes){0}, &name, err) ||
        !kvg_as_info_cluster_size(call, &nodes, err))
        return false;
    kvg_buffer_printf(call->out,
                      "replication-factor=%u;default-ttl=%" PRIu64
                      ";nsup-period=1;strong-consistency=false;max-record-size=%d",
                      nodes,
                      kvg_catalog_ttl_us(call->client->session, kvg_as_set_name_bytes(&name)) /
                          KVG_SECOND_US,
                      KVG_AS_MAX_RECORD_BYTES);
    return true;
}

bool kvg_as_info_config(const kvg_as_info_call *call, kvg_error *err)
{
    const kvg_bytes context = kvg_as_info_argument(call->arguments, "context");
    if (kvg_text_is(context, "namespace"))
        return put_config(call, kvg_as_info_namespace_argument(call), err);
    if (kvg_text_is(context, "xdr"))
        return kvg_as_fail_unsupported(err, "links between data centres");
    /* asrestore sends batches only if there are threads for them. */
    const size_t threads = call->client->service->env.worker_count;
    kvg_buffer_printf(call->out, "cluster-name=%s;service-threads=%zu;batch-index-threads=%zu",
                      settings_of(call)->cluster_name, threads, threads);
    return true;
}

bool kvg_as_info_namespace(const kvg_as_info_call *call, kvg_error *err)
{
    if (!kvg_as_has_namespace(settings_of(call), call->arguments)) {
        kvg_buffer_put(call->out, KVG_LITERAL("type=unknown"));
        return true;
    }
    kvg_table_size total;
    unsigned nodes;
    if (!measure_all(call, call->arguments, (kvg_bytes){0}, false, &total, err) ||
        !kvg_as_info_cluster_size(call, &nodes, err))
        return false;
    const uint64_t mastered =
        kvg_cluster_is_primary(call->client->service->env.engine) ? total.records : 0;
    kvg_buffer_printf(call->out,
                      "ns_cluster_size=%u;effective_replication_factor=%u;objects=%" PRIu64
                      ";master_objects=%" PRIu64 ";prole_objects=%" PRIu64
                      ";tombstones=0;data_used_bytes=%" PRIu64
                      ";stop_writes=false;unavailable_partitions=0;dead_partitions=0;",
                      nodes, nodes, total.records, mastered, total.records - mastered, total.bytes);
    return put_config(call, call->arguments, err);
}

/* `lut` is in nanoseconds since 1970. *out_us is 0 if there is none. */
static bool read_cutoff(const kvg_as_info_call *call, uint64_t *out_us, kvg_error *err)
{
    const kvg_bytes text = kvg_as_info_argument(call->arguments, "lut");
    uint64_t nanoseconds = 0;
    const bool is_number = kvg_text_read_number(text, &nanoseconds);
    *out_us = nanoseconds / 1000;
    return text.data == NULL ||
           (is_number && *out_us >= KVG_AS_EPOCH_S * KVG_SECOND_US &&
            *out_us <= kvg_engine_now_us(call->client->service->env.engine)) ||
           kvg_fail(err, KVG_INVALID, "lut must be in nanoseconds, and lie between 2010 and now");
}

static bool truncate_sets(const kvg_as_info_call *call, kvg_bytes set, kvg_error *err)
{
    const kvg_bytes namespace = kvg_as_info_namespace_argument(call);
    if (namespace.size == 0)
        return kvg_fail_protocol(err, KVG_AS_NO_NAMESPACE, "no namespace is named");
    uint64_t before_us;
    kvg_as_set_name name;
    if (!read_cutoff(call, &before_us, err))
        return false;
    /* As in the original, a namespace that this node lacks has nothing to truncate. */
    if (kvg_as_has_namespace(settings_of(call), namespace) &&
        !(kvg_as_set_name_make(settings_of(call), namespace, set, &name, err) &&
          kvg_as_sets_truncate(call->client->session, &name, before_us, call->arena, err)))
        return false;
    kvg_buffer_put(call->out, KVG_LITERAL("ok"));
    return true;
}

bool kvg_as_info_truncate(const kvg_as_info_call *call, kvg_error *err)
{
    const kvg_bytes set = kvg_as_info_argument(call->arguments, "set");
    if (set.size == 0)
        return kvg_fail(err, KVG_INVALID, "no set is named; truncate-namespace empties them all");
    return truncate_sets(call, set, err);
}

bool kvg_as_info_truncate_namespace(const kvg_as_info_call *call, kvg_error *err)
{
    if (kvg_as_info_argument(call->arguments, "set").data != NULL)
        return kvg_fail(err, KVG_INVALID, "truncate-namespace takes no set; truncate does");
    return truncate_sets(call, (kvg_bytes){0}, err);
}
