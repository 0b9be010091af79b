#include "protocols/tarantool/lua/core.h"

/* rights(name or nil) -> the KVG_RIGHT_* bits on that name, or on everything */
static int rights(lua_State *L)
{
    kvg_session *session = kvg_tnt_fiber_enter(L)->context.session;
    lua_pushnumber(L, session == NULL ? KVG_LEVEL_ADMIN
                      : lua_isnoneornil(L, 1)
                          ? kvg_session_rights_everywhere(session)
                          : kvg_session_rights(session, kvg_tnt_check_bytes(L, 1)));
    return 1;
}

/* To Lua, "admin" is the trusted session. A configured user of that name who has fewer rights goes
 * by one that Lua cannot give a user. */
#define LESSER_ADMIN KVG_LITERAL("admin\t")

static kvg_bytes account_name(kvg_bytes user)
{
    return kvg_bytes_equal(user, LESSER_ADMIN) ? KVG_LITERAL("admin") : user;
}

static kvg_bytes effective_user(kvg_session *session)
{
    const kvg_bytes name = session != NULL ? kvg_tnt_user_name(session) : KVG_LITERAL("admin");
    const bool is_lesser = session != NULL && kvg_bytes_equal(name, KVG_LITERAL("admin")) &&
                           !(kvg_session_rights_everywhere(session) & KVG_RIGHT_ADMIN);
    return is_lesser ? LESSER_ADMIN : name;
}

/* identity() -> the effective user, the one who logged in, the session's id or 0 */
static int identity(lua_State *L)
{
    const kvg_tnt_fiber *fiber = kvg_tnt_fiber_enter(L);
    const kvg_bytes effective = effective_user(fiber->context.session);
    kvg_tnt_push_bytes(L, effective);
    kvg_tnt_push_bytes(L,
                       fiber->session_id != 0 && !fiber->has_switched ? fiber->login : effective);
    lua_pushnumber(L, (lua_Number)fiber->session_id);
    return 3;
}

/* find_user(name) -> {is_role, disabled, verifier, notes}, with no notes unless Lua saved it */
static int find_user(lua_State *L)
{
    const kvg_user *user = kvg_user_find(kvg_tnt_box_enter(L)->context.session,
                                         account_name(kvg_tnt_check_bytes(L, 1)));
    if (user == NULL)
        return 0;
    lua_newtable(L);
    kvg_tnt_set_flag(L, "is_role", user->is_role);
    kvg_tnt_set_flag(L, "disabled", user->disabled);
    kvg_tnt_push_bytes(L, user->verifier);
    lua_setfield(L, -2, "verifier");
    if (!user->configured && kvg_bytes_equal(user->protocol, kvg_text(kvg_tnt_model.name))) {
        kvg_bytes notes = user->notes;
        kvg_tnt_push_value(L, &notes);
        lua_setfield(L, -2, "notes");
    }
    return 1;
}

static int user_names(lua_State *L)
{
    size_t count;
    const kvg_user *users = kvg_user_list(kvg_tnt_box_enter(L)->context.session, &count);
    lua_createtable(L, (int)count, 0);
    for (size_t i = 0; i < count; i++) {
        kvg_tnt_push_bytes(L, users[i].name);
        lua_rawseti(L, -2, (int)i + 1);
    }
    return 1;
}

/* [[pattern or collection id, rights], ...] */
static bool read_grants(kvg_bytes in, kvg_arena *arena, kvg_user *user, kvg_error *err)
{
    uint32_t count = 0, pair;
    kvg_mp_read_array(&in, &count);
    kvg_grant *grants = KVG_NEW(arena, kvg_grant, count, err);
    for (uint32_t i = 0; grants != NULL && i < count; i++) {
        uint64_t bits = 0;
        kvg_mp_read_array(&in, &pair);
        if (!kvg_mp_read_str(&in, &grants[i].pattern))
            kvg_mp_read_uint(&in, &grants[i].collection_id);
        kvg_mp_read_uint(&in, &bits);
        grants[i].rights = (uint32_t)bits;
    }
    user->grants = grants;
    user->grant_count = count;
    return grants != NULL;
}

static bool read_roles(kvg_bytes in, kvg_arena *arena, kvg_user *user, kvg_error *err)
{
    uint32_t count = 0;
    kvg_mp_read_array(&in, &count);
    kvg_bytes *roles = KVG_NEW(arena, kvg_bytes, count, err);
    for (uint32_t i = 0; roles != NULL && i < count; i++)
        kvg_mp_read_str(&in, &roles[i]);
    user->roles = roles;
    user->role_count = count;
    return roles != NULL;
}

/* save_user(name, is_role, disabled, verifier, grants, roles, notes) */
static int save_user(lua_State *L)
{
    const kvg_tnt_fiber *fiber = kvg_tnt_box_enter(L);
    kvg_arena *arena = fiber->context.arena;
    kvg_user user = {.name = kvg_tnt_check_bytes(L, 1),
                     .is_role = lua_toboolean(L, 2),
                     .disabled = lua_toboolean(L, 3),
                     .verifier = kvg_tnt_check_bytes(L, 4),
                     .notes = kvg_tnt_encode(L, 7)};
    kvg_error err;
    if (!read_grants(kvg_tnt_encode(L, 5), arena, &user, &err) ||
        !read_roles(kvg_tnt_encode(L, 6), arena, &user, &err) ||
        !kvg_user_save(fiber->context.session, &user, arena, &err))
        return kvg_tnt_raise(L, &err);
    return 0;
}

static int remove_user(lua_State *L)
{
    const kvg_tnt_fiber *fiber = kvg_tnt_box_enter(L);
    kvg_error err;
    if (!kvg_user_remove(fiber->context.session, kvg_tnt_check_bytes(L, 1), fiber->context.arena,
                         &err))
        return kvg_tnt_raise(L, &err);
    return 0;
}

bool kvg_tnt_open_as(const kvg_tnt_context *context, kvg_bytes user, kvg_session **out,
                     kvg_error *err)
{
    if (kvg_bytes_equal(user, KVG_LITERAL("admin")))
        return kvg_session_open(context->box->engine, &kvg_tnt_model, KVG_ORIGIN_TRUSTED,
                                context->hold, out, err);
    if (!kvg_session_fork(context->session, context->hold, out, err))
        return false;
    kvg_session_enter(*out);
    const bool became = kvg_session_become(
        *out, kvg_bytes_equal(user, KVG_LITERAL("guest")) ? KVG_ANONYMOUS : account_name(user),
        err);
    kvg_session_leave(*out);
    if (became)
        return true;
    kvg_session_close(*out);
    *out = NULL;
    return kvg_tnt_fail(err, NO_SUCH_USER, kvg_tnt_label_of(user).text);
}

/* Returns a session that is who the fiber was. The fiber keeps its locks and its transaction. */
static kvg_session *switch_to(lua_State *L, const kvg_tnt_fiber *fiber, kvg_bytes user)
{
    kvg_session *other = NULL;
    kvg_error err;
    if (!kvg_tnt_open_as(&fiber->context, user, &other, &err))
        kvg_tnt_raise(L, &err);
    kvg_session_exchange_identity(fiber->context.session, other);
    fiber->lua->epoch++;
    return other;
}

void kvg_tnt_call_as(lua_State *L, kvg_bytes user, int count)
{
    kvg_tnt_fiber *fiber = kvg_tnt_box_enter(L);
    const bool had_switched = fiber->has_switched;
    kvg_session *before = switch_to(L, fiber, user);
    const int status = lua_pcall(L, count, LUA_MULTRET, 0);
    kvg_session_exchange_identity(fiber->context.session, before);
    kvg_session_close(before);
    fiber->has_switched = had_switched;
    fiber->lua->epoch++;
    if (status != 0)
        lua_error(L);
}

/* become(user): for the rest of the fiber, and of its connection */
static int become(lua_State *L)
{
    kvg_tnt_fiber *fiber = kvg_tnt_box_enter(L);
    const kvg_bytes user = kvg_tnt_check_bytes(L, 1);
    kvg_session_close(switch_to(L, fiber, user));
    fiber->has_switched = true;
    return 0;
}

/* call_as(user, function, ...) -> its results */
static int call_as(lua_State *L)
{
    luaL_checkany(L, 2);
    kvg_tnt_call_as(L, kvg_tnt_check_bytes(L, 1), lua_gettop(L) - 2);
    return lua_gettop(L) - 1;
}

const luaL_Reg kvg_tnt_user_functions[] = {
    {"rights", rights},         {"identity", identity},   {"find_user", find_user},
    {"user_names", user_names}, {"save_user", save_user}, {"remove_user", remove_user},
    {"call_as", call_as},       {"become", become},       {NULL, NULL},
};
