#include "gateway/migration/forecast.h"

#include <stdarg.h>
#include <stdio.h>

#include "gateway/base/json.h"
#include "gateway/engine/commit.h"
#include "gateway/engine/remote.h"
#include "gateway/engine/twin.h"
#include "gateway/ir/upstream.h"

enum {
    SAMPLED_COLLECTIONS = 200,
    SAMPLED_ROWS = 100,
    SAMPLED_BYTES = 1024 * 1024,
    MEASURES_AT_ONCE = 64,
    LARGEST = 10,
    MOST_OBSTACLES = 10,
};

typedef struct {
    kvg_bytes name;
    const kvg_layout *layout; /* This and the next are NULL for an upstream's. */
    kvg_table *table;
    kvg_table_size size;
} candidate;

typedef struct {
    kvg_review review; /* For an upstream. */
    kvg_engine *engine;
    const kvg_setting *file;
    const kvg_plan *plan;
    uint64_t sample_one_in;
    json_t *routes;

    /* Of the route in hand. */
    const kvg_route *route;
    candidate *candidates;
    size_t count;
    kvg_store *remote_source;
    kvg_table_size total, terms; /* Of the latter, `records` is how many. */
    uint64_t key_bytes;
    json_t *obstacles, *notes;
} forecast;

/* ---- What would move ---- */

static bool list_candidates(forecast *self, kvg_arena *arena, kvg_error *err)
{
    const kvg_plan *plan = self->plan;
    const bool is_target_local = !kvg_planned_is_remote(&plan->stores[self->route->migrate.to]);
    self->candidates = NULL;
    self->count = 0;
    kvg_tree_cursor cursor = {0};
    for (const kvg_layout *layout; (layout = kvg_catalog_next(self->engine, &cursor)) != NULL;) {
        const bool would_move =
            layout->home == &self->engine->home
                ? !is_target_local
                : kvg_store_is_planned_as(layout->home, &plan->stores[self->route->store]);
        if (!would_move ||
            kvg_route_governing(plan->routes, plan->route_count, layout->info.name) != self->route)
            continue;
        self->candidates =
            kvg_arena_extend(arena, self->candidates, self->count, sizeof(candidate), err);
        if (self->candidates == NULL)
            return false;
        self->candidates[self->count++] = (candidate){layout->info.name, .layout = layout};
    }
    return true;
}

static bool measure(void *context, size_t position, kvg_error *err)
{
    const forecast *self = context;
    candidate *it = &self->candidates[position];
    const kvg_layout *layout = it->layout;
    kvg_store *home = self->engine->options.home, *store = self->remote_source;
    const bool is_catalogs = layout->home == &self->engine->home;
    const uint64_t scale = is_catalogs || store != NULL ? 1 : self->sample_one_in;
    if (((is_catalogs || store == NULL) &&
         !home->calls->open_sibling(home, layout->home->identity.number, &store, err)) ||
        !store->calls->open_table(store, layout->table_id, &it->table, err) ||
        !store->calls->measure(it->table, &it->size, err))
        return false;
    it->size.records *= scale;
    it->size.bytes *= scale;
    return true;
}

static int by_falling_size(const void *a, const void *b)
{
    return kvg_by_uint64(&((const candidate *)b)->size.bytes, &((const candidate *)a)->size.bytes);
}

/* Takes a collection's first records for typical. */
static bool reckon_terms(forecast *self, const candidate *it, kvg_arena *arena, kvg_error *err)
{
    const kvg_page_request first = {KVG_PRIMARY_INDEX, KVG_WHOLE_RANGE, .with_values = true,
                                    .max_rows = SAMPLED_ROWS, .max_bytes = SAMPLED_BYTES};
    const kvg_arena_mark mark = kvg_arena_save(arena);
    kvg_page page;
    if (!it->table->store->calls->scan(it->table, &first, arena, &page, err))
        return false;
    uint64_t terms = 0, bytes = 0;
    for (const kvg_row *row = page.rows; row < page.rows + page.count; row++) {
        kvg_change change = {
            .layout = it->layout, .key = row->key, .kind = KVG_WRITE_PUT, .record = row->record};
        kvg_error expired_under_another_schema;
        kvg_change_index(&change, false, arena, &expired_under_another_schema);
        terms += change.terms.count;
        for (size_t i = 0; i < change.terms.count; i++)
            bytes += change.terms.items[i].bytes.size + row->key.size;
    }
    self->terms.records += terms * it->size.records / KVG_MAX(page.count, 1U);
    self->terms.bytes += bytes * it->size.records / KVG_MAX(page.count, 1U);
    for (const kvg_row *row = page.rows; row < page.rows + page.count; row++)
        self->key_bytes += row->key.size * it->size.records / page.count;
    kvg_arena_rewind(arena, mark);
    return true;
}

static bool survey(void *context, kvg_store *remote_source, kvg_arena *arena, kvg_error *err)
{
    forecast *self = context;
    self->remote_source = remote_source;
    if ((remote_source != NULL && !remote_source->calls->probe(remote_source, err)) ||
        !kvg_fiber_each(self->count, MEASURES_AT_ONCE, measure, self, err))
        return false;
    if (self->count > 0)
        qsort(self->candidates, self->count, sizeof(candidate), by_falling_size);
    for (size_t i = 0; i < self->count; i++) {
        self->total.records += self->candidates[i].size.records;
        self->total.bytes += self->candidates[i].size.bytes;
        if (i < SAMPLED_COLLECTIONS && !reckon_terms(self, &self->candidates[i], arena, err))
            return false;
    }
    return true;
}

/* ---- What an upstream has ---- */

static bool moves(const kvg_review *review, kvg_bytes name)
{
    const forecast *self = (const forecast *)review;
    return kvg_route_governing(self->plan->routes, self->plan->route_count, name) == self->route;
}

KVG_PRINTF(2) static void flag(kvg_review *review, const char *format, ...)
{
    char text[KVG_ERROR_MESSAGE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    kvg_json_append(&((forecast *)review)->notes, kvg_json_text(kvg_text(text)));
}

static bool survey_upstream(void *context, kvg_store *store, kvg_arena *arena, kvg_error *err)
{
    forecast *self = context;
    const char *protocol = kvg_planned_traits(&self->plan->stores[self->route->store])->upstream_of;
    self->review = (kvg_review){kvg_setting_find(self->file, protocol), moves, self->route->ttl_us,
                                self->route->evicts, .flag = flag};
    if (!store->calls->probe(store, err) ||
        !store->upstream->review(store, &self->review, arena, err))
        return false;
    kvg_census_entry *entries = self->review.entries;
    size_t count = self->review.entry_count;
    if ((store->upstream->census != NULL &&
         !store->upstream->census(store, arena, &entries, &count, err)) ||
        (self->candidates = KVG_NEW(arena, candidate, count, err)) == NULL)
        return false;
    self->count = 0;
    for (size_t i = 0; i < count; i++) {
        if (!moves(&self->review, entries[i].name))
            continue;
        self->candidates[self->count++] = (candidate){entries[i].name, .size = entries[i].size};
        self->total.records += entries[i].size.records;
        self->total.bytes += entries[i].size.bytes;
    }
    qsort(self->candidates, self->count, sizeof(candidate), by_falling_size);
    return true;
}

/* ---- What stands in the way ---- */

static void add_obstacle(forecast *self, const kvg_error *why)
{
    if (json_array_size(self->obstacles) < MOST_OBSTACLES)
        kvg_json_append(&self->obstacles, kvg_json_text(kvg_text(why->message)));
}

static bool probe(void *context, kvg_store *store, kvg_arena *arena, kvg_error *err)
{
    return store->calls->probe(store, err);
}

static void find_obstacles(forecast *self, const kvg_planned_store *target, kvg_arena *arena)
{
    kvg_error why;
    for (size_t i = 0; i < self->count; i++) {
        if (self->candidates[i].layout != NULL &&
            !kvg_layout_check_fits(self->candidates[i].layout, target->name,
                                   kvg_plan_abilities(self->plan, target),
                                   kvg_planned_traits(target)->shared, &why))
            add_obstacle(self, &why);
    }
    if (json_array_size(self->obstacles) == 0 &&
        !(kvg_plan_judge(self->engine, self->plan, arena, &why) &&
          (!kvg_planned_is_remote(target) ||
           kvg_store_try(self->engine, self->plan, target, probe, NULL, arena, &why)) &&
          kvg_plan_vet(self->engine, self->plan, arena, &why)))
        add_obstacle(self, &why);
}

static json_t *limits_of(const forecast *self, const kvg_planned_store *target, kvg_arena *arena)
{
    const uint32_t abilities = kvg_plan_abilities(self->plan, target);
    const char *description = NULL;
    target->type->describe(target->settings, arena, &description);
    const char *const phrases[] = {
        description,
        kvg_planned_traits(target)->shared || !(abilities & KVG_CAN_COMMIT_MANY)
            ? "it refuses transactions across records"
        : kvg_planned_is_remote(target) && self->plan->route_count > 1
            ? "it refuses transactions that also use another store"
            : NULL,
        abilities & KVG_CAN_UNIQUE ? NULL : "it refuses unique secondary indexes",
    };
    json_t *limits = json_array();
    for (size_t i = 0; i < KVG_COUNT(phrases); i++) {
        if (phrases[i] != NULL)
            kvg_json_append(&limits, kvg_json_text(kvg_text(phrases[i])));
    }
    return limits;
}

/* ---- What it needs ---- */

/* A store that is made of others costs what its first member does. */
static const kvg_store_costs *costs_of(const kvg_plan *plan, const kvg_planned_store *store)
{
    while (kvg_planned_traits(store)->member_count > 0)
        store = kvg_plan_find_store(plan, kvg_planned_traits(store)->members[0]);
    return &store->type->costs;
}

static uint64_t bytes_needed(const forecast *self, kvg_space_cost cost)
{
    const uint64_t key_bytes = KVG_MIN(self->key_bytes, self->total.bytes);
    return (self->total.records * cost.a_record + self->terms.records * cost.a_term +
            (key_bytes + self->terms.bytes) * cost.key_copies +
            (self->total.bytes - key_bytes) * cost.value_copies);
}

/* Copying and verifying each go through everything once. */
static double seconds_needed(const forecast *self)
{
    const kvg_migrate *wish = &self->route->migrate;
    const kvg_store_costs *from = costs_of(self->plan, &self->plan->stores[self->route->store]),
                          *to = costs_of(self->plan, &self->plan->stores[wish->to]);
    const double records = (double)self->total.records, bytes = (double)self->total.bytes;
    const double uncapped = records / KVG_MIN(from->records_a_second, to->records_a_second) +
                            bytes / KVG_MIN(from->bytes_a_second, to->bytes_a_second);
    const double capped =
        wish->rate == 0 ? 0 : (wish->rate_is_bytes ? bytes : records) / (double)wish->rate;
    return (wish->until == KVG_PHASE_COPYING ? 1 : 2) * KVG_MAX(uncapped, capped);
}

static json_t *largest(const forecast *self)
{
    json_t *list = json_array();
    for (size_t i = 0; i < KVG_MIN(self->count, (size_t)LARGEST); i++) {
        const candidate *it = &self->candidates[i];
        kvg_json_append(&list, json_pack("{so sI sI}", "name", kvg_json_text(it->name), "records",
                                         (json_int_t)it->size.records, "bytes",
                                         (json_int_t)it->size.bytes));
    }
    return list;
}

static bool forecast_route(forecast *self, kvg_arena *arena, kvg_error *err)
{
    const kvg_planned_store *source = &self->plan->stores[self->route->store],
                            *target = &self->plan->stores[self->route->migrate.to];
    self->total = self->terms = (kvg_table_size){0};
    self->key_bytes = 0;
    self->notes = json_array();
    const bool is_local = kvg_planned_traits(source)->abilities & KVG_CAN_COMMIT_INLINE;
    if (!list_candidates(self, arena, err) ||
        !(is_local ? survey(self, NULL, arena, err)
                   : kvg_store_try(self->engine, self->plan, source,
                                   kvg_planned_is_upstream(source) ? survey_upstream : survey, self,
                                   arena, err))) {
        json_decref(self->notes);
        return false;
    }
    self->obstacles = json_array();
    find_obstacles(self, target, arena);
    const kvg_store_costs *costs = costs_of(self->plan, target);
    // clang-format off
    kvg_json_append(&self->routes, json_pack("{so so so ss sI sI sI sb so sb sI sI sf so so so}",
        "match", kvg_json_text(kvg_text(self->route->match)),
        "from", kvg_json_text(kvg_text(source->name)),
        "to", kvg_json_text(kvg_text(target->name)),
        "until", KVG_PHASE_NAMES[self->route->migrate.until],
        "collections", (json_int_t)self->count,
        "records", (json_int_t)self->total.records,
        "bytes", (json_int_t)self->total.bytes,
        "sampled", is_local && self->sample_one_in > 1,
        "largest", largest(self),
        "target_is_local", !kvg_planned_is_remote(target),
        "ram_bytes", (json_int_t)bytes_needed(self, costs->ram),
        "disk_bytes", (json_int_t)bytes_needed(self, costs->disk),
        "seconds", seconds_needed(self),
        "target", limits_of(self, target, arena),
        "notes", self->notes,
        "obstacles", self->obstacles));
    // clang-format on
    return self->routes != NULL || kvg_fail_memory(err);
}

static bool forecast_routes(kvg_engine *engine, void *argument, kvg_arena *arena, kvg_error *err)
{
    forecast *self = argument;
    const kvg_plan *plan = self->plan;
    for (self->route = plan->routes; self->route < plan->routes + plan->route_count;
         self->route++) {
        if (self->route->migrate.wanted && !forecast_route(self, arena, err))
            return false;
    }
    return true;
}

bool kvg_migration_forecast(kvg_engine *engine, const kvg_config *config, uint64_t sample_one_in,
                            json_t **out, kvg_error *err)
{
    forecast self = {.engine = engine,
                     .file = config->written,
                     .plan = &config->plan,
                     .sample_one_in = sample_one_in,
                     .routes = json_array()};
    const bool ok = kvg_engine_run_job(engine, forecast_routes, &self, err);
    if (ok)
        *out = self.routes;
    else
        json_decref(self.routes);
    return ok;
}
