#include "gateway/engine/observer.h"

#include "gateway/engine/remote.h"

static bool observe(kvg_engine *engine, void *observer, kvg_arena *arena, kvg_error *err)
{
    pthread_mutex_lock(&engine->commit_lock);
    engine->observer = observer;
    pthread_mutex_unlock(&engine->commit_lock);
    kvg_fiber_yield(); /* The sweeper may have yet to return from `settle`. */
    return true;
}

bool kvg_engine_observe(kvg_engine *engine, kvg_observer *observer, kvg_error *err)
{
    return kvg_engine_run_job(engine, observe, observer, err);
}

bool kvg_session_check_observed(kvg_session *session, kvg_bytes name, kvg_error *err)
{
    kvg_known_store *home;
    if (!kvg_catalog_place(session->engine, name, &home, err))
        return false;
    if (home->remote != NULL && home->remote->shared)
        return kvg_fail(
            err, KVG_UNSUPPORTED,
            "invalidations are not supported in the store '%s', which is shared between "
            "gateways",
            home->identity.name);
    return kvg_remote_is_in_service(home->remote, err);
}
