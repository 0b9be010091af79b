#include "protocols/aerospike/aerospike.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/random.h>

#include "gateway/base/text.h"
#include "protocols/aerospike/client.h"
#include "protocols/aerospike/sets.h"

/* Names go into collection names and info replies, where other characters have meanings. */
static bool read_name(const kvg_setting *setting, size_t max_bytes, const char **out,
                      kvg_error *err)
{
    static const char ALLOWED[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-$.";
    if (!kvg_setting_text(setting, out, err))
        return false;
    const size_t size = strlen(*out);
    return (size > 0 && size <= max_bytes && strspn(*out, ALLOWED) == size) ||
           kvg_setting_fail(setting, err,
                            "\"%s\" must be 1 to %zu letters, digits or the characters _ - $ .",
                            *out, max_bytes);
}

static bool read_namespaces(const kvg_setting *list, kvg_as_settings *settings, kvg_error *err)
{
    const kvg_setting *items = NULL;
    size_t count = 0;
    if (!kvg_setting_list(list, &items, &count, err))
        return false;
    if (count == 0 || count > KVG_AS_MAX_NAMESPACES)
        return kvg_setting_fail(list, err, "name from 1 to %d namespaces", KVG_AS_MAX_NAMESPACES);
    settings->namespace_count = 0;
    for (size_t i = 0; i < count; i++) {
        const char *name;
        if (!read_name(&items[i], KVG_AS_MAX_NAMESPACE_BYTES, &name, err))
            return false;
        if (kvg_as_has_namespace(settings, kvg_text(name)))
            return kvg_setting_fail(&items[i], err, "the namespace \"%s\" is named twice", name);
        settings->namespaces[settings->namespace_count++] = kvg_text(name);
    }
    return true;
}

static bool configure(const kvg_setting *section, kvg_arena *arena, const void **out,
                      kvg_error *err)
{
    enum { MAX_CLUSTER_NAME_BYTES = 63 };
    static const char *const KEYS[] = {"namespaces", "cluster_name", NULL};
    kvg_as_settings *settings = KVG_NEW(arena, kvg_as_settings, 1, err);
    if (settings == NULL || !kvg_setting_check_map(section, KEYS, err))
        return false;
    /* "null" is how a server says that its cluster has no name. */
    *settings = (kvg_as_settings){{KVG_LITERAL("test")}, 1, "null"};
    *out = settings;
    const kvg_setting *namespaces = kvg_setting_find(section, "namespaces");
    return (namespaces == NULL || read_namespaces(namespaces, settings, err)) &&
           read_name(kvg_setting_find(section, "cluster_name"), MAX_CLUSTER_NAME_BYTES,
                     &settings->cluster_name, err);
}

static void stop(void *context)
{
    kvg_as_service *service = context;
    kvg_upstream_set_host(service->env.engine, &kvg_as_model, NULL);
    kvg_as_host_free(&service->host);
    kvg_as_jobs_close(&service->jobs);
    kvg_as_indexes_close(&service->indexes);
    for (size_t i = 0; i < service->env.worker_count; i++)
        kvg_as_udf_pool_free(&service->workers[i].udfs);
    kvg_as_modules_close(&service->modules);
    free(service);
}

typedef struct {
    kvg_as_service *service;
    kvg_error *err;
    bool ok;
} startup;

static void load(void *argument)
{
    startup *job = argument;
    kvg_as_service *service = job->service;
    job->ok = kvg_as_modules_open(&service->modules, service->env.engine, job->err);
    kvg_as_indexes_wake(&service->indexes); /* For a build that the last run left unfinished. */
}

static bool start(const kvg_service_env *env, const void *settings, void **out, kvg_error *err)
{
    kvg_as_service *service =
        calloc(1, sizeof *service + env->worker_count * sizeof(kvg_as_worker));
    if (service == NULL)
        return kvg_fail_memory(err);
    service->env = *env;
    service->settings = settings;
    kvg_as_indexes_open(&service->indexes, env->engine, settings);
    kvg_as_host_init(&service->host);
    pthread_mutex_init(&service->jobs.lock, NULL);
    pthread_mutex_init(&service->bookmarks.lock, NULL);
    service->primary_login.lock = KVG_FIBER_MUTEX_INITIALIZER;
    startup job = {service, err, false};
    if (getentropy(service->token_secret, sizeof service->token_secret) != 0)
        kvg_fail_system(err, errno, "cannot get random bytes");
    else
        kvg_fiber_call(env->workers[0], load, &job, err);
    if (!job.ok) {
        stop(service);
        return false;
    }
    kvg_upstream_set_host(env->engine, &kvg_as_model, &service->host.base);
    *out = service;
    return true;
}

static void suggest(const kvg_endpoint *endpoint, const char *python, kvg_buffer *out)
{
    const kvg_as_service *service = endpoint->service;
    kvg_buffer_printf(out,
                      "%s -c 'import aerospike; c = aerospike.client({\"hosts\": [\"%s\"]}); "
                      "k = (\"%.*s\", \"demo\", 1); c.put(k, {\"hello\": \"world\"}); "
                      "print(c.get(k)[2])'",
                      python, endpoint->address.text, KVG_PRINT(service->settings->namespaces[0]));
}

static const kvg_endpoint_type endpoint_type = {
    .name = "aerospike",
    .usual_port = 3000,
    .accept = kvg_as_client_accept,
    .suggest = suggest,
};

static bool accepts_facet(const void *settings, kvg_bytes name, kvg_error *err)
{
    kvg_bytes set = kvg_bytes_after(name, KVG_LITERAL(KVG_AS_PREFIX).size);
    const kvg_bytes namespace = kvg_text_cut(&set, '/');
    return kvg_as_set_name_make(settings, namespace, set, &(kvg_as_set_name){0}, err);
}

const kvg_protocol kvg_aerospike_protocol = {
    .model = &kvg_as_model,
    .endpoint_types = &endpoint_type,
    .endpoint_type_count = 1,
    .configure = configure,
    .accepts_facet = accepts_facet,
    .check_none_hidden = kvg_as_sets_check_none_hidden,
    .start = start,
    .stop = stop,
};
