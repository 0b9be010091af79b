#include "protocols/riak/upstream/relay.h"

#include "gateway/engine/access.h"
#include "protocols/riak/upstream/host.h"
#include "protocols/riak/wire/native_clock.h"
#include "protocols/riak/wire/object_pb.h"

bool kvg_riak_visit(kvg_riak_client *client, bool is_long, kvg_error *err)
{
    if (!kvg_upstream_is_routed(client->session))
        return true;
    client->is_visiting = kvg_upstream_enter(
        client->session, is_long ? KVG_VISIT_LONG : KVG_VISIT_BRIEF, &client->visit, err);
    return client->is_visiting;
}

void kvg_riak_end_visit(kvg_riak_client *client)
{
    if (client->is_visiting)
        kvg_upstream_leave(&client->visit);
    client->is_visiting = false;
}

bool kvg_riak_relay_check(const kvg_riak_bucket *bucket, unsigned code, bool returns_body,
                          kvg_error *err)
{
    static const uint32_t RIGHTS[] = {[KVG_RIAK_READS] = KVG_RIGHT_READ,
                                      [KVG_RIAK_WRITES] = KVG_RIGHT_WRITE,
                                      [KVG_RIAK_SETS_PROPS] = KVG_RIGHT_ADMIN};
    kvg_session *session = bucket->client->session;
    const kvg_riak_pb_layout *layout = kvg_riak_pb_layout_of(code);
    const uint32_t wanted = RIGHTS[layout->effect] | (returns_body ? KVG_RIGHT_READ : 0);
    return ((kvg_session_rights(session, bucket->collection) & wanted) == wanted ||
            kvg_session_require(session, bucket->collection, wanted, err)) &&
           (layout->effect == KVG_RIAK_READS || kvg_riak_check_writable(bucket, err));
}

bool kvg_riak_relay_doubts(const kvg_riak_bucket *bucket, kvg_bytes token)
{
    return kvg_riak_token_is_ours(token) &&
           bucket->client->service->other_kvgate != bucket->upstream;
}

static bool fit_context(const kvg_riak_bucket *bucket, kvg_bytes key, kvg_riak_clock seen,
                        kvg_bytes *token, kvg_error *err)
{
    enum { CONTEXT = 1 };
    kvg_buffer fetch = kvg_riak_pb_begin_request(KVG_RIAK_PB_FETCH_DATATYPE, bucket->collection,
                                                 key, bucket->arena);
    kvg_riak_pb_message reply;
    return kvg_riak_pb_ask(bucket->upstream, &fetch, "b", &reply, err) &&
           kvg_riak_context_narrow(kvg_riak_pb_bytes(&reply, CONTEXT), seen, bucket->arena, token,
                                   err);
}

static bool fit_token(const kvg_riak_bucket *bucket, kvg_bytes key, bool is_context,
                      kvg_bytes *token, kvg_error *err)
{
    enum { HEAD = 8, DELETED_CLOCK };
    kvg_riak_service *service = bucket->client->service;
    if (!kvg_riak_relay_doubts(bucket, *token))
        return true;
    kvg_buffer get =
        kvg_riak_pb_begin_request(KVG_RIAK_PB_GET, bucket->collection, key, bucket->arena);
    kvg_riak_pb_put_number(&get, HEAD, true);
    kvg_riak_pb_put_number(&get, DELETED_CLOCK, true);
    kvg_riak_pb_message reply;
    kvg_riak_object object;
    const kvg_riak_clock *seen;
    if (!kvg_riak_clock_take_back(is_context ? "context" : "vclock", *token, bucket->arena, &seen,
                                  err) ||
        !kvg_riak_pb_ask(bucket->upstream, &get, "bb", &reply, err) ||
        !kvg_riak_object_from_pb(&reply, bucket->arena, &object, err))
        return false;
    if (kvg_riak_token_is_ours(object.token))
        service->other_kvgate = bucket->upstream;
    else if (is_context)
        return fit_context(bucket, key, *seen, token, err);
    else if (object.count > 0 && kvg_riak_clock_descends(*seen, object.clock))
        *token = object.token;
    else
        *token = KVG_RIAK_EMPTY_VCLOCK;
    return true;
}

bool kvg_riak_relay_put_token(const kvg_riak_bucket *bucket, unsigned code, kvg_bytes key,
                              kvg_bytes token, kvg_buffer *request, kvg_error *err)
{
    if (!fit_token(bucket, key, code == KVG_RIAK_PB_UPDATE_DATATYPE, &token, err))
        return false;
    if (token.size > 0)
        kvg_riak_pb_put_bytes(request, kvg_riak_pb_layout_of(code)->token, token);
    return true;
}

static void count(const kvg_riak_bucket *bucket, unsigned code, kvg_code outcome,
                  uint64_t started_us)
{
    const kvg_riak_pb_layout *layout = kvg_riak_pb_layout_of(code);
    const kvg_riak_client *client = bucket->client;
    const bool reads = layout->effect == KVG_RIAK_READS;
    if (layout->key == 0 && layout->done == 0)
        return;
    kvg_upstream_count(client->session, bucket->collection,
                       layout->key == 0 ? KVG_OP_SCAN
                       : reads          ? KVG_OP_GET
                                        : KVG_OP_EDIT,
                       outcome, started_us);
    const uint64_t now_us = kvg_engine_now_us(kvg_session_engine(client->session));
    if (layout->key != 0)
        kvg_riak_meter_record(client->meters, reads ? KVG_RIAK_GET_US : KVG_RIAK_PUT_US,
                              now_us - KVG_MIN(started_us, now_us), kvg_monotonic_us());
}

typedef struct {
    kvg_execution execution;
    kvg_execution *watched;
    bool was_served;
} watcher;

static bool watch(kvg_execution *execution, kvg_bytes frame, kvg_error *err)
{
    watcher *self = (watcher *)execution;
    self->was_served = kvg_riak_pb_code_of(frame) != KVG_RIAK_PB_ERROR;
    return self->watched->take(self->watched, frame, err);
}

bool kvg_riak_relay_unnoted(const kvg_riak_bucket *bucket, kvg_execution *execution,
                            bool *was_served, kvg_error *err)
{
    kvg_store *store = bucket->upstream;
    watcher self = {kvg_riak_pb_execution(execution->request, watch), .watched = execution};
    const bool ok = store->upstream->execute(store, &self.execution, bucket->arena, err);
    *was_served = self.was_served;
    return ok;
}

bool kvg_riak_relay(const kvg_riak_bucket *bucket, kvg_bytes key, kvg_execution *execution,
                    kvg_error *err)
{
    kvg_riak_client *client = bucket->client;
    kvg_session *session = client->session;
    const unsigned code = kvg_riak_pb_code_of(execution->request);
    const kvg_riak_pb_layout *layout = kvg_riak_pb_layout_of(code);
    const uint64_t started_us = kvg_engine_now_us(kvg_session_engine(session));
    bool was_served;
    const bool ok = kvg_riak_relay_unnoted(bucket, execution, &was_served, err);
    count(bucket, code, !ok ? err->code : was_served ? KVG_OK : KVG_PROTOCOL, started_us);

    /* A bucket with properties and no keys is in no listing, so this is how it comes to be known.
     */
    if (layout->key == 0 ? layout->done == 0
                         : layout->effect == KVG_RIAK_WRITES &&
                               kvg_catalog_find(session, bucket->collection) == NULL)
        kvg_riak_host_note_props(client, bucket->collection);
    /* Even a write that Riak refuses may have reached some of its replicas. */
    if (layout->effect == KVG_RIAK_WRITES)
        kvg_upstream_wrote(session, bucket->collection, &key, bucket->arena);
    else if (ok && was_served)
        kvg_riak_offer_sample(session, bucket->collection, key, execution->request, bucket->arena);
    return ok;
}
