#include "protocols/riak/client.h"

#include <stdlib.h>

#include "gateway/engine/access.h"
#include "gateway/engine/catalog.h"
#include "protocols/riak/model/index.h"

bool kvg_riak_client_open(kvg_riak_service *service, kvg_origin origin, kvg_hold *hold,
                          kvg_riak_client **out, kvg_error *err)
{
    kvg_riak_client *client = calloc(1, sizeof *client);
    if (client == NULL)
        return kvg_fail_memory(err);
    client->service = service;
    for (size_t i = 0; i < service->env.worker_count; i++)
        if (service->env.workers[i] == kvg_loop_current())
            client->meters = &service->meters[i];
    kvg_engine *engine = service->env.engine;
    if (!kvg_session_open(engine, &kvg_riak_model, origin, hold, &client->session, err) ||
        !kvg_session_open(engine, &kvg_riak_model, KVG_ORIGIN_TRUSTED, hold, &client->trusted,
                          err)) {
        kvg_riak_client_close(client);
        return false;
    }
    *out = client;
    return true;
}

void kvg_riak_client_close(void *state)
{
    kvg_riak_client *client = state;
    if (client == NULL)
        return;
    kvg_session_close(client->trusted);
    kvg_session_close(client->session);
    free(client);
}

bool kvg_riak_client_login(kvg_riak_client *client, const kvg_bytes *name, kvg_bytes password,
                           kvg_error *err)
{
    kvg_session *session = client->session;
    if (name != NULL && kvg_session_login(session, *name, password, err))
        return true;
    const bool open = kvg_session_is_open_access(session);
    if (name != NULL && !open)
        return false;
    if (!kvg_bytes_equal(kvg_session_user(session), KVG_ANONYMOUS) &&
        !kvg_session_become(session, KVG_ANONYMOUS, err))
        return false;
    const kvg_user *anonymous = open ? NULL : kvg_user_find(session, KVG_ANONYMOUS);
    return open || (anonymous != NULL && anonymous->grant_count > 0) ||
           kvg_fail(err, KVG_DENIED, "this listener needs a user name and a password");
}

bool kvg_riak_run(kvg_session *session, kvg_op *op, kvg_arena *arena, kvg_error *err)
{
    if (kvg_run(session, op, arena))
        return true;
    *err = *op->result.error;
    return false;
}

bool kvg_riak_run_system(kvg_riak_client *client, kvg_bytes collection, kvg_op *op,
                         kvg_arena *arena, kvg_error *err)
{
    kvg_session *session = client->trusted;
    kvg_session_enter(session);
    const kvg_collection_info *info = kvg_catalog_find(session, collection);
    bool ok = info != NULL || (op->kind != KVG_OP_PUT && op->kind != KVG_OP_EDIT) ||
              kvg_catalog_ensure(session, collection, arena, &info, err);
    if (ok && info != NULL) {
        op->collection = info->collection;
        ok = kvg_riak_run(session, op, arena, err);
    }
    kvg_session_leave(session);
    return ok;
}
