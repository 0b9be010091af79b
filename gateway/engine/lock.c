/* Collections' write locks. Lockers take turns in order, and between two of them every writer that
 * was kept waiting gets its write in. Writers never own the lock, so they form no convoy, and a
 * busy locker cannot starve them. */
#include "gateway/engine/remote.h"

typedef struct kvg_lock_waiter {
    kvg_timer timeout;
    kvg_session *session;
    kvg_fiber *fiber;
    kvg_lock_queue *queue; /* NULL once it has been woken. */
    bool served;
    TAILQ_ENTRY(kvg_lock_waiter) link;
} waiter;

static void wake(waiter *sleeper, bool served)
{
    TAILQ_REMOVE(sleeper->queue, sleeper, link);
    sleeper->queue = NULL;
    sleeper->served = served;
    kvg_fiber_wake(sleeper->fiber);
}

static void give_up(kvg_timer *timeout)
{
    waiter *sleeper = (waiter *)timeout;
    kvg_engine *engine = sleeper->session->engine;
    pthread_mutex_lock(&engine->commit_lock);
    if (sleeper->queue != NULL)
        wake(sleeper, false);
    pthread_mutex_unlock(&engine->commit_lock);
}

bool kvg_lock_wait_in(kvg_lock_queue *queue, kvg_session *session, kvg_bytes what, kvg_error *err)
{
    waiter self = {{.fire = give_up}, session, kvg_fiber_self(), queue, false, {0}};
    TAILQ_INSERT_TAIL(queue, &self, link);
    pthread_mutex_unlock(&session->engine->commit_lock);
    kvg_timer_start(&self.timeout, KVG_LOCK_TIMEOUT_S * KVG_SECOND_US);
    kvg_fiber_park();
    kvg_timer_stop(&self.timeout);
    return self.served || kvg_fail(err, KVG_TIMEOUT, "%.*s has been locked for %d s",
                                   KVG_PRINT(what), KVG_LOCK_TIMEOUT_S);
}

void kvg_lock_wake_all(kvg_lock_queue *queue)
{
    while (!TAILQ_EMPTY(queue))
        wake(TAILQ_FIRST(queue), true);
}

/* For a lock that nobody owns. */
static void pass_on(kvg_activity *activity)
{
    while (!TAILQ_EMPTY(&activity->writers)) {
        activity->admitted_writers++;
        wake(TAILQ_FIRST(&activity->writers), true);
    }
    if (activity->admitted_writers == 0 && !TAILQ_EMPTY(&activity->lockers)) {
        activity->lock_owner = TAILQ_FIRST(&activity->lockers)->session;
        wake(TAILQ_FIRST(&activity->lockers), true);
    }
}

bool kvg_lock_take(kvg_session *session, kvg_collection *collection, const kvg_bytes *key,
                   kvg_error *err)
{
    kvg_activity *activity = collection->activity;
    if (activity != NULL && activity->lock_owner == session)
        return true;
    pthread_mutex_lock(&session->engine->commit_lock);
    activity = kvg_activity_of(collection, err);
    if (activity != NULL && (activity->lock_owner != NULL || activity->admitted_writers > 0)) {
        if (!kvg_lock_wait_in(&activity->lockers, session, collection->layout->info.name, err))
            return false;
    } else {
        if (activity != NULL)
            activity->lock_owner = session;
        pthread_mutex_unlock(&session->engine->commit_lock);
        if (activity == NULL)
            return false;
    }
    if (key != NULL)
        activity->locked_key_hash = kvg_hash(*key, 0);
    activity->next_locked = session->locked;
    session->locked = activity;
    kvg_session_enter(session); /* The collection must outlive its lock. */
    kvg_flights_await(collection->layout->home->remote, session->engine->last_version);
    return true;
}

bool kvg_session_lock(kvg_session *session, kvg_collection *collection, kvg_error *err)
{
    return kvg_lock_take(session, collection, NULL, err);
}

static kvg_layer *observations(const kvg_session *session, const kvg_layout *layout)
{
    kvg_activity *activity = layout->info.collection->activity;
    return kvg_layout_is_shared(layout) && activity != NULL && activity->lock_owner == session
               ? &activity->observed
               : NULL;
}

bool kvg_lock_observe(kvg_session *session, const kvg_layout *layout, kvg_bytes key,
                      uint64_t version, kvg_error *err)
{
    kvg_layer *observed = observations(session, layout);
    return observed == NULL || key.size > KVG_MAX_KEY_BYTES ||
           kvg_layer_push(observed, NULL, key, 1, &(kvg_record){.version = version}) != NULL ||
           kvg_fail_memory(err);
}

bool kvg_lock_check_observed(kvg_session *session, const kvg_layout *layout, kvg_bytes key,
                             uint64_t version, kvg_error *err)
{
    const kvg_layer *observed = observations(session, layout);
    const kvg_spot *spot = observed == NULL ? NULL : kvg_layer_find(observed, key);
    return spot == NULL || spot->newest->record.version == version ||
           kvg_fail(err, KVG_CONFLICT, "another gateway has changed the record since it was read");
}

void kvg_lock_release_to(kvg_session *session, const kvg_activity *kept)
{
    while (session->locked != kept) {
        kvg_activity *activity = session->locked;
        session->locked = activity->next_locked;
        kvg_layer_pop_since(&activity->observed, 0);
        pthread_mutex_lock(&session->engine->commit_lock);
        activity->lock_owner = NULL;
        activity->locked_key_hash = 0;
        pass_on(activity);
        pthread_mutex_unlock(&session->engine->commit_lock);
        kvg_session_leave(session);
    }
}

void kvg_session_unlock_all(kvg_session *session)
{
    kvg_lock_release_to(session, NULL);
}

bool kvg_lock_await(kvg_session *session, kvg_collection *collection, kvg_error *err)
{
    kvg_activity *activity = collection->activity;
    pthread_mutex_lock(&session->engine->commit_lock);
    if (activity->lock_owner == NULL) {
        activity->admitted_writers++;
        pthread_mutex_unlock(&session->engine->commit_lock);
    } else if (!kvg_lock_wait_in(&activity->writers, session, collection->layout->info.name, err)) {
        return false;
    }
    session->admitted_to = activity;
    return true;
}

void kvg_lock_move_on(kvg_session *session)
{
    pthread_mutex_lock(&session->engine->commit_lock);
    session->admitted_to->admitted_writers--;
    pass_on(session->admitted_to);
    pthread_mutex_unlock(&session->engine->commit_lock);
    session->admitted_to = NULL;
}
