#include "protocols/riak/upstream/host.h"

#include <stdlib.h>

#include "gateway/base/msgpack.h"
#include "protocols/riak/model/index.h"
#include "protocols/riak/types.h"
#include "protocols/riak/upstream/relay.h"

enum {
    MOST_NOTED_BYTES = 64 * 1024,
    MOST_OBSTACLES = 8, /* The next census finds any others. */
};

struct kvg_riak_host {
    kvg_upstream_host base;
    kvg_riak_service *service;
    kvg_riak_meters meters; /* For samples, which are no client's requests. */

    pthread_mutex_t lock;
    /* Runs of names, as `bin` items. This one, and the next, are under the lock. */
    kvg_buffer noted;
    bool has_overflowed;

    kvg_buffer obstacles;
    size_t obstacle_count;
    size_t type_count; /* At the last census. */
    bool has_pushed;   /* Everything, since the start, or since a note was lost. */
};

static bool has_name(const kvg_buffer *names, kvg_bytes name)
{
    for (kvg_bytes rest = kvg_buffer_bytes(names), each; kvg_mp_read_bin(&rest, &each);)
        if (kvg_bytes_equal(each, name))
            return true;
    return false;
}

static void note(kvg_riak_host *self, kvg_bytes collection)
{
    pthread_mutex_lock(&self->lock);
    if (self->noted.size >= MOST_NOTED_BYTES || self->noted.failed)
        self->has_overflowed = true;
    else if (!has_name(&self->noted, collection))
        kvg_mp_put_bin(&self->noted, collection);
    pthread_mutex_unlock(&self->lock);
}

void kvg_riak_host_note_props(const kvg_riak_client *client, kvg_bytes collection)
{
    if (client->is_visiting && kvg_upstream_is_migrating(client->session, collection))
        note(client->service->host, collection);
}

static kvg_riak_client client_for(kvg_riak_host *self, const kvg_upstream_job *job)
{
    return (kvg_riak_client){.settings = self->service->settings,
                             .service = self->service,
                             .meters = &self->meters,
                             .session = job->session,
                             .trusted = job->session};
}

/* ---- Properties ---- */

static bool reconcile(kvg_riak_host *self, const kvg_upstream_job *job, kvg_bytes collection,
                      bool resets, kvg_error *err)
{
    kvg_riak_client client = client_for(self, job);
    kvg_error obstacle;
    const kvg_arena_mark mark = kvg_arena_save(job->arena);
    if (!kvg_riak_reconcile_props(&client, collection, resets, job->arena, &obstacle, err))
        return kvg_fail(err, err->code == KVG_PROTOCOL ? KVG_UNAVAILABLE : err->code,
                        "cannot carry the properties of %.*s: %s", KVG_PRINT(collection),
                        err->message);
    kvg_arena_rewind(job->arena, mark);
    if (obstacle.code != KVG_OK && self->obstacle_count < MOST_OBSTACLES &&
        !has_name(&self->obstacles, collection)) {
        kvg_mp_put_bin(&self->obstacles, collection);
        self->obstacle_count++;
    }
    return !self->obstacles.failed || kvg_fail_memory(err);
}

static bool follow_notes(kvg_upstream_host *host, kvg_upstream_job *job, kvg_error *err)
{
    kvg_riak_host *self = (kvg_riak_host *)host;
    pthread_mutex_lock(&self->lock);
    kvg_buffer names = self->noted;
    self->noted = (kvg_buffer){0};
    self->has_overflowed |= names.failed;
    pthread_mutex_unlock(&self->lock);
    bool ok = true;
    for (kvg_bytes rest = kvg_buffer_bytes(&names), name; kvg_mp_read_bin(&rest, &name);)
        if (!(ok = ok && reconcile(self, job, name, true, err)))
            note(self, name);
    kvg_buffer_free(&names);
    return ok;
}

static bool take_overflow(kvg_riak_host *self, bool next)
{
    pthread_mutex_lock(&self->lock);
    const bool had = self->has_overflowed;
    self->has_overflowed = next;
    pthread_mutex_unlock(&self->lock);
    return had;
}

static bool reconcile_types(kvg_riak_host *self, const kvg_upstream_job *job, kvg_riak_type **types,
                            size_t *count, kvg_error *err)
{
    kvg_riak_client client = client_for(self, job);
    if (!kvg_riak_type_list(&client, job->arena, types, count, err))
        return false;
    kvg_bytes whole;
    for (size_t i = 0; i < *count; i++)
        if (!kvg_riak_collection_name((*types)[i].name, (kvg_bytes){0}, job->arena, &whole, err) ||
            !reconcile(self, job, whole, false, err))
            return false;
    return true;
}

/* The buckets that have a layer here, keys or no keys. */
static bool reconcile_layers(kvg_riak_host *self, const kvg_upstream_job *job, kvg_error *err)
{
    kvg_riak_client client = client_for(self, job);
    kvg_op scan = {.kind = KVG_OP_SCAN, .flags = KVG_OP_NO_VALUES, .scan.range = KVG_WHOLE_RANGE};
    if (!kvg_riak_run_system(&client, KVG_RIAK_BUCKET_LAYERS, &scan, job->arena, err))
        return false;
    for (size_t i = 0; i < scan.result.count; i++) {
        kvg_buffer name = kvg_buffer_in(job->arena);
        kvg_buffer_put(&name, KVG_RIAK_PREFIX);
        kvg_buffer_put(&name, scan.result.rows[i].key);
        kvg_bytes collection;
        if (!kvg_buffer_finish(&name, &collection, err) ||
            !reconcile(self, job, collection, false, err))
            return false;
    }
    return true;
}

static bool push(kvg_upstream_host *host, kvg_upstream_job *job, kvg_error *err)
{
    kvg_riak_host *self = (kvg_riak_host *)host;
    kvg_riak_type *types;
    size_t count;
    self->has_pushed &= !take_overflow(self, false);
    self->has_pushed = self->has_pushed || (reconcile_types(self, job, &types, &count, err) &&
                                            reconcile_layers(self, job, err));
    return self->has_pushed && follow_notes(host, job, err);
}

/* The operator's commands change types, and leave no note. */
static bool hand_back(kvg_upstream_host *host, kvg_upstream_job *job, kvg_error *err)
{
    kvg_riak_type *types;
    size_t count;
    return reconcile_types((kvg_riak_host *)host, job, &types, &count, err) && push(host, job, err);
}

/* ---- The census, and the switch ---- */

static bool census(kvg_upstream_host *host, kvg_upstream_job *job, kvg_census_entry **out,
                   size_t *count, kvg_error *err)
{
    kvg_riak_host *self = (kvg_riak_host *)host;
    kvg_riak_type *types;
    size_t type_count;
    self->has_pushed &= !take_overflow(self, false);
    self->type_count = 0;
    if (!reconcile_types(self, job, &types, &type_count, err) ||
        !kvg_riak_pb_census(job->upstream, types, type_count, job->arena, out, count, err) ||
        !reconcile_layers(self, job, err))
        return false;
    for (size_t i = 0; i < *count; i++)
        if (kvg_upstream_leading(job->session, (*out)[i].name) == job->upstream &&
            !reconcile(self, job, (*out)[i].name, false, err))
            return false;
    self->type_count = type_count;
    return true;
}

static bool inspect(kvg_upstream_host *host, kvg_upstream_job *job, kvg_error *err)
{
    kvg_riak_host *self = (kvg_riak_host *)host;
    kvg_riak_client client = client_for(self, job);
    kvg_buffer left = {0};
    size_t left_count = 0;
    bool ok = true;
    for (kvg_bytes rest = kvg_buffer_bytes(&self->obstacles), name;
         ok && kvg_mp_read_bin(&rest, &name);) {
        kvg_error obstacle;
        ok = kvg_riak_reconcile_props(&client, name, false, job->arena, &obstacle, err);
        if (!ok || obstacle.code == KVG_OK)
            continue;
        kvg_mp_put_bin(&left, name);
        left_count++;
        if (kvg_upstream_leading(job->session, name) == job->upstream)
            job->block(job, KVG_BLOCKER_UNSERVED, "%s", obstacle.message);
    }
    if (!ok || (left.failed && !kvg_fail_memory(err))) {
        kvg_buffer_free(&left);
        return false;
    }
    kvg_buffer_free(&self->obstacles);
    self->obstacles = left;
    self->obstacle_count = left_count;
    return true;
}

static bool release(kvg_upstream_host *host, kvg_upstream_job *job, kvg_error *err)
{
    kvg_riak_host *self = (kvg_riak_host *)host;
    kvg_riak_client client = client_for(self, job);
    kvg_riak_type *types;
    size_t count;
    const size_t known_obstacles = self->obstacle_count;
    if (take_overflow(self, false))
        self->type_count = 0;
    return kvg_riak_type_list(&client, job->arena, &types, &count, err) &&
           follow_notes(host, job, err) &&
           ((count == self->type_count && self->obstacle_count == known_obstacles) ||
            kvg_fail(err, KVG_UNAVAILABLE,
                     "bucket types or properties have changed since the last comparison"));
}

static bool answer(kvg_upstream_host *host, kvg_upstream_job *job, const kvg_sample *sample,
                   bool from_upstream, kvg_buffer *out, kvg_error *err)
{
    kvg_riak_client client = client_for((kvg_riak_host *)host, job);
    return kvg_riak_answer_sample(&client, from_upstream ? job->upstream : NULL, sample->request,
                                  job->arena, out, err);
}

bool kvg_riak_host_open(kvg_riak_service *service, kvg_error *err)
{
    kvg_riak_host *self = calloc(1, sizeof *self);
    if (self == NULL)
        return kvg_fail_memory(err);
    self->base = (kvg_upstream_host){.pull = follow_notes,
                                     .push = push,
                                     .census = census,
                                     .answer = answer,
                                     .inspect = inspect,
                                     .release = release,
                                     .hand_back = hand_back};
    self->service = service;
    pthread_mutex_init(&self->lock, NULL);
    service->host = self;
    kvg_upstream_set_host(service->env.engine, &kvg_riak_model, &self->base);
    return true;
}

void kvg_riak_host_close(kvg_riak_service *service)
{
    kvg_riak_host *self = service->host;
    kvg_upstream_set_host(service->env.engine, &kvg_riak_model, NULL);
    kvg_buffer_free(&self->noted);
    kvg_buffer_free(&self->obstacles);
    pthread_mutex_destroy(&self->lock);
    free(self);
}
