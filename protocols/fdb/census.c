#include "protocols/fdb/census.h"

#include <stdlib.h>

#include "gateway/base/log.h"
#include "gateway/engine/shared.h"
#include "gateway/engine/survey.h"
#include "protocols/fdb/model/facet.h"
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

/* A client may have written there while the collection was being made, and no key is hidden. */
static bool hold_shared(kvg_fdb_agent *agent, const kvg_fdb_census *census,
                        const kvg_collection_info *facet, kvg_fdb_holding *holdings, size_t *count,
                        kvg_error *err)
{
    kvg_fdb_holding holding = {.owner = kvg_catalog_shared_name(facet), .exists = true};
    if (!kvg_fdb_subspace_range(facet->name, &agent->arena, &holding.range, err))
        return false;
    for (const kvg_fdb_subspace *at = census->items; at < census->items + census->count; at++) {
        bool has_keys = false;
        if (at->collection != NULL &&
            !kvg_fdb_has_keys(agent, at->collection, holding.range, &has_keys, err))
            return false;
        if (has_keys) {
            kvg_log(KVG_LOG_WARNING,
                    "fdb: %.*s has keys in the subspace of %.*s, so that database does not share "
                    "it; clear them, and reload",
                    KVG_PRINT(at->name), KVG_PRINT(holding.owner));
            return true;
        }
    }
    holdings[(*count)++] = holding;
    return true;
}

bool kvg_fdb_census_holdings(kvg_fdb_agent *agent, const kvg_fdb_census *census,
                             kvg_fdb_holding **out, size_t *count, kvg_error *err)
{
    const kvg_collection_info **facets;
    size_t facet_count;
    if (!kvg_catalog_list_facets(agent->session, KVG_FDB_FACET_PREFIX, &agent->arena, &facets,
                                 &facet_count, err) ||
        (*out = KVG_NEW(&agent->arena, kvg_fdb_holding, census->count + facet_count, err)) == NULL)
        return false;
    for (*count = 0; *count < census->count; ++*count) {
        const kvg_fdb_subspace *item = &census->items[*count];
        /* With no parent no key can be in its way, so its first write may create it. */
        const bool has_keys = item->collection != NULL || item->parent == NULL;
        (*out)[*count] = (kvg_fdb_holding){
            item->name,
            {.begin = item->range.begin, .end = has_keys ? item->frontier : item->range.begin},
            item->collection != NULL};
    }
    for (size_t i = 0; i < facet_count; i++)
        if (!hold_shared(agent, census, facets[i], *out, count, err))
            return false;
    return true;
}
