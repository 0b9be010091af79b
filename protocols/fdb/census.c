#include "protocols/fdb/census.h"

#include <stdlib.h>

#include "gateway/engine/survey.h"
#include "protocols/fdb/model/mutation.h"
#include "protocols/fdb/model/subspace.h"

static bool add(kvg_fdb_agent *agent, kvg_fdb_census *census, kvg_bytes name, kvg_error *err)
{
    for (size_t i = 0; i < census->count; i++)
        if (kvg_bytes_equal(census->items[i].name, name))
            return true;
    const kvg_collection_info *info = kvg_catalog_find(agent->session, name);
    kvg_fdb_subspace item = {
        name, {.end = KVG_FDB_SPECIAL_KEYS}, .collection = info == NULL ? NULL : info->collection};
    if ((census->count > 0 && !kvg_fdb_subspace_range(name, &agent->arena, &item.range, err)) ||
        (census->items = kvg_arena_extend(&agent->arena, census->items, census->count, sizeof item,
                                          err)) == NULL)
        return false;
    item.frontier = item.range.end;
    census->items[census->count++] = item;
    return true;
}

static bool add_existing(kvg_fdb_agent *agent, kvg_fdb_census *census, kvg_bytes database,
                         kvg_error *err)
{
    const char *prefix = kvg_arena_printf(&agent->arena, err, "%.*s/", KVG_PRINT(database));
    const kvg_collection_info **found;
    size_t count;
    bool ok = prefix != NULL &&
              kvg_catalog_list(agent->session, kvg_text(prefix), (kvg_bytes){0}, SIZE_MAX,
                               &agent->arena, &found, &count, err) &&
              kvg_catalog_check_served(agent->session, kvg_text(prefix), err);
    for (size_t i = 0; ok && i < count; i++)
        ok = add(agent, census, found[i]->name, err);
    return ok;
}

static bool add_routed(kvg_fdb_agent *agent, kvg_fdb_census *census, kvg_bytes database,
                       kvg_error *err)
{
    kvg_survey survey;
    if (!kvg_survey_take(agent->session, &agent->arena, &survey, err))
        return false;
    for (const kvg_route *at = survey.routes; at < survey.routes + survey.route_count; at++) {
        const kvg_bytes pattern = kvg_text(at->match);
        if (!kvg_bytes_start_with(pattern, KVG_FDB_NAME_PREFIX))
            continue;
        const kvg_bytes path = kvg_bytes_after(pattern, kvg_fdb_database_name(pattern).size);
        const char *name =
            kvg_arena_printf(&agent->arena, err, "%.*s%.*s", KVG_PRINT(database), KVG_PRINT(path));
        if (name == NULL ||
            (kvg_route_find(survey.routes, survey.route_count, kvg_text(name)) == at &&
             !add(agent, census, kvg_text(name), err)))
            return false;
    }
    return true;
}

static int by_beginning(const void *a, const void *b)
{
    return kvg_bytes_compare(((const kvg_fdb_subspace *)a)->range.begin,
                             ((const kvg_fdb_subspace *)b)->range.begin);
}

bool kvg_fdb_census_take(kvg_fdb_agent *agent, kvg_bytes database, kvg_fdb_census *out,
                         kvg_error *err)
{
    *out = (kvg_fdb_census){0};
    if (!add(agent, out, database, err) || !add_existing(agent, out, database, err) ||
        !add_routed(agent, out, database, err))
        return false;
    qsort(out->items, out->count, sizeof *out->items, by_beginning);
    for (kvg_fdb_subspace *item = out->items; item < out->items + out->count; item++) {
        for (const kvg_fdb_subspace *outer = out->items; outer < item; outer++)
            if (outer->collection != NULL && kvg_range_contains(&outer->range, item->range.begin))
                item->parent = outer->collection;
        if (item->collection == NULL ? !kvg_catalog_confirm(agent->session, item->name, err)
                                     : item->parent != NULL && !kvg_fdb_move_find(agent, item, err))
            return false;
    }
    return true;
}

kvg_fdb_subspace *kvg_fdb_census_unsettled(const kvg_fdb_census *census)
{
    kvg_fdb_subspace *next = NULL;
    for (kvg_fdb_subspace *item = census->items; item < census->items + census->count; item++) {
        if (kvg_fdb_is_moving(item))
            return item;
        if (next == NULL && item->collection == NULL && item->parent != NULL)
            next = item;
    }
    return next;
}

kvg_fdb_holding *kvg_fdb_census_holdings(const kvg_fdb_census *census, kvg_arena *arena,
                                         kvg_error *err)
{
    kvg_fdb_holding *holdings = KVG_NEW(arena, kvg_fdb_holding, census->count, err);
    for (size_t i = 0; holdings != NULL && i < census->count; i++) {
        const kvg_fdb_subspace *item = &census->items[i];
        /* With no parent no key can be in its way, so its first write may create it. */
        const bool has_keys = item->collection != NULL || item->parent == NULL;
        holdings[i] = (kvg_fdb_holding){
            item->name,
            {.begin = item->range.begin, .end = has_keys ? item->frontier : item->range.begin},
            item->collection != NULL};
    }
    return holdings;
}
