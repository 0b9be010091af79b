#include "gateway/migration/release.h"

#include "gateway/engine/remote.h"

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
