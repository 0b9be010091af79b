#include <stdlib.h>

#include "gateway/engine/engine_internal.h"

static bool make(const kvg_session *like, kvg_hold *hold, kvg_session **out, kvg_error *err)
{
    kvg_session *session = malloc(sizeof *session);
    if (session == NULL)
        return kvg_fail_memory(err);
    *session = (kvg_session){.engine = like->engine,
                             .model = like->model,
                             .origin = like->origin,
                             .sees_facets = like->sees_facets,
                             .client = kvg_client_retain(like->client),
                             .uses_copy = like->uses_copy,
                             .hold = hold,
                             .login_id = like->login_id,
                             .user_size = like->user_size,
                             .caller_size = like->caller_size};
    memcpy(session->user, like->user, like->user_size);
    memcpy(session->caller, like->caller, like->caller_size);
    *out = session;
    return true;
}

bool kvg_session_open(kvg_engine *engine, const kvg_model *model, kvg_origin origin, kvg_hold *hold,
                      kvg_session **out, kvg_error *err)
{
    kvg_session fresh = {
        .engine = engine, .origin = origin, .sees_facets = model != NULL && model->facet != NULL};
    for (size_t i = 0; i < engine->options.model_count; i++) {
        if (engine->models[i].model == model || model == NULL)
            fresh.model = &engine->models[i];
    }
    if (fresh.model == NULL)
        return kvg_fail(err, KVG_INVALID, "the engine was not given the model %s",
                        model != NULL ? model->name : "of any protocol");
    if (origin != KVG_ORIGIN_TRUSTED)
        fresh.user_size = (size_t)(kvg_bytes_copy(fresh.user, KVG_ANONYMOUS) - fresh.user);
    return make(&fresh, hold, out, err);
}

void kvg_session_attach(kvg_session *session, kvg_client *client)
{
    session->client = kvg_client_retain(client);
    session->names_client = true;
    kvg_client_name_user(client, kvg_session_user(session));
}

bool kvg_session_fork(const kvg_session *session, kvg_hold *hold, kvg_session **out, kvg_error *err)
{
    return make(session, hold, out, err);
}

static void take_identity(kvg_session *session, const kvg_session *from)
{
    session->origin = from->origin;
    session->login_id = from->login_id;
    session->user_size = from->user_size;
    memcpy(session->user, from->user, from->user_size);
    session->users_generation = 0;
    session->judged_layout = NULL;
    if (session->names_client)
        kvg_client_name_user(session->client, kvg_session_user(session));
}

void kvg_session_exchange_identity(kvg_session *session, kvg_session *other)
{
    const kvg_session before = *session;
    take_identity(session, other);
    take_identity(other, &before);
}

void kvg_session_note_caller(kvg_session *session, const kvg_session *caller)
{
    session->caller_size = caller->user_size;
    memcpy(session->caller, caller->user, caller->user_size);
}

void kvg_session_close(kvg_session *session)
{
    if (session == NULL)
        return;
    kvg_txn_rollback(session);
    kvg_session_unlock_all(session);
    if (session->depth > 0)
        kvg_reclaimer_unpin(session->pin);
    kvg_client_release(session->client);
    free(session);
}

kvg_engine *kvg_session_engine(const kvg_session *session)
{
    return session->engine;
}

void kvg_session_enter(kvg_session *session)
{
    if (session->depth++ == 0)
        session->pin = kvg_reclaimer_pin(&session->engine->reclaimer);
}

void kvg_session_leave(kvg_session *session)
{
    if (--session->depth == 0)
        kvg_reclaimer_unpin(session->pin);
}
