/* history.h: what recent commits replaced. It gives snapshots, and finds conflicts.
 *
 * A collection keeps undo while a snapshot of it is open, or always if its model has an undo
 * window. All collections together keep a bounded amount; past that the oldest goes, and the
 * snapshots that needed it fail with KVG_TOO_OLD. Calls are made under the commit lock. */
#pragma once

#include "gateway/engine/engine_internal.h"

/* Keeps undo from being trimmed past `version`. */
typedef struct kvg_snapshot_pin {
    uint64_t version; /* 0 while it is not pinned. */
    TAILQ_ENTRY(kvg_snapshot_pin) link;
} kvg_snapshot_pin;

/* Pins the present, or moves the pin there. */
void kvg_snapshot_take(kvg_engine *engine, kvg_snapshot_pin *pin);
void kvg_snapshot_drop(kvg_engine *engine, kvg_snapshot_pin *pin); /* Accepts one that is not. */

/* Keeps the collection's undo until the matching kvg_history_close. */
bool kvg_history_open(kvg_engine *engine, kvg_collection *collection, kvg_error *err);
void kvg_history_close(kvg_engine *engine, kvg_collection *collection);

/* For a collection that was just loaded or created: starts its model's undo window, if it has one.
 */
bool kvg_history_start_window(kvg_engine *engine, const kvg_layout *layout, kvg_error *err);

/* Forgets everything up to commit `version`. With `ending`, keeps no more either. */
void kvg_history_reset(kvg_engine *engine, kvg_activity *activity, uint64_t version, bool ending);

/* What commit `version` replaced at a position; see kvg_layer_push. These cannot fail: without
 * memory the history is reset instead. */
void kvg_history_note(kvg_engine *engine, kvg_activity *activity, const kvg_term *term,
                      kvg_bytes key, uint64_t version, const kvg_record *replaced, bool silent);
void kvg_history_note_range(kvg_engine *engine, kvg_activity *activity, const kvg_range *range,
                            uint64_t version);

/* Fails with KVG_TOO_OLD unless the collection can be seen as of `version`. Needs no lock, but
 * without it the answer can change. */
bool kvg_history_reaches(const kvg_layout *layout, uint64_t version, kvg_error *err);

/* Whether a commit after `version` changed a record in the range. With `declared`, a write that
 * makes nobody conflict does not count. */
bool kvg_history_changed(const kvg_activity *activity, uint32_t index, const kvg_range *range,
                         uint64_t version, bool declared, kvg_arena *arena, bool *out,
                         kvg_error *err);
/* Whether a commit after `version` counts as having written in one of the spans, which are of one
 * collection, in order, and apart. */
bool kvg_history_conflicts(const kvg_span *spans, size_t count, uint64_t version, kvg_arena *arena,
                           bool *out, kvg_error *err);

/* Once a tick. Frees some of what nobody can ask for, and returns whether there is more. */
bool kvg_history_trim(kvg_engine *engine);
/* Without the lock. Frees what a reset left because it would have taken long. */
void kvg_history_free_discarded(kvg_engine *engine);
