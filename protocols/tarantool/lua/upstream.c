/* What the scripts need to follow a real server's schema, and to stop the application. */
#include "gateway/engine/upstream.h"

#include "protocols/tarantool/lua/core.h"

/* upstream() -> something that stands for the store that this errand is about */
static int upstream(lua_State *L)
{
    lua_pushlightuserdata(L, (void *)kvg_tnt_box_enter(L)->upstream.store);
    return 1;
}

/* is_upstreams(space's name, or nil for the system spaces) -> whether the errand is about it */
static int is_upstreams(lua_State *L)
{
    const kvg_tnt_fiber *fiber = kvg_tnt_box_enter(L);
    kvg_bytes name = KVG_TNT_SYSTEM;
    kvg_error err;
    if (!lua_isnoneornil(L, 1) &&
        !kvg_tnt_full_name(kvg_tnt_check_bytes(L, 1), fiber->context.arena, &name, &err))
        return kvg_tnt_raise(L, &err);
    lua_pushboolean(L, (fiber->upstream.follows ? kvg_upstream_following : kvg_upstream_leading)(
                           fiber->context.session, name) == fiber->upstream.store);
    return 1;
}

/* whose_application() -> whether a real server runs it, whether a migration decides that */
static int whose_application(lua_State *L)
{
    const kvg_session *session = kvg_tnt_box_enter(L)->context.session;
    lua_pushboolean(L, kvg_upstream_leading(session, KVG_TNT_SYSTEM) != NULL);
    lua_pushboolean(L, kvg_upstream_is_migrating(session, KVG_TNT_SYSTEM));
    return 2;
}

/* catalog_stamp() -> a string that changes with the spaces and the routes */
static int catalog_stamp(lua_State *L)
{
    kvg_session *session = kvg_tnt_box_enter(L)->context.session;
    const uint64_t versions[] = {kvg_catalog_version(session), kvg_catalog_routes_version(session)};
    kvg_tnt_push_bytes(L, kvg_bytes_of(versions, sizeof versions));
    return 1;
}

/* objection_to_space(definition) -> why it would be refused, or nothing */
static int objection_to_space(lua_State *L)
{
    kvg_schema *schema;
    kvg_error err;
    if (!kvg_tnt_model.compile(kvg_tnt_check_bytes(L, 1), &schema, &err)) {
        lua_pushstring(L, err.message);
        return 1;
    }
    kvg_tnt_model.release(schema);
    return 0;
}

/* kill_others() -> how many other fibers have yet to end */
static int kill_others(lua_State *L)
{
    const kvg_tnt_fiber *fiber = kvg_tnt_fiber_enter(L);
    lua_pushnumber(L, (lua_Number)kvg_tnt_kill_other_fibers(fiber));
    return 1;
}

static int count_start(lua_State *L)
{
    kvg_tnt_lua_of(L)->box->application++;
    return 0;
}

const luaL_Reg kvg_tnt_upstream_functions[] = {
    {"upstream", upstream},
    {"is_upstreams", is_upstreams},
    {"whose_application", whose_application},
    {"catalog_stamp", catalog_stamp},
    {"objection_to_space", objection_to_space},
    {"kill_others", kill_others},
    {"count_start", count_start},
    {NULL, NULL},
};
