#include "gateway/migration/rescue.h"

#include "gateway/engine/remote.h"
#include "gateway/engine/twin.h"

typedef struct {
    kvg_engine *engine;
    const kvg_plan *plan;
    const kvg_planned_store *store;
    bool dry_run;
} releasing;

static bool release(void *context, kvg_store *store, kvg_arena *arena, kvg_error *err)
{
    const releasing *self = context;
    return kvg_remote_release(self->engine, store, self->dry_run, arena, err);
}

static bool open_and_release(kvg_engine *engine, void *argument, kvg_arena *arena, kvg_error *err)
{
    releasing *self = argument;
    return kvg_store_try(engine, self->plan, self->store, release, self, arena, err);
}

bool kvg_migration_release(kvg_engine *engine, const kvg_plan *plan, const char *store_name,
                           bool dry_run, kvg_error *err)
{
    const kvg_planned_store *store = kvg_plan_find_store(plan, store_name);
    if (store == NULL || !kvg_planned_is_remote(store) || kvg_plan_find_whole(plan, store) != NULL)
        return kvg_fail(err, KVG_INVALID, "'%.200s' is not a remote store that routes can name",
                        store_name);
    return kvg_engine_run_job(engine, open_and_release, &(releasing){engine, plan, store, dry_run},
                              err);
}

typedef struct {
    const char *store_name;
    bool dry_run;
    void (*report)(kvg_bytes name);
} abandoning;

static bool abandon(kvg_engine *engine, void *argument, kvg_arena *arena, kvg_error *err)
{
    const abandoning *self = argument;
    bool found = false;
    for (const kvg_migration *at = engine->migrations; at != NULL; at = at->next) {
        const kvg_known_store *needed =
            kvg_migration_is_live(at) ? kvg_migration_leader(at) : kvg_migration_follower(at);
        if (at->is_over || strcmp(needed->identity.name, self->store_name) != 0)
            continue;
        found = true;
        if (!kvg_migration_abandon(engine, at, self->dry_run, self->report, arena, err))
            return false;
    }
    return found || kvg_fail(err, KVG_ABSENT,
                             "no migration depends on '%.200s'. To do without the side that only "
                             "follows, remove `migrate`, or after the switch go on to `done`",
                             self->store_name);
}

bool kvg_migration_give_up(kvg_engine *engine, const char *store_name, bool dry_run,
                           void (*report)(kvg_bytes name), kvg_error *err)
{
    return kvg_engine_run_job(engine, abandon, &(abandoning){store_name, dry_run, report}, err);
}
