#include "gateway/engine/cluster.h"

#include "gateway/engine/engine_internal.h"
#include "gateway/engine/role.h"

bool kvg_cluster_is_primary(const kvg_engine *engine)
{
    return !(engine->stance & KVG_STANCE_REPLICA);
}

uint64_t kvg_cluster_generation(const kvg_engine *engine)
{
    return engine->cluster_generation;
}

unsigned kvg_cluster_copies(const kvg_engine *engine)
{
    return 1 + engine->options.gate->peers_in_touch;
}

uint64_t kvg_cluster_position(const kvg_engine *engine)
{
    return kvg_engine_position(engine);
}

void kvg_cluster_get(kvg_engine *engine, kvg_cluster *out)
{
    pthread_mutex_lock(&engine->cluster_lock);
    const kvg_cluster *cluster = &engine->cluster;
    memcpy(out, cluster, offsetof(kvg_cluster, nodes) + cluster->node_count * sizeof(kvg_node));
    out->generation = engine->cluster_generation;
    pthread_mutex_unlock(&engine->cluster_lock);
}

const kvg_node_listener *kvg_node_find(const kvg_node *node, const char *name)
{
    for (size_t i = 0; i < node->listener_count; i++) {
        if (strcmp(node->listeners[i].name, name) == 0)
            return &node->listeners[i];
    }
    return NULL;
}

bool kvg_cluster_find_primary(kvg_engine *engine, const char *name, kvg_node_listener *out)
{
    const kvg_node_listener *found = NULL;
    pthread_mutex_lock(&engine->cluster_lock);
    for (size_t i = 0; i < engine->cluster.node_count; i++) {
        if (engine->cluster.nodes[i].is_primary)
            found = kvg_node_find(&engine->cluster.nodes[i], name);
    }
    if (found != NULL) {
        *out = *found;
        out->trust = engine->cluster.trust;
    }
    pthread_mutex_unlock(&engine->cluster_lock);
    return found != NULL;
}

void kvg_cluster_publish(kvg_engine *engine, const kvg_cluster *cluster)
{
    const size_t from = offsetof(kvg_cluster, epoch);
    const size_t size =
        offsetof(kvg_cluster, nodes) + cluster->node_count * sizeof(kvg_node) - from;
    pthread_mutex_lock(&engine->cluster_lock);
    if (memcmp((char *)&engine->cluster + from, (const char *)cluster + from, size) != 0) {
        memcpy((char *)&engine->cluster + from, (const char *)cluster + from, size);
        engine->node_count = (unsigned)cluster->node_count;
        engine->cluster_generation++;
        for (kvg_cluster_observer *at = LIST_FIRST(&engine->cluster_observers); at != NULL;
             at = LIST_NEXT(at, link))
            at->changed(at);
    }
    pthread_mutex_unlock(&engine->cluster_lock);
}

void kvg_cluster_observe(kvg_engine *engine, kvg_cluster_observer *observer)
{
    pthread_mutex_lock(&engine->cluster_lock);
    LIST_INSERT_HEAD(&engine->cluster_observers, observer, link);
    pthread_mutex_unlock(&engine->cluster_lock);
}

void kvg_cluster_ignore(kvg_engine *engine, kvg_cluster_observer *observer)
{
    pthread_mutex_lock(&engine->cluster_lock);
    LIST_REMOVE(observer, link);
    pthread_mutex_unlock(&engine->cluster_lock);
}

/* ---- What a write asks ---- */

void kvg_session_ask_copies(kvg_session *session, unsigned wished, unsigned required)
{
    const unsigned in_touch = kvg_cluster_copies(session->engine);
    const unsigned existing = session->engine->node_count;
    session->wished_copies = (uint8_t)KVG_MIN(KVG_MIN(wished, in_touch), (unsigned)KVG_MAX_COPIES);
    session->required_copies =
        (uint8_t)KVG_MIN(KVG_MIN(required, existing), (unsigned)KVG_MAX_COPIES);
}

/* The engine's own work has no client to answer, and a script that sets the data up at the start
 * runs before any replica can have connected. */
static unsigned required_copies(const kvg_session *session, unsigned by_route)
{
    return session->model == NULL || !session->engine->enforces_copies
               ? 0
               : KVG_MAX(by_route, (unsigned)session->required_copies);
}

bool kvg_engine_check_writable(const kvg_engine *engine, kvg_error *err)
{
    const unsigned stance = engine->stance;
    if (stance & KVG_STANCE_PAUSED)
        return kvg_fail(err, KVG_FENCED, "a switchover is under way");
    return stance == 0 ||
           kvg_fail(err, KVG_READ_ONLY, "this node is a replica; writes go to the primary");
}

void kvg_engine_await_switchover(const kvg_engine *engine)
{
    enum { POLL_US = 500 };
    while (engine->stance & KVG_STANCE_PAUSED)
        kvg_fiber_sleep(POLL_US);
}

bool kvg_session_admit_write(kvg_session *session, unsigned route_copies, kvg_error *err)
{
    enum { POLL_US = 2000 };
    const kvg_engine *engine = session->engine;
    const unsigned required = required_copies(session, route_copies);
    for (;; kvg_fiber_sleep(POLL_US)) {
        if (!kvg_engine_check_writable(engine, err))
            return false;
        const unsigned copies = kvg_cluster_copies(engine);
        if (copies >= required)
            return true;
        if (kvg_monotonic_us() >= engine->replicas_due_us)
            return kvg_fail(err, KVG_UNAVAILABLE,
                            "the write needs %u copies, and only %u %s in touch", required, copies,
                            copies == 1 ? "node is" : "nodes are");
    }
}

void kvg_session_hold_copies(kvg_session *session, unsigned route_copies, uint64_t version)
{
    const unsigned required = required_copies(session, route_copies);
    if (required > 1)
        kvg_hold_require(session->hold, version, required);
    if (session->wished_copies > 1)
        kvg_hold_wish(session->hold, version, session->wished_copies);
}
