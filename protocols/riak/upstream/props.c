/* Carrying properties and bucket types between an upstream and our layers. See host.h. */
#include "gateway/base/text.h"
#include "protocols/riak/types.h"
#include "protocols/riak/upstream/host.h"
#include "protocols/riak/upstream/relay.h"
#include "protocols/riak/wire/props_pb.h"

static bool is_among(const char *name, const char *const *names)
{
    while (*names != NULL && strcmp(*names, name) != 0)
        names++;
    return *names != NULL;
}

/* What kvgate does not implement. */
static const char *const LACKED[] = {"precommit",  "postcommit", "search", "search_index",
                                     "consistent", "repl",       NULL};

/* The rest of those that a layer has no say in are fixed with a type. */
static bool is_carried(const char *name)
{
    return !is_among(name, LACKED) &&
           !is_among(name, (const char *const[]){"datatype", "write_once", NULL});
}

/* The properties that one reconciling works on. It owns them. */
typedef struct {
    kvg_riak_bucket bucket;
    kvg_store *upstream;
    json_t *theirs, *their_type; /* The second is only for a bucket. */
    json_t *layer;
    kvg_record stored;
} sides;

static bool read_sides(sides *self, kvg_error *err)
{
    kvg_riak_bucket *bucket = &self->bucket;
    const kvg_bytes whole =
        kvg_bytes_of(bucket->collection.data, bucket->collection.size - bucket->name.size);
    kvg_op get = {.kind = KVG_OP_GET};
    self->layer = json_object();
    if (!kvg_riak_run_on_own_layer(bucket, &get, err) ||
        !kvg_riak_layer_read(get.result.record.value, self->layer, err))
        return false;
    self->stored = get.result.record;
    self->theirs = kvg_riak_pb_fetch_props(self->upstream, bucket->collection, bucket->arena, err);
    return self->theirs != NULL &&
           (bucket->name.size == 0 || (self->their_type = kvg_riak_pb_fetch_props(
                                           self->upstream, whole, bucket->arena, err)) != NULL);
}

/* What lies under the bucket's own layer. */
static json_t *props_beneath(const kvg_riak_bucket *bucket, kvg_error *err)
{
    kvg_riak_bucket whole;
    if (bucket->name.size > 0)
        return kvg_riak_bucket_name(bucket->client, bucket->type, (kvg_bytes){0}, bucket->arena,
                                    &whole, err)
                   ? kvg_riak_show_props(&whole, err)
                   : NULL;
    json_t *props = json_object();
    if (kvg_riak_layer_read(bucket->type->layer, props, err))
        return props;
    json_decref(props);
    return NULL;
}

static bool pull(sides *self, kvg_error *err)
{
    kvg_riak_bucket *bucket = &self->bucket;
    json_t *beneath = props_beneath(bucket, err);
    bool ok = beneath != NULL;
    for (void *at = json_object_iter(self->theirs); ok && at != NULL;
         at = json_object_iter_next(self->theirs, at)) {
        const char *name = json_object_iter_key(at);
        json_t *value = json_object_iter_value(at);
        if (!is_carried(name))
            continue;
        if (json_equal(value, json_object_get(beneath, name)) &&
            (self->their_type == NULL ||
             json_equal(value, json_object_get(self->their_type, name))))
            json_object_del(self->layer, name);
        else
            ok = json_object_set(self->layer, name, value) == 0 || kvg_fail_memory(err);
    }
    json_decref(beneath);
    /* Riak demands this, but does not show it. */
    if (ok && json_is_true(json_object_get(self->layer, "last_write_wins")))
        ok = json_object_set(self->layer, "dvv_enabled", json_false()) == 0 || kvg_fail_memory(err);

    const bool is_empty = json_object_size(self->layer) == 0;
    kvg_op op = {.kind = is_empty ? KVG_OP_DELETE : KVG_OP_PUT,
                 .guard = {.kind = KVG_GUARD_VERSION, .version = self->stored.version}};
    return ok &&
           (is_empty || kvg_riak_layer_write(self->layer, bucket->arena, &op.put.value, err)) &&
           (kvg_bytes_equal(op.put.value, self->stored.value) ||
            kvg_riak_run_on_own_layer(bucket, &op, err));
}

static bool push(sides *self, bool resets, kvg_error *err)
{
    const kvg_riak_bucket *bucket = &self->bucket;
    json_t *changes = json_object();
    bool ok = changes != NULL || kvg_fail_memory(err);
    for (const char *const *name = kvg_riak_property_names; ok && *name != NULL; name++) {
        json_t *wanted = json_object_get(self->layer, *name);
        if (wanted == NULL && resets)
            wanted = json_object_get(self->their_type, *name);
        if (wanted != NULL && is_carried(*name) && kvg_riak_pb_carries_property(*name) &&
            !json_equal(wanted, json_object_get(self->theirs, *name)))
            ok = json_object_set(changes, *name, wanted) == 0 || kvg_fail_memory(err);
    }
    if (ok && json_object_size(changes) > 0) {
        kvg_buffer request =
            kvg_riak_pb_set_props_request(bucket->collection, changes, bucket->arena);
        ok = kvg_riak_pb_ask(self->upstream, &request, "", &(kvg_riak_pb_message){0}, err);
    }
    json_decref(changes);
    return ok;
}

bool kvg_riak_reconcile_props(kvg_riak_client *client, kvg_bytes collection, bool resets,
                              kvg_arena *arena, kvg_error *obstacle, kvg_error *err)
{
    obstacle->code = KVG_OK;
    if (!kvg_upstream_is_migrating(client->session, collection))
        return true;
    sides self = {.upstream = kvg_upstream_leading(client->session, collection)};
    const bool leads = self.upstream != NULL;
    if (!leads)
        self.upstream = kvg_upstream_following(client->session, collection);
    kvg_bytes name = kvg_bytes_after(collection, KVG_RIAK_PREFIX.size);
    const kvg_riak_type *type;
    if (!kvg_riak_type_find(client, kvg_text_cut(&name, '/'), arena, &type, err))
        return false;
    if (type == NULL || self.upstream == NULL)
        return true;
    bool ok = kvg_riak_bucket_name(client, type, name, arena, &self.bucket, err) &&
              read_sides(&self, err);
    if (ok && leads)
        kvg_riak_type_check_serves(type, collection, self.theirs, obstacle);
    /* Only the configuration changes the default type, here and there. */
    if (ok && (name.size > 0 || !kvg_riak_bucket_is_untyped(&self.bucket)))
        ok = leads ? pull(&self, err) : push(&self, resets, err);
    json_decref(self.theirs);
    json_decref(self.their_type);
    json_decref(self.layer);
    return ok || kvg_riak_pb_lacks_type(err);
}

bool kvg_riak_adopt_type(kvg_riak_client *client, kvg_bytes name, kvg_arena *arena, bool *found,
                         kvg_error *err)
{
    kvg_bytes whole;
    kvg_error invalid;
    *found = false;
    if (!kvg_riak_type_check_name(name, &invalid))
        return true;
    if (!kvg_riak_collection_name(name, (kvg_bytes){0}, arena, &whole, err))
        return false;
    kvg_store *upstream = kvg_upstream_leading(client->session, whole);
    if (upstream == NULL)
        return true;
    json_t *props = kvg_riak_pb_fetch_props(upstream, whole, arena, err);
    if (props == NULL)
        return kvg_riak_pb_lacks_type(err);
    for (const char *const *lacked = LACKED; *lacked != NULL; lacked++)
        json_object_del(props, *lacked);
    kvg_riak_client own = {
        .settings = client->settings, .session = client->trusted, .trusted = client->trusted};
    kvg_session_enter(own.session);
    *found = kvg_riak_type_create(&own, name, props, arena, err) || err->code == KVG_EXISTS;
    kvg_session_leave(own.session);
    json_decref(props);
    return *found;
}
