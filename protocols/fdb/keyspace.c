#include "protocols/fdb/keyspace.h"

#include <stdlib.h>

#include "gateway/base/log.h"
#include "gateway/engine/cluster.h"
#include "protocols/fdb/census.h"

enum { POLL_US = 200, RETRY_US = 1000 * 1000 };

struct kvg_fdb_keyspace {
    kvg_fdb_keyspaces *keyspaces;
    LIST_ENTRY(kvg_fdb_keyspace) link; /* These two are under the list's lock. */
    size_t references;

    _Atomic size_t users;
    atomic_bool is_closed_to_users;
    _Atomic uint64_t circumstances; /* That the map was made in; 0 if it cannot be used. */
    atomic_bool is_unsettled;
    _Atomic uint64_t retry_at_us; /* On the monotonic clock, after a failure; else 0. */

    kvg_fiber_mutex reviewing;
    kvg_fdb_keymap map;
    bool needs_sync, has_collections, is_moving;
    size_t name_size;
    uint8_t name[];
};

kvg_fdb_keyspace *kvg_fdb_keyspace_open(kvg_fdb_keyspaces *keyspaces, kvg_bytes name,
                                        kvg_error *err)
{
    pthread_mutex_lock(&keyspaces->lock);
    kvg_fdb_keyspace *self = LIST_FIRST(&keyspaces->all);
    while (self != NULL && !kvg_bytes_equal(kvg_bytes_of(self->name, self->name_size), name))
        self = LIST_NEXT(self, link);
    if (self == NULL && (self = malloc(sizeof *self + name.size)) != NULL) {
        *self = (kvg_fdb_keyspace){.keyspaces = keyspaces,
                                   .reviewing = KVG_FIBER_MUTEX_INITIALIZER,
                                   .name_size = name.size};
        kvg_bytes_copy(self->name, name);
        LIST_INSERT_HEAD(&keyspaces->all, self, link);
    }
    if (self != NULL)
        self->references++;
    else
        kvg_fail_memory(err);
    pthread_mutex_unlock(&keyspaces->lock);
    return self;
}

static void destroy(kvg_fdb_keyspace *self)
{
    kvg_arena_free(&self->map.arena);
    free(self);
}

/* One with subspaces stays, as a new map would turn away the read versions that came before it. */
static void release_locked(kvg_fdb_keyspace *self)
{
    if (--self->references == 0 && !self->is_unsettled &&
        (self->map.count <= 1 || !self->has_collections)) {
        LIST_REMOVE(self, link);
        destroy(self);
    }
}

void kvg_fdb_keyspace_close(kvg_fdb_keyspace *keyspace)
{
    if (keyspace == NULL)
        return;
    kvg_fdb_keyspaces *keyspaces = keyspace->keyspaces;
    pthread_mutex_lock(&keyspaces->lock);
    release_locked(keyspace);
    pthread_mutex_unlock(&keyspaces->lock);
}

void kvg_fdb_keyspaces_free(kvg_fdb_keyspaces *keyspaces)
{
    for (kvg_fdb_keyspace *self = LIST_FIRST(&keyspaces->all), *next; self != NULL; self = next) {
        next = LIST_NEXT(self, link);
        destroy(self);
    }
}

/* ---- Reviews ---- */

/* Moves whenever a census might come out differently, as each of its terms only rises. */
static uint64_t circumstances_now(kvg_session *session)
{
    return kvg_catalog_version(session) + kvg_catalog_routes_version(session) +
           kvg_catalog_catch_up(session) + kvg_cluster_generation(kvg_session_engine(session));
}

static bool take_census(kvg_fdb_keyspace *self, kvg_fdb_agent *agent, kvg_fdb_census *out,
                        kvg_error *err)
{
    return kvg_fdb_census_take(agent, kvg_bytes_of(self->name, self->name_size), out, err);
}

/* A failure leaves the keys served from where they are, so clients are not told of it. */
static void work_on(kvg_fdb_keyspace *self, kvg_fdb_agent *agent, kvg_fdb_subspace *subspace)
{
    kvg_error err;
    self->needs_sync = true;
    if ((subspace->collection != NULL || kvg_fdb_move_begin(agent, subspace, &err)) &&
        (!kvg_fdb_is_moving(subspace) || kvg_fdb_move_step(agent, subspace, &err))) {
        self->retry_at_us = 0;
        return;
    }
    if (self->retry_at_us == 0)
        kvg_log(
            KVG_LOG_WARNING,
            "fdb: %.*s cannot take its keys for now, so they are served from where they are: %s",
            KVG_PRINT(subspace->name), err.message);
    self->retry_at_us = kvg_monotonic_us() + RETRY_US;
}

/* Goes on until all is settled, or a subspace has more keys than one step moves. */
static bool settle(kvg_fdb_keyspace *self, kvg_fdb_agent *agent, kvg_fdb_census *census,
                   kvg_error *err)
{
    for (kvg_fdb_subspace *next; (next = kvg_fdb_census_unsettled(census)) != NULL &&
                                 self->retry_at_us <= kvg_monotonic_us();) {
        work_on(self, agent, next);
        /* A watch on a key that is absent sees no write when the key's place moves. */
        kvg_watches_wake(agent->session, next->parent);
        if (!take_census(self, agent, census, err))
            return false;
        if (kvg_fdb_is_moving(next))
            break;
    }
    if (self->needs_sync && !kvg_fdb_move_sync(agent, err))
        return false;
    self->needs_sync = false;
    return true;
}

static bool gather_strays(kvg_fdb_agent *agent, const kvg_fdb_census *census, kvg_error *err)
{
    for (const kvg_fdb_subspace *at = census->items; at < census->items + census->count; at++)
        if (at->collection != NULL && at->parent != NULL && !kvg_fdb_move_strays(agent, at, err))
            return false;
    return true;
}

static bool replace_map(kvg_fdb_keyspace *self, kvg_fdb_agent *agent, kvg_error *err)
{
    const uint64_t circumstances = circumstances_now(agent->session);
    kvg_fdb_census census;
    kvg_fdb_holding *holdings;
    size_t count;
    uint64_t now;
    if (!take_census(self, agent, &census, err) || !settle(self, agent, &census, err) ||
        !gather_strays(agent, &census, err) ||
        !kvg_fdb_census_holdings(agent, &census, &holdings, &count, err) ||
        !kvg_session_read_version(agent->session, &now, err) ||
        !kvg_fdb_keymap_update(&self->map, holdings, count, now,
                               now - KVG_MIN(now, self->keyspaces->window_us), err))
        return false;
    self->has_collections = false;
    for (size_t i = 0; i < count; i++)
        self->has_collections |= holdings[i].exists;
    self->is_moving = kvg_fdb_census_unsettled(&census) != NULL;
    self->is_unsettled = self->is_moving || kvg_fdb_keymap_is_ragged(&self->map);
    self->circumstances = circumstances;
    return true;
}

/* Under `reviewing`. */
static bool review(kvg_fdb_keyspace *self, kvg_error *err)
{
    kvg_fdb_agent agent = {0};
    if (!kvg_session_open(self->keyspaces->engine, self->keyspaces->model, KVG_ORIGIN_TRUSTED,
                          &agent.hold, &agent.session, err))
        return false;
    self->is_closed_to_users = true;
    while (self->users > 0)
        kvg_fiber_sleep(POLL_US);
    self->circumstances = 0;
    kvg_session_enter(agent.session);
    const bool ok = replace_map(self, &agent, err);
    kvg_session_leave(agent.session);
    self->is_closed_to_users = false;
    kvg_session_close(agent.session);
    kvg_arena_free(&agent.arena);
    return ok;
}

const kvg_fdb_keymap *kvg_fdb_keyspace_enter(kvg_fdb_keyspace *keyspace, kvg_session *session,
                                             kvg_error *err)
{
    if (!kvg_cluster_is_primary(keyspace->keyspaces->engine)) {
        kvg_fail(err, KVG_READ_ONLY, "this gateway is a replica");
        return NULL;
    }
    const uint64_t circumstances = circumstances_now(session);
    keyspace->users++;
    if (!keyspace->is_closed_to_users && keyspace->circumstances >= circumstances)
        return &keyspace->map;
    keyspace->users--;

    kvg_fiber_mutex_lock(&keyspace->reviewing);
    const bool ok = keyspace->circumstances >= circumstances || review(keyspace, err);
    keyspace->users += ok;
    kvg_fiber_mutex_unlock(&keyspace->reviewing);
    return ok ? &keyspace->map : NULL;
}

void kvg_fdb_keyspace_leave(kvg_fdb_keyspace *keyspace)
{
    keyspace->users--;
}

void kvg_fdb_keyspace_unsettle(kvg_fdb_keyspace *keyspace)
{
    keyspace->is_unsettled = true;
}

/* Returns whether it has more keys to move at once. */
static bool review_unasked(kvg_fdb_keyspace *self)
{
    kvg_error told_to_clients;
    kvg_fiber_mutex_lock(&self->reviewing);
    if (!review(self, &told_to_clients))
        self->retry_at_us = kvg_monotonic_us() + RETRY_US;
    const bool has_more = self->is_moving && self->retry_at_us == 0;
    kvg_fiber_mutex_unlock(&self->reviewing);
    return has_more;
}

bool kvg_fdb_keyspaces_settle(kvg_fdb_keyspaces *keyspaces)
{
    bool has_more = false;
    pthread_mutex_lock(&keyspaces->lock);
    for (kvg_fdb_keyspace *self = LIST_FIRST(&keyspaces->all), *next; self != NULL; self = next) {
        self->references++;
        if (self->is_unsettled && self->retry_at_us <= kvg_monotonic_us()) {
            pthread_mutex_unlock(&keyspaces->lock);
            has_more |= review_unasked(self);
            pthread_mutex_lock(&keyspaces->lock);
        }
        next = LIST_NEXT(self, link);
        release_locked(self);
    }
    pthread_mutex_unlock(&keyspaces->lock);
    return has_more;
}
