/* Letting requests in, and calling a protocol's host. See desk.h. */
#include "gateway/engine/desk.h"

#include <stdlib.h>

#include "gateway/base/log.h"

enum { POLL_US = 100 };

bool kvg_desks_open(kvg_engine *engine, kvg_error *err)
{
    engine->desks = calloc(engine->options.model_count + 1, sizeof *engine->desks);
    for (size_t i = 0; engine->desks != NULL && i < engine->options.model_count; i++) {
        engine->desks[i].mutex = engine->desks[i].refreshing = KVG_FIBER_MUTEX_INITIALIZER;
        TAILQ_INIT(&engine->desks[i].waiting);
    }
    return engine->desks != NULL || kvg_fail_memory(err);
}

/* ---- Visits ---- */

static bool keeps_out(const kvg_desk *desk, kvg_visit_kind kind)
{
    const kvg_admission admits = desk->admits;
    return kind == KVG_VISIT_LONG ? admits != KVG_ADMITS_ALL
                                  : kind == KVG_VISIT_BRIEF && admits == KVG_ADMITS_NONE;
}

bool kvg_upstream_enter(kvg_session *session, kvg_visit_kind kind, kvg_visit *out, kvg_error *err)
{
    kvg_engine *engine = session->engine;
    kvg_desk *desk = kvg_desk_of(engine, session->model);
    for (;;) {
        /* Counting before looking is what lets whoever closes the desk trust the count. */
        out->counted_in =
            kind == KVG_VISIT_LONG ? &desk->long_visits : &desk->brief_visits[desk->era % 2];
        ++*out->counted_in;
        if (!keeps_out(desk, kind))
            return true;
        kvg_upstream_leave(out);
        pthread_mutex_lock(&engine->commit_lock);
        if (!keeps_out(desk, kind))
            pthread_mutex_unlock(&engine->commit_lock);
        else if (!kvg_lock_wait_in(&desk->waiting, session, kvg_text(session->model->model->name),
                                   err))
            return false;
    }
}

void kvg_upstream_prolong(kvg_session *session, kvg_visit *visit)
{
    _Atomic size_t *long_visits = &kvg_desk_of(session->engine, session->model)->long_visits;
    ++*long_visits;
    kvg_upstream_leave(visit);
    visit->counted_in = long_visits;
}

void kvg_upstream_leave(kvg_visit *visit)
{
    if (visit->counted_in != NULL)
        --*visit->counted_in;
    visit->counted_in = NULL;
}

void kvg_desk_admit(kvg_engine *engine, kvg_desk *desk, kvg_admission admits)
{
    pthread_mutex_lock(&engine->commit_lock);
    if (atomic_exchange(&desk->admits, admits) > admits)
        kvg_lock_wake_all(&desk->waiting);
    pthread_mutex_unlock(&engine->commit_lock);
}

/* A visit may have read the era just before it changed, so either count can have old ones. */
bool kvg_desk_await_visits(kvg_desk *desk, uint64_t deadline_us)
{
    for (int turn = 0; turn < 2; turn++) {
        for (const unsigned ended = desk->era++ % 2; desk->brief_visits[ended] > 0;
             kvg_fiber_sleep(POLL_US)) {
            if (kvg_monotonic_us() > deadline_us)
                return false;
        }
    }
    return true;
}

/* ---- The host ---- */

bool kvg_desk_call(kvg_engine *engine, const kvg_known_store *upstream, kvg_host_call *call,
                   kvg_upstream_job *job, kvg_error *err)
{
    kvg_hold hold = {0};
    if (call == NULL)
        return true;
    if (!kvg_session_open(engine, upstream->upstream_of->model, KVG_ORIGIN_TRUSTED, &hold,
                          &job->session, err))
        return false;
    job->hold = &hold;
    job->upstream = upstream->store;
    kvg_session_use_copy(job->session);
    kvg_session_enter(job->session);
    const bool ok = call(kvg_desk_of(engine, upstream->upstream_of)->host, job, err);
    kvg_session_leave(job->session);
    kvg_session_close(job->session);
    job->hold = NULL;
    return ok;
}

static bool leads_a_route(const kvg_engine *engine, const kvg_store *store)
{
    const kvg_routing *routing = engine->routing;
    for (const kvg_route *at = routing->routes; at < routing->routes + routing->route_count; at++) {
        const kvg_known_store *leader = kvg_route_upstream(engine, routing, at);
        if (leader != NULL && leader->store == store)
            return true;
    }
    return false;
}

bool kvg_upstream_leads_any(const kvg_session *session, const kvg_store *upstream)
{
    return leads_a_route(session->engine, upstream);
}

/* Under a pin. */
static bool pull_from(kvg_engine *engine, const kvg_known_store *store, kvg_error *err)
{
    kvg_desk *desk = kvg_desk_of(engine, store->upstream_of);
    kvg_arena arena = {0};
    kvg_fiber_mutex_lock(&desk->mutex);
    const bool ok =
        desk->host == NULL || !leads_a_route(engine, store->store) ||
        kvg_desk_call(engine, store, desk->host->pull, &(kvg_upstream_job){.arena = &arena}, err);
    kvg_fiber_mutex_unlock(&desk->mutex);
    kvg_arena_free(&arena);
    return ok;
}

bool kvg_upstream_refresh(kvg_session *session, kvg_error *err)
{
    kvg_desk *desk = kvg_desk_of(session->engine, session->model);
    const uint64_t begun_before = desk->refreshes;
    kvg_fiber_mutex_lock(&desk->refreshing);
    const bool is_due = desk->refreshes == begun_before;
    desk->refreshes += is_due;
    const kvg_routing *routing = session->engine->routing;
    bool ok = true;
    for (size_t i = 0; ok && is_due && i < routing->store_count; i++)
        ok = routing->stores[i]->upstream_of != session->model ||
             pull_from(session->engine, routing->stores[i], err);
    kvg_fiber_mutex_unlock(&desk->refreshing);
    return ok;
}

static void tend(kvg_engine *engine, kvg_known_store *store)
{
    kvg_error why;
    const bool is_well =
        !kvg_store_is_in_use(engine, engine->routing, store) ||
        (store->store->calls->probe(store->store, &why) && pull_from(engine, store, &why));
    if (is_well)
        why.code = KVG_OK;
    pthread_mutex_lock(&engine->commit_lock);
    const bool is_news = (store->trouble.code == KVG_OK) != is_well;
    store->trouble = why;
    pthread_mutex_unlock(&engine->commit_lock);
    if (is_news && is_well)
        kvg_log(KVG_LOG_INFO, "the store '%s' is in service", store->identity.name);
    else if (is_news)
        kvg_log(KVG_LOG_WARNING, "cannot follow the store '%s': %s", store->identity.name,
                why.message);
}

static void tend_stores(kvg_engine *engine, const kvg_model_state *only)
{
    kvg_session own = kvg_own_session(engine, &(kvg_hold){0});
    kvg_session_enter(&own);
    const kvg_routing *routing = engine->routing;
    for (size_t i = 0; i < routing->store_count; i++) {
        const kvg_model_state *model = routing->stores[i]->upstream_of;
        if (model != NULL && (only == NULL || model == only))
            tend(engine, routing->stores[i]);
    }
    kvg_session_leave(&own);
}

void kvg_upstreams_tend(kvg_engine *engine)
{
    tend_stores(engine, NULL);
}

typedef struct {
    const kvg_model_state *model;
    kvg_upstream_host *host;
} hosting;

static bool set_host(kvg_engine *engine, void *argument, kvg_arena *arena, kvg_error *err)
{
    const hosting *self = argument;
    kvg_desk *desk = kvg_desk_of(engine, self->model);
    kvg_fiber_mutex_lock(&desk->mutex);
    desk->host = self->host;
    kvg_fiber_mutex_unlock(&desk->mutex);
    if (self->host != NULL && engine->routing != NULL)
        tend_stores(engine, self->model);
    return true;
}

void kvg_upstream_set_host(kvg_engine *engine, const kvg_model *model, kvg_upstream_host *host)
{
    hosting job = {engine->models, host};
    while (job.model->model != model)
        job.model++;
    kvg_error no_fiber;
    if (!kvg_engine_run_job(engine, set_host, &job, &no_fiber))
        kvg_desk_of(engine, job.model)->host = host;
}
