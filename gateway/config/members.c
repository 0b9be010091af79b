/* members.c: gives each ring members of its own.
 *
 * A store under `stores` names a server. A ring keeps its records there under its own name, so that
 * the ring that data is being migrated to can share servers with the one that it is leaving. To the
 * rest of kvgate, the member `a` of the ring `big` is a store `big/a`, which no other uses. */
#include "gateway/config/reader_internal.h"

typedef struct {
    kvg_config *config;
    const kvg_plan *written; /* As the file has it. */
    kvg_planned_store *stores;
    size_t count;
} expansion;

static bool add_store(expansion *self, kvg_planned_store store, kvg_error *err)
{
    self->stores =
        kvg_arena_extend(&self->config->arena, self->stores, self->count, sizeof store, err);
    if (self->stores != NULL)
        self->stores[self->count++] = store;
    return self->stores != NULL;
}

static bool add_members(expansion *self, const kvg_planned_store *whole, const char *ring,
                        size_t depth, kvg_error *err);

static bool add_member(expansion *self, const kvg_planned_store *whole, const char *ring,
                       const char **name, size_t depth, kvg_error *err)
{
    kvg_arena *arena = &self->config->arena;
    const kvg_planned_store *model = kvg_plan_find_store(self->written, *name);
    if (model == NULL)
        return kvg_setting_fail(whole->written, err,
                                "%s is made of '%.200s', and there is no such store", whole->name,
                                *name);
    if (kvg_planned_traits(model)->has_own_members || depth > self->written->store_count)
        return kvg_setting_fail(whole->written, err, "%s cannot be part of the ring %s", *name,
                                ring);
    kvg_planned_store member = *model;
    kvg_error cause;
    if ((*name = member.name = kvg_arena_printf(arena, err, "%s/%s", ring, *name)) == NULL ||
        !member.type->configure(member.written, arena, &member.settings, err))
        return false;
    if (kvg_plan_find_store(self->written, member.name) != NULL)
        return kvg_setting_fail(whole->written, err, "the name '%s' is taken by a member of %s",
                                member.name, ring);
    if (member.type->set_apart != NULL &&
        !member.type->set_apart((void *)member.settings, ring, &cause))
        return kvg_setting_fail(whole->written, err, "%s", cause.message);
    return add_store(self, member, err) && add_members(self, &member, ring, depth + 1, err);
}

static bool add_members(expansion *self, const kvg_planned_store *whole, const char *ring,
                        size_t depth, kvg_error *err)
{
    const kvg_store_traits *traits = kvg_planned_traits(whole);
    for (size_t i = 0; i < traits->member_count; i++) {
        if (!add_member(self, whole, ring, (const char **)&traits->members[i], depth, err))
            return false;
    }
    return true;
}

static bool names(const kvg_setting *setting, const char *name)
{
    return setting != NULL && setting->kind == KVG_SETTING_SCALAR &&
           strcmp(setting->text, name) == 0;
}

static bool is_routed_to(const kvg_setting *routes, const char *name)
{
    for (size_t i = 0; routes != NULL && routes->kind == KVG_SETTING_LIST && i < routes->count;
         i++) {
        if (names(kvg_setting_find(&routes->items[i], "store"), name) ||
            names(kvg_setting_find(kvg_setting_find(&routes->items[i], "migrate"), "to"), name))
            return true;
    }
    return false;
}

/* One that only rings name is no store in itself. */
static bool stands_alone(const expansion *self, const kvg_setting *routes,
                         const kvg_planned_store *store)
{
    bool is_copied = false;
    for (size_t i = 0; i < self->count; i++)
        is_copied |= self->stores[i].written == store->written;
    if (!is_copied || is_routed_to(routes, store->name))
        return true;
    const kvg_planned_store *whole = kvg_plan_find_whole(self->written, store);
    return whole != NULL && stands_alone(self, routes, whole);
}

bool kvg_config_set_members_apart(kvg_config *config, const kvg_setting *routes, kvg_error *err)
{
    const kvg_plan written = config->plan;
    expansion members = {config, .written = &written}, all = members;
    for (const kvg_planned_store *at = written.stores; at < written.stores + written.store_count;
         at++) {
        if (kvg_planned_traits(at)->has_own_members && !add_members(&members, at, at->name, 0, err))
            return false;
    }
    for (const kvg_planned_store *at = written.stores; at < written.stores + written.store_count;
         at++) {
        if (stands_alone(&members, routes, at) && !add_store(&all, *at, err))
            return false;
    }
    for (size_t i = 0; i < members.count; i++) {
        if (!add_store(&all, members.stores[i], err))
            return false;
    }
    config->plan.stores = all.stores;
    config->plan.store_count = all.count;
    return true;
}
