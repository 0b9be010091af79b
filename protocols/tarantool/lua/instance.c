/* What all of the instance shares: its settings, its role, its events and its connections. */
#include <math.h>

#include "gateway/base/clock.h"
#include "protocols/tarantool/lua/core.h"

static uint64_t microseconds(lua_State *L, int at)
{
    return (uint64_t)ceil(fmax(fmin(luaL_checknumber(L, at), UINT32_MAX), 0) * KVG_SECOND_US);
}

/* set(name, value) */
static int set(lua_State *L)
{
    static const char *const NAMES[] = {"max_tuple_size", "txn_timeout", "shutdown_timeout",
                                        "triggers",       "read_only",   "on_connect",
                                        "on_disconnect",  "on_auth",     NULL};
    enum { TUPLE_SIZE, TRANSACTION_TIMEOUT, SHUTDOWN_TIMEOUT, TRIGGERS, FIRST_FLAG };
    kvg_tnt_box *box = kvg_tnt_lua_of(L)->box;
    atomic_bool *const flags[] = {&box->read_only, &box->has_connect_triggers,
                                  &box->has_disconnect_triggers, &box->has_auth_triggers};
    const int name = luaL_checkoption(L, 1, NULL, NAMES);
    if (name == TUPLE_SIZE)
        box->max_tuple_bytes = KVG_MIN(kvg_tnt_check_u32(L, 2), KVG_TNT_MAX_TUPLE_BYTES);
    else if (name == TRANSACTION_TIMEOUT)
        box->transaction_timeout_us = microseconds(L, 2);
    else if (name == SHUTDOWN_TIMEOUT)
        box->shutdown_timeout_us = microseconds(L, 2);
    else if (name == TRIGGERS) /* For the space whose id is the third argument. */
        box->has_triggers[kvg_tnt_check_u32(L, 3) % KVG_TNT_TRIGGER_SLOTS] = lua_toboolean(L, 2);
    else
        *flags[name - FIRST_FLAG] = lua_toboolean(L, 2);
    return 0;
}

static int is_replica(lua_State *L)
{
    const kvg_engine *engine = kvg_tnt_lua_of(L)->box->engine;
    lua_pushboolean(L, engine != NULL && !kvg_cluster_is_primary(engine));
    return 1;
}

/* cluster() -> the epoch, and a list of {uuid, is_primary, in_touch, address}, this node first */
static int cluster(lua_State *L)
{
    const kvg_tnt_context *context = &kvg_tnt_box_enter(L)->context;
    kvg_cluster *nodes = lua_newuserdata(L, sizeof *nodes);
    kvg_cluster_get(context->box->engine, nodes);
    lua_pushnumber(L, (lua_Number)nodes->epoch);
    lua_newtable(L);
    for (size_t i = 0; i < nodes->node_count; i++) {
        const kvg_node *node = &nodes->nodes[i];
        const kvg_node_listener *listener = kvg_node_find(node, kvg_tnt_model.name);
        char uuid[KVG_TNT_UUID_TEXT_BYTES];
        kvg_tnt_node_uuid(context->box, node->id, uuid);
        lua_newtable(L);
        kvg_tnt_set_text(L, "uuid", uuid);
        kvg_tnt_set_flag(L, "is_primary", node->is_primary);
        kvg_tnt_set_flag(L, "in_touch", node->in_touch);
        if (listener != NULL) {
            lua_pushfstring(L, "%s:%d", listener->host, listener->port);
            lua_setfield(L, -2, "address");
        }
        lua_rawseti(L, -2, (int)i + 1);
    }
    return 2;
}

/* last_version() -> that of the last commit, which replicas share */
static int last_version(lua_State *L)
{
    kvg_tnt_push_integer(L, kvg_cluster_position(kvg_tnt_box_enter(L)->context.box->engine), false);
    return 1;
}

/* broadcast(key, value or nil) */
static int broadcast(lua_State *L)
{
    const kvg_tnt_fiber *fiber = kvg_tnt_fiber_enter(L);
    const kvg_bytes value = lua_isnoneornil(L, 2) ? (kvg_bytes){0} : kvg_tnt_encode(L, 2);
    kvg_hold hold = fiber->lua->hold;
    kvg_hold_merge(&hold, *fiber->context.hold);
    kvg_error err;
    return kvg_tnt_broadcast(&fiber->context.box->events, kvg_tnt_check_bytes(L, 1), value, hold,
                             &err)
               ? 0
               : kvg_tnt_raise(L, &err);
}

/* event(key) -> its value, or nothing */
static int event(lua_State *L)
{
    const kvg_tnt_context *context = &kvg_tnt_fiber_enter(L)->context;
    kvg_buffer copy = kvg_buffer_in(context->arena);
    kvg_tnt_read_event(&context->box->events, kvg_tnt_check_bytes(L, 1), &copy, context->hold);
    if (copy.size == 0)
        return 0;
    kvg_tnt_push_value(L, &(kvg_bytes){copy.data, copy.size});
    return 1;
}

static int new_session_id(lua_State *L)
{
    lua_pushnumber(L, (lua_Number)kvg_tnt_new_session_id(&kvg_tnt_lua_of(L)->box->roster));
    return 1;
}

/* connection(session id) -> its descriptor and its peer, or nothing */
static int connection(lua_State *L)
{
    kvg_tnt_member member;
    if (!kvg_tnt_roster_find(&kvg_tnt_lua_of(L)->box->roster, kvg_tnt_check_u32(L, 1), &member))
        return 0;
    lua_pushnumber(L, member.fd);
    lua_pushstring(L, member.peer.text[0] != '\0' ? member.peer.text : "unix/:(socket)");
    return 2;
}

const luaL_Reg kvg_tnt_instance_functions[] = {
    {"set", set},
    {"is_replica", is_replica},
    {"cluster", cluster},
    {"event", event},
    {"broadcast", broadcast},
    {"connection", connection},
    {"new_session_id", new_session_id},
    {"last_version", last_version},
    {NULL, NULL},
};
