#include "protocols/aerospike/upstream/host.h"

#include "protocols/aerospike/sets.h"
#include "protocols/aerospike/upstream/mirror.h"
#include "protocols/aerospike/upstream/sample.h"
#include "protocols/aerospike/wire/info.h"

/* Past so many, one name stands for all of a namespace's sets. */
enum { MOST_NAMES = 256 };

static kvg_as_service *service_of(kvg_upstream_host *host)
{
    return KVG_CONTAINER(host, kvg_as_service, host.base);
}

static bool is_leaving(const kvg_upstream_job *job, kvg_bytes name)
{
    return kvg_upstream_leading(job->session, name) == job->upstream &&
           kvg_upstream_is_migrating(job->session, name);
}

/* ---- Sets ---- */

static kvg_bytes namespace_of(kvg_bytes collection)
{
    kvg_text_strip_prefix(&collection, KVG_AS_PREFIX);
    return kvg_text_cut(&collection, '/');
}

static bool count_all(const kvg_upstream_job *job, kvg_census_entry **out, size_t *count,
                      kvg_error *err)
{
    return job->upstream->upstream->census(job->upstream, job->arena, out, count, err);
}

/* The catalog may have no set of a namespace that is not configured. */
static bool census(kvg_upstream_host *host, kvg_upstream_job *job, kvg_census_entry **out,
                   size_t *count, kvg_error *err)
{
    size_t total;
    if (!count_all(job, out, &total, err))
        return false;
    *count = 0;
    for (size_t i = 0; i < total; i++)
        if (kvg_as_has_namespace(service_of(host)->settings, namespace_of((*out)[i].name)))
            (*out)[(*count)++] = (*out)[i];
    return true;
}

/* It is by the catalog that a request which names no set finds its namespace to be divided. */
static bool pull_sets(kvg_upstream_host *host, kvg_upstream_job *job, kvg_error *err)
{
    kvg_census_entry *sets = NULL;
    size_t count = 0;
    if (kvg_upstream_leading_all(job->session) == NULL && !census(host, job, &sets, &count, err))
        return false;
    const kvg_collection_info *made;
    for (size_t i = 0; i < count; i++)
        if (kvg_upstream_leading(job->session, sets[i].name) == job->upstream &&
            !kvg_catalog_ensure(job->session, sets[i].name, job->arena, &made, err))
            return false;
    return true;
}

static bool inspect_namespaces(kvg_upstream_host *host, kvg_upstream_job *job, kvg_error *err)
{
    kvg_census_entry *sets;
    size_t count;
    if (!count_all(job, &sets, &count, err))
        return false;
    const kvg_collection_info *made;
    for (const kvg_census_entry *set = sets; set < sets + count; set++) {
        const kvg_bytes namespace = namespace_of(set->name);
        if (!is_leaving(job, set->name))
            continue;
        if (kvg_as_has_namespace(service_of(host)->settings, namespace)) {
            if (!kvg_catalog_ensure(job->session, set->name, job->arena, &made, err))
                return false;
        } else if (set->size.records > 0) {
            job->block(job, KVG_BLOCKER_UNSERVED,
                       "the namespace \"%.*s\" has records, and is not among aerospike.namespaces",
                       KVG_PRINT(namespace));
        }
    }
    return true;
}

/* ---- Background jobs, which go on writing after their reply ---- */

void kvg_as_host_note_job(kvg_as_host *host, const kvg_as_set_name *name)
{
    pthread_mutex_lock(&host->lock);
    const kvg_as_set_name *known = (const kvg_as_set_name *)host->worked_on.data;
    const size_t count = host->worked_on.size / sizeof *known;
    kvg_as_set_name added = *name;
    if (count >= MOST_NAMES)
        added.size = added.set_at;
    size_t at = 0;
    while (at < count &&
           !kvg_bytes_equal(kvg_as_set_name_bytes(&known[at]), kvg_as_set_name_bytes(&added)))
        at++;
    if (at == count)
        kvg_buffer_put(&host->worked_on, kvg_bytes_of(&added, sizeof added));
    pthread_mutex_unlock(&host->lock);
}

static void note_running_jobs(kvg_as_service *service, kvg_upstream_job *job, kvg_bytes list,
                              bool *any)
{
    while (list.size > 0) {
        const kvg_bytes item = kvg_text_cut(&list, ';');
        kvg_as_set_name name;
        if (!kvg_as_info_mentions(item, "status=active") ||
            !kvg_as_info_mentions(item, "job-type=background") ||
            !kvg_as_set_name_make(service->settings, kvg_as_info_value(item, ':', "ns"),
                                  kvg_as_info_value(item, ':', "set"), &name, &(kvg_error){0}) ||
            !is_leaving(job, kvg_as_set_name_bytes(&name)))
            continue;
        *any = true;
        kvg_as_host_note_job(&service->host, &name);
        job->block(job, KVG_BLOCKER_RUNNING, "a background job is at work on %.*s",
                   KVG_PRINT(kvg_as_set_name_bytes(&name)));
    }
}

/* The names are taken before the jobs are listed, so that each one's job is there or has ended. */
static bool inspect_jobs(kvg_as_service *service, kvg_upstream_job *job, kvg_error *err)
{
    kvg_as_host *host = &service->host;
    pthread_mutex_lock(&host->lock);
    kvg_buffer taken = host->worked_on;
    host->worked_on = (kvg_buffer){0};
    pthread_mutex_unlock(&host->lock);

    kvg_bytes list;
    bool any = false;
    const bool ok = kvg_as_upstream_ask(job->upstream, KVG_LITERAL("query-show"), true, job->arena,
                                        &list, err) &&
                    kvg_as_info_check(list, err);
    if (ok)
        note_running_jobs(service, job, list, &any);
    for (size_t at = 0; at < taken.size; at += sizeof(kvg_as_set_name)) {
        kvg_as_place place = {.name = *(const kvg_as_set_name *)(taken.data + at)};
        const kvg_bytes name = kvg_as_set_name_bytes(&place.name);
        const kvg_store *upstream = kvg_upstream_leading(job->session, name);
        place.is_wide = place.name.size == place.name.set_at;
        if (upstream != NULL && (!ok || any || upstream != job->upstream)) {
            kvg_as_host_note_job(host, &place.name);
        } else if (upstream != NULL) {
            kvg_as_place_note_write(job->session, &place, NULL, job->arena);
            job->block(job, KVG_BLOCKER_RUNNING, "a background job has just changed %.*s",
                       KVG_PRINT(name));
        }
    }
    kvg_buffer_free(&taken);
    return ok;
}

/* ---- The calls ---- */

static bool pull(kvg_upstream_host *host, kvg_upstream_job *job, kvg_error *err)
{
    return pull_sets(host, job, err) && kvg_as_mirror_pull(service_of(host), job, false, err);
}

static bool push(kvg_upstream_host *host, kvg_upstream_job *job, kvg_error *err)
{
    return kvg_as_mirror_push(service_of(host), job, false, err);
}

static bool inspect(kvg_upstream_host *host, kvg_upstream_job *job, kvg_error *err)
{
    kvg_as_service *service = service_of(host);
    kvg_bytes stability;
    if (!kvg_as_upstream_ask(job->upstream, KVG_LITERAL("cluster-stable:"), true, job->arena,
                             &stability, err))
        return false;
    if (!kvg_as_info_check(stability, &(kvg_error){0}))
        job->block(job, KVG_BLOCKER_RUNNING, "the cluster is moving partitions between its nodes");
    return inspect_namespaces(host, job, err) && inspect_jobs(service, job, err) &&
           kvg_as_mirror_pull(service, job, true, err);
}

/* A job that was cut short would be taken by its client for one that had finished. The probe finds
 * a restart since the last. */
static bool hand_back(kvg_upstream_host *host, kvg_upstream_job *job, kvg_error *err)
{
    kvg_as_service *service = service_of(host);
    return (service->jobs.heavy_count == 0 ||
            kvg_fail(err, KVG_UNAVAILABLE, "the rollback waits for a background job to end")) &&
           job->upstream->calls->probe(job->upstream, err) &&
           kvg_as_mirror_push(service, job, true, err);
}

void kvg_as_host_init(kvg_as_host *host)
{
    *host = (kvg_as_host){
        .base = {.pull = pull,
                 .push = push,
                 .census = census,
                 .answer = kvg_as_sample_answer,
                 .inspect = inspect,
                 .hand_back = hand_back},
        .lock = PTHREAD_MUTEX_INITIALIZER,
    };
}

void kvg_as_host_free(kvg_as_host *host)
{
    kvg_as_udf_pool_free(&host->udfs);
    kvg_buffer_free(&host->worked_on);
}
