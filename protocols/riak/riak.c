#include "protocols/riak/riak.h"

#include <stdlib.h>

#include "gateway/base/msgpack.h"
#include "gateway/net/fiber.h"
#include "protocols/riak/bucket.h"
#include "protocols/riak/http/router.h"
#include "protocols/riak/model/index.h"

/* Each bucket type that was ever configured, and the name of its datatype when it last was. */
#define DECLARED KVG_LITERAL("system/riak/declared")

/* ---- Refusing a configuration that would hide data ---- */

static bool has_buckets(kvg_riak_client *client, kvg_bytes type_name, kvg_arena *arena, bool *found,
                        kvg_error *err)
{
    kvg_riak_bucket type;
    const kvg_collection_info **infos;
    size_t count = 0;
    const bool ok = kvg_riak_bucket_name(client, &(kvg_riak_type){.name = type_name},
                                         (kvg_bytes){0}, arena, &type, err) &&
                    kvg_catalog_list(client->session, type.collection, (kvg_bytes){0}, 1, arena,
                                     &infos, &count, err);
    *found = count > 0;
    return ok;
}

static bool check_declared(kvg_riak_client *client, const kvg_riak_settings *settings,
                           const kvg_row *declared, kvg_arena *arena, kvg_error *err)
{
    kvg_bytes value = declared->record.value;
    kvg_bytes datatype;
    if (!kvg_mp_read_str(&value, &datatype))
        return kvg_fail(err, KVG_CORRUPT, "a stored bucket type is malformed");
    const kvg_riak_type *type = kvg_riak_find_type(settings, declared->key);
    if (type != NULL &&
        kvg_bytes_equal(datatype, kvg_text(kvg_riak_kind_name(type->props.datatype))))
        return true;
    bool in_use;
    if (!has_buckets(client, declared->key, arena, &in_use, err))
        return false;
    const bool plain =
        kvg_bytes_equal(datatype, kvg_text(kvg_riak_kind_name(KVG_RIAK_NO_DATATYPE)));
    datatype.size = plain ? 0 : datatype.size;
    return !in_use ||
           kvg_fail(err, KVG_INVALID,
                    "the Riak bucket type `%.*s` has buckets, which %s would hide. Give them up "
                    "with `kvgate forget`, or write:\n"
                    "riak:\n  bucket_types:\n    %.*s: {%s%.*s}",
                    KVG_PRINT(declared->key), type == NULL ? "removing it" : "another datatype",
                    KVG_PRINT(declared->key), plain ? "" : "datatype: ", KVG_PRINT(datatype));
}

static bool check_none_hidden(kvg_session *session, const void *settings, kvg_arena *arena,
                              kvg_error *err)
{
    kvg_riak_client client = {.session = session, .trusted = session};
    kvg_op scan = {.kind = KVG_OP_SCAN, .scan.range = KVG_WHOLE_RANGE};
    bool ok = kvg_riak_run_system(&client, DECLARED, &scan, arena, err);
    for (size_t i = 0; ok && i < scan.result.count; i++)
        ok = check_declared(&client, settings, &scan.result.rows[i], arena, err);
    return ok;
}

static bool declare(kvg_riak_client *client, const kvg_riak_type *type, kvg_arena *arena,
                    kvg_error *err)
{
    kvg_buffer value = kvg_buffer_in(arena);
    kvg_mp_put_str(&value, kvg_text(kvg_riak_kind_name(type->props.datatype)));
    kvg_op get = {.kind = KVG_OP_GET, .key = type->name};
    kvg_op put = {.kind = KVG_OP_PUT, .key = type->name};
    return kvg_buffer_finish(&value, &put.put.value, err) &&
           kvg_riak_run_system(client, DECLARED, &get, arena, err) &&
           (kvg_bytes_equal(get.result.record.value, put.put.value) ||
            kvg_riak_run_system(client, DECLARED, &put, arena, err));
}

typedef struct {
    kvg_riak_service *service;
    kvg_error *err;
    bool ok;
} adoption;

/* Nothing here is awaited: a bucket of a new type comes after its declaration in the journal. */
static void adopt_types(void *argument)
{
    adoption *job = argument;
    kvg_arena *arena = kvg_fiber_arena();
    kvg_hold hold = {0};
    kvg_riak_client *client;
    if (!kvg_riak_client_open(job->service, KVG_ORIGIN_TRUSTED, &hold, &client, job->err))
        return;
    kvg_session_enter(client->session);
    job->ok = true;
    const kvg_riak_settings *settings = job->service->settings;
    for (size_t i = 0; job->ok && i < settings->type_count; i++)
        job->ok = declare(client, &settings->types[i], arena, job->err);
    kvg_session_leave(client->session);
    kvg_riak_client_close(client);
}

/* ---- The protocol ---- */

static bool start(const kvg_service_env *env, const void *settings, void **out, kvg_error *err)
{
    kvg_riak_service *service =
        calloc(1, sizeof *service + env->worker_count * sizeof service->meters[0]);
    if (service == NULL)
        return kvg_fail_memory(err);
    service->env = *env;
    service->settings = settings;
    adoption job = {.service = service, .err = err};
    if (!kvg_fiber_call(env->workers[0], adopt_types, &job, err) || !job.ok) {
        free(service);
        return false;
    }
    *out = service;
    return true;
}

static void suggest(const kvg_endpoint *endpoint, const char *python, kvg_buffer *out)
{
    kvg_buffer_printf(out,
                      "curl -X PUT -H 'Content-Type: text/plain' -d hello "
                      "'http://%s/buckets/demo/keys/greeting?returnbody=true'",
                      endpoint->address.text);
}

const kvg_protocol kvg_riak_protocol = {
    .model = &kvg_riak_model,
    .endpoint_types = &(const kvg_endpoint_type){"riak_http", 8098, kvg_riak_http_accept, suggest},
    .endpoint_type_count = 1,
    .configure = kvg_riak_configure,
    .check_none_hidden = check_none_hidden,
    .start = start,
    .stop = free,
};
