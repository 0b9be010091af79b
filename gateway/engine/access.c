/* A session's user, and its rights. */
#include "gateway/engine/catalog_store.h"
#include "gateway/engine/facet.h"
#include "gateway/engine/users_internal.h"
#include "gateway/routing/pattern.h"

static bool is_trusted(const kvg_session *session)
{
    return session->user_size == 0;
}

const kvg_user_table *kvg_session_users(kvg_session *session)
{
    const kvg_user_table *table = session->engine->users;
    if (table->generation == session->users_generation)
        return table;
    const kvg_bytes name = kvg_session_user(session);
    const kvg_account *account = kvg_account_find(table, name);
    const bool same = account != NULL && (account->login_id == session->login_id ||
                                          kvg_bytes_equal(name, KVG_ANONYMOUS));
    session->account = same ? account : NULL;
    session->users_generation = table->generation;
    session->judged_layout = NULL;
    kvg_session_saw_catalog(session, table->saved_at);
    return table;
}

const kvg_user *kvg_user_find(kvg_session *session, kvg_bytes name)
{
    const kvg_account *account = kvg_account_find(kvg_session_users(session), name);
    return account == NULL ? NULL : account->user;
}

const kvg_user *kvg_user_list(kvg_session *session, size_t *count)
{
    const kvg_user_table *table = kvg_session_users(session);
    *count = table->count;
    return table->users;
}

kvg_bytes kvg_session_user(const kvg_session *session)
{
    return kvg_bytes_of(session->user, session->user_size);
}

bool kvg_session_become_account(kvg_session *session, kvg_bytes name, const kvg_account *account,
                                kvg_error *err)
{
    if (!kvg_bytes_equal(name, KVG_ANONYMOUS) &&
        (account == NULL || account->user->is_role || account->user->disabled ||
         name.size > sizeof session->user))
        return kvg_fail_login(err);
    if (session->names_client && !kvg_bytes_equal(name, kvg_session_user(session)))
        kvg_client_name_user(session->client, name);
    memmove(session->user, name.data, name.size);
    session->user_size = name.size;
    session->login_id = account == NULL ? 0 : account->login_id;
    session->users_generation = 0;
    return true;
}

bool kvg_session_become(kvg_session *session, kvg_bytes name, kvg_error *err)
{
    return kvg_session_become_account(session, name,
                                      kvg_account_find(kvg_session_users(session), name), err);
}

static const kvg_protocol_access *protocol_access(kvg_session *session)
{
    return &kvg_session_users(session)->protocols[session->model - session->engine->models];
}

bool kvg_session_is_open_access(kvg_session *session)
{
    return session->origin == KVG_ORIGIN_LOOPBACK && !protocol_access(session)->has_account;
}

bool kvg_session_admits_anonymous(kvg_session *session)
{
    return kvg_session_is_open_access(session) || protocol_access(session)->anonymous_has_grants;
}

static bool is_unrestricted_anonymous(kvg_session *session)
{
    return kvg_bytes_equal(kvg_session_user(session), KVG_ANONYMOUS) &&
           kvg_session_is_open_access(session) && !protocol_access(session)->anonymous_has_grants;
}

static bool counts_for(const kvg_held_grant *held, kvg_bytes name)
{
    const size_t size = held->protocol.size;
    return size == 0 || (name.size > size && name.data[size] == '/' &&
                         kvg_bytes_start_with(name, held->protocol));
}

/* Whether the pattern matches the name, or that of a collection which it is a part of. */
static bool pattern_grants(const kvg_session *session, kvg_bytes pattern, kvg_bytes name)
{
    if (kvg_pattern_matches(pattern, name))
        return true;
    const kvg_model *model = session->model == NULL ? NULL : session->model->model;
    if (model == NULL || !model->names_nest || !kvg_model_owns(model, name))
        return false;
    for (size_t size = strlen(model->name) + 1; size < name.size; size++) {
        if (name.data[size] == '/' && kvg_pattern_matches(pattern, kvg_bytes_of(name.data, size)))
            return true;
    }
    return false;
}

/* On a shared collection, the grants that a protocol has saved go by its own `facet` of it. */
static uint32_t granted_on(kvg_session *session, const kvg_collection_info *whole,
                           const kvg_facet *facet)
{
    kvg_session_users(session);
    uint32_t rights = 0;
    for (size_t i = 0; session->account != NULL && i < session->account->grant_count; i++) {
        const kvg_held_grant *held = &session->account->grants[i];
        const kvg_grant *grant = &held->grant;
        const kvg_collection_info *info =
            facet != NULL && held->protocol.size > 0 ? &facet->info : whole;
        if (counts_for(held, info->name) &&
            (grant->collection_id != 0 ? grant->collection_id == info->id
                                       : pattern_grants(session, grant->pattern, info->name)))
            rights |= grant->rights;
    }
    return rights;
}

/* For the admin listener, it is as open as the most open of the protocols that see it. */
static bool is_open_to(kvg_session *session, const kvg_shared_schema *shared)
{
    const kvg_engine *engine = session->engine;
    bool is_open = false;
    for (size_t i = 0; i < engine->options.model_count; i++) {
        const kvg_protocol_access *access = &kvg_session_users(session)->protocols[i];
        is_open |= kvg_facet_of(shared, engine->models[i].model) != NULL &&
                   (!session->sees_facets || session->model == &engine->models[i]) &&
                   !access->has_account && !access->anonymous_has_grants;
    }
    return is_open;
}

static uint32_t rights_on(kvg_session *session, const kvg_collection_info *info)
{
    const kvg_shared_schema *shared = info->schema != NULL && info->schema->has_facets
                                          ? (const kvg_shared_schema *)info->schema
                                          : NULL;
    if (is_unrestricted_anonymous(session))
        return (shared != NULL ? is_open_to(session, shared)
                               : kvg_model_owns(session->model->model, info->name))
                   ? KVG_LEVEL_ADMIN
                   : 0;
    return granted_on(session, info,
                      shared != NULL ? kvg_facet_of(shared, session->model->model) : NULL);
}

uint32_t kvg_session_rights(kvg_session *session, kvg_bytes name)
{
    if (is_trusted(session))
        return KVG_LEVEL_ADMIN;
    const kvg_layout *layout = kvg_catalog_look_up(session->engine, name);
    if (layout == NULL)
        kvg_facet_find(session, name, 0, &layout);
    return rights_on(session,
                     layout != NULL ? &layout->info : &(kvg_collection_info){.name = name});
}

uint32_t kvg_session_rights_everywhere(kvg_session *session)
{
    if (is_trusted(session) || is_unrestricted_anonymous(session))
        return KVG_LEVEL_ADMIN;
    const kvg_bytes prefix = kvg_text(session->model->prefix);
    kvg_session_users(session);
    uint32_t rights = 0;
    for (size_t i = 0; session->account != NULL && i < session->account->grant_count; i++) {
        const kvg_held_grant *held = &session->account->grants[i];
        if (held->grant.collection_id == 0 && counts_for(held, prefix) &&
            kvg_pattern_covers(held->grant.pattern, prefix))
            rights |= held->grant.rights;
    }
    return rights;
}

static bool deny(const kvg_session *session, kvg_bytes name, uint32_t lacking, kvg_error *err)
{
    static const char *const VERBS[] = {"read", "write", "execute", "administer", "define"};
    return kvg_fail(err, KVG_DENIED, "the user '%.*s' may not %s %.*s",
                    KVG_PRINT(kvg_session_user(session)),
                    VERBS[__builtin_ctz(lacking) % KVG_COUNT(VERBS)], KVG_PRINT(name));
}

bool kvg_session_require(kvg_session *session, kvg_bytes name, uint32_t rights, kvg_error *err)
{
    const uint32_t lacking = rights & ~kvg_session_rights(session, name);
    return lacking == 0 ? kvg_catalog_confirm(session, name, err)
                        : deny(session, name, lacking, err);
}

bool kvg_session_authorize(kvg_session *session, const kvg_layout *layout, uint32_t rights,
                           kvg_error *err)
{
    if (is_trusted(session))
        return true;
    kvg_session_users(session);
    /* The version tells a layout from an earlier one at the same address. */
    if (layout->version != session->judged_version || layout != session->judged_layout) {
        session->judged_rights = rights_on(session, &layout->info);
        session->judged_layout = layout;
        session->judged_version = layout->version;
    }
    const uint32_t lacking = rights & ~session->judged_rights;
    return lacking == 0 || deny(session, layout->info.name, lacking, err);
}

uint32_t kvg_session_operator_rights(kvg_session *session)
{
    const kvg_protocol_access *access = &kvg_session_users(session)->admin_listener;
    return session->origin == KVG_ORIGIN_LOOPBACK && !access->has_account &&
                   !access->anonymous_has_grants
               ? KVG_LEVEL_ADMIN
               : granted_on(session,
                            &(kvg_collection_info){.name = KVG_LITERAL(KVG_ADMIN_RESOURCE)}, NULL);
}

void kvg_session_turn_to(kvg_session *session, kvg_bytes name)
{
    kvg_engine *engine = session->engine;
    for (size_t i = 0; i < engine->options.model_count; i++) {
        if (kvg_model_owns(engine->models[i].model, name))
            session->model = &engine->models[i];
    }
    session->judged_layout = NULL;
}
