#include "gateway/engine/history.h"

#include <inttypes.h>
#include <stdlib.h>

#include "gateway/engine/facet.h"

enum { STATES_A_TRIM = 512, UNDO_FREED_AT_ONCE_BYTES = 256 * 1024 };

typedef struct kvg_discarded_undo {
    kvg_layer layer;
    struct kvg_discarded_undo *next;
} discarded_undo;

void kvg_snapshot_take(kvg_engine *engine, kvg_snapshot_pin *pin)
{
    kvg_snapshot_drop(engine, pin);
    pin->version = engine->last_version;
    TAILQ_INSERT_TAIL(&engine->snapshots, pin, link);
}

void kvg_snapshot_drop(kvg_engine *engine, kvg_snapshot_pin *pin)
{
    if (pin->version != 0)
        TAILQ_REMOVE(&engine->snapshots, pin, link);
    pin->version = 0;
}

static uint64_t window_us(const kvg_collection *collection)
{
    const kvg_model_state *state = kvg_layout_window_model(collection->layout);
    return state == NULL ? 0 : state->undo_window_us;
}

void kvg_engine_set_undo_window(kvg_engine *engine, const kvg_model *model, uint64_t length_us)
{
    _Static_assert(KVG_LONGEST_UNDO_WINDOW_US / KVG_TICK_US < KVG_REMEMBERED_TICKS, "too long");
    pthread_mutex_lock(&engine->commit_lock);
    for (size_t i = 0; i < engine->options.model_count; i++) {
        if (engine->models[i].model == model)
            engine->models[i].undo_window_us = length_us;
    }
    pthread_mutex_unlock(&engine->commit_lock);
}

/* The last version that is older than the window. Ticks are never early, so neither is this. */
static uint64_t window_start(const kvg_engine *engine, uint64_t length_us)
{
    const uint64_t back = KVG_MIN(length_us / KVG_TICK_US + 1, (uint64_t)KVG_REMEMBERED_TICKS);
    return engine->ticks < back
               ? engine->first_version
               : engine->version_at_tick[(engine->ticks - back) % KVG_REMEMBERED_TICKS];
}

static void begin_keeping(kvg_engine *engine, kvg_activity *activity, uint64_t since)
{
    activity->undo_since = since;
    activity->keeps_undo = true;
    LIST_INSERT_HEAD(&engine->keeping_undo, activity, undo_link);
}

bool kvg_history_open(kvg_engine *engine, kvg_collection *collection, kvg_error *err)
{
    if (collection->dropped)
        return kvg_fail_redefined(collection->layout, err);
    kvg_activity *activity = kvg_activity_of(collection, err);
    if (activity == NULL)
        return false;
    if (!activity->keeps_undo)
        begin_keeping(engine, activity, kvg_layout_changed_at(collection->layout));
    activity->snapshots++;
    return true;
}

void kvg_history_close(kvg_engine *engine, kvg_collection *collection)
{
    kvg_activity *activity = collection->activity;
    if (--activity->snapshots == 0 && window_us(collection) == 0)
        kvg_history_reset(engine, activity, engine->last_version, true);
}

bool kvg_history_start_window(kvg_engine *engine, const kvg_layout *layout, kvg_error *err)
{
    const kvg_model_state *windowed = kvg_layout_window_model(layout);
    if (windowed == NULL || windowed->model->undo_window_us == 0)
        return true;
    kvg_activity *activity = kvg_activity_of(layout->info.collection, err);
    if (activity == NULL || activity->keeps_undo)
        return activity != NULL;
    /* Before it was created it was empty, unless one of the same name was dropped. */
    const uint64_t start = window_start(engine, windowed->undo_window_us);
    const uint64_t removed_at = layout->model->removed_at;
    begin_keeping(engine, activity, KVG_MAX(start, removed_at));
    return true;
}

static size_t range_bytes(const kvg_range *range)
{
    return sizeof(kvg_written_range) + range->begin.size + range->end.size;
}

/* Frees the oldest thing, if it is from commit `version` or before. */
static bool forget_one(kvg_engine *engine, kvg_activity *activity, uint64_t version)
{
    const kvg_state *state = TAILQ_FIRST(&activity->undo.states);
    kvg_written_range *range = TAILQ_FIRST(&activity->written_ranges);
    uint64_t forgotten;
    // NOLINTNEXTLINE(clang-analyzer-unix.Malloc): it does not see TAILQ_REMOVE change the head.
    if (range != NULL && range->version <= version && (!state || range->version <= state->stamp)) {
        forgotten = range->version;
        engine->undo_bytes -= range_bytes(&range->range);
        TAILQ_REMOVE(&activity->written_ranges, range, link);
        free(range);
    } else if (state != NULL && state->stamp <= version) {
        engine->undo_bytes -= activity->undo.bytes;
        forgotten = kvg_layer_pop_oldest(&activity->undo);
        engine->undo_bytes += activity->undo.bytes;
    } else {
        return false;
    }
    if (forgotten > activity->undo_since)
        activity->undo_since = forgotten;
    return true;
}

void kvg_history_reset(kvg_engine *engine, kvg_activity *activity, uint64_t version, bool ending)
{
    if (activity == NULL || !activity->keeps_undo)
        return;
    discarded_undo *discarded =
        activity->undo.bytes > UNDO_FREED_AT_ONCE_BYTES ? malloc(sizeof *discarded) : NULL;
    if (discarded != NULL) {
        engine->undo_bytes -= activity->undo.bytes;
        kvg_layer_move(&activity->undo, &discarded->layer);
        discarded->next = engine->discarded_undo;
        engine->discarded_undo = discarded;
    }
    while (forget_one(engine, activity, version))
        continue;
    activity->undo_since = version;
    if (ending) {
        activity->keeps_undo = false;
        LIST_REMOVE(activity, undo_link);
    }
}

static void keep_within_budget(kvg_engine *engine, kvg_activity *growing)
{
    if (engine->undo_bytes <= engine->max_undo_bytes)
        return;
    kvg_activity *largest = growing;
    for (kvg_activity *at = LIST_FIRST(&engine->keeping_undo); at; at = LIST_NEXT(at, undo_link))
        largest = at->undo.bytes > largest->undo.bytes ? at : largest;
    while (engine->undo_bytes > engine->max_undo_bytes &&
           (forget_one(engine, largest, UINT64_MAX) || forget_one(engine, growing, UINT64_MAX)))
        continue;
}

void kvg_history_note(kvg_engine *engine, kvg_activity *activity, const kvg_term *term,
                      kvg_bytes key, uint64_t version, const kvg_record *replaced, bool silent)
{
    if (activity->undo_since >= version)
        return;
    engine->undo_bytes -= activity->undo.bytes;
    kvg_state *state = kvg_layer_push(&activity->undo, term, key, version, replaced);
    engine->undo_bytes += activity->undo.bytes;
    if (state == NULL) {
        kvg_history_reset(engine, activity, version, false);
        return;
    }
    state->silent = silent;
    keep_within_budget(engine, activity);
}

void kvg_history_note_range(kvg_engine *engine, kvg_activity *activity, const kvg_range *range,
                            uint64_t version)
{
    kvg_written_range *noted = malloc(range_bytes(range));
    if (noted == NULL) {
        kvg_history_reset(engine, activity, version, false);
        return;
    }
    *noted = (kvg_written_range){.version = version, .range = *range};
    noted->range.begin.data = (const uint8_t *)(noted + 1);
    uint8_t *end = kvg_bytes_copy(noted + 1, range->begin);
    noted->range.end.data = end;
    kvg_bytes_copy(end, range->end);
    TAILQ_INSERT_TAIL(&activity->written_ranges, noted, link);
    engine->undo_bytes += range_bytes(range);
    keep_within_budget(engine, activity);
}

bool kvg_history_reaches(const kvg_layout *layout, uint64_t version, kvg_error *err)
{
    const kvg_activity *activity = layout->info.collection->activity;
    const uint64_t since = activity != NULL && activity->keeps_undo ? activity->undo_since
                                                                    : kvg_layout_changed_at(layout);
    return version >= since ||
           kvg_fail(err, KVG_TOO_OLD, "%.*s can no longer be read as of version %" PRIu64,
                    KVG_PRINT(layout->info.name), version);
}

bool kvg_history_changed(const kvg_activity *activity, uint32_t index, const kvg_range *range,
                         uint64_t version, bool declared, kvg_arena *arena, bool *out,
                         kvg_error *err)
{
    *out = false;
    const kvg_state *newest = TAILQ_LAST(&activity->undo.states, kvg_states);
    if (newest == NULL || newest->stamp <= version)
        return true;
    kvg_tree_walk walk;
    if (!kvg_layer_walk(&activity->undo, index, range, false, arena, &walk, err))
        return false;
    for (const kvg_spot *spot; !*out && (spot = kvg_layer_step(&walk)) != NULL;) {
        for (const kvg_state *at = spot->newest; !*out && at && at->stamp > version; at = at->older)
            *out = !declared || !at->silent;
    }
    return true;
}

static int range_against_span(const void *wanted, const void *span)
{
    const kvg_range *range = wanted, *other = &((const kvg_span *)span)->range;
    return !kvg_range_ends_after(range, other->begin) ? -1
                                                      : !kvg_range_ends_after(other, range->begin);
}

bool kvg_history_conflicts(const kvg_span *spans, size_t count, uint64_t version, kvg_arena *arena,
                           bool *out, kvg_error *err)
{
    const kvg_activity *activity = spans[0].collection->activity;
    *out = false;
    if (activity == NULL)
        return true;
    for (const kvg_written_range *at = TAILQ_LAST(&activity->written_ranges, kvg_written_ranges);
         !*out && at != NULL && at->version > version;
         at = TAILQ_PREV(at, kvg_written_ranges, link))
        *out = bsearch(&at->range, spans, count, sizeof *spans, range_against_span) != NULL;
    for (size_t i = 0; !*out && i < count; i++) {
        if (!kvg_history_changed(activity, KVG_PRIMARY_INDEX, &spans[i].range, version, true, arena,
                                 out, err))
            return false;
    }
    return true;
}

bool kvg_history_trim(kvg_engine *engine)
{
    const kvg_snapshot_pin *oldest = TAILQ_FIRST(&engine->snapshots);
    size_t left = STATES_A_TRIM;
    for (kvg_activity *at = LIST_FIRST(&engine->keeping_undo); at; at = LIST_NEXT(at, undo_link)) {
        const uint64_t length_us = window_us(at->collection);
        uint64_t unwanted = length_us == 0 ? engine->last_version : window_start(engine, length_us);
        if (at->snapshots > 0 && oldest != NULL)
            unwanted = KVG_MIN(unwanted, oldest->version);
        if (unwanted > at->undo_since)
            at->undo_since = unwanted;
        while (left > 0 && forget_one(engine, at, unwanted))
            left--;
    }
    return left == 0;
}

void kvg_history_free_discarded(kvg_engine *engine)
{
    pthread_mutex_lock(&engine->commit_lock);
    discarded_undo *next = engine->discarded_undo;
    engine->discarded_undo = NULL;
    pthread_mutex_unlock(&engine->commit_lock);
    while (next != NULL) {
        discarded_undo *discarded = next;
        next = discarded->next;
        kvg_layer_pop_since(&discarded->layer, 0);
        free(discarded);
    }
}
