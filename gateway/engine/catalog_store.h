/* catalog_store.h: the catalog as records, in table 0 of the home store. Numbers in keys are as in
 * ir/key.h, and values are MessagePack arrays.
 *
 *   "c" id      [name, number, definition, store number, table id, untidy]
 *   "i"         [the last collection or table id]
 *   "k"         [leased version, time floor]
 *   "m" model   [catalog version]
 *   "s" number  [name, type, uuid]
 *   "u" name    see users.c */
#pragma once

#include "gateway/engine/engine_internal.h"

enum {
    KVG_CATALOG_COLLECTION = 'c',
    KVG_CATALOG_LAST_ID = 'i',
    KVG_CATALOG_CLOCK = 'k',
    KVG_CATALOG_MODEL = 'm',
    KVG_CATALOG_STORE = 's',
    KVG_CATALOG_USER = 'u',
};

/* Writes that become one commit. Zeroed but for the arena, it is empty. */
typedef struct {
    kvg_arena *arena;
    kvg_write writes[3];
    size_t count;
    bool failed; /* Memory ran out. */
} kvg_catalog_batch;

/* With `value` NULL, the record is deleted. */
void kvg_batch_add(kvg_catalog_batch *batch, uint8_t kind, kvg_bytes name, const kvg_buffer *value);
/* The collection as the layout has it, or with `dropped`, its end. */
void kvg_batch_add_layout(kvg_catalog_batch *batch, const kvg_layout *layout, bool dropped);
void kvg_batch_add_number(kvg_catalog_batch *batch, uint8_t kind, kvg_bytes name, uint64_t number);
void kvg_batch_add_store(kvg_catalog_batch *batch, const kvg_known_store *known);

/* These two are made under the commit lock. */
bool kvg_batch_commit(kvg_engine *engine, kvg_catalog_batch *batch, uint64_t *version,
                      kvg_error *err);
bool kvg_catalog_save_clock(kvg_engine *engine, uint64_t version, uint64_t leased_version,
                            uint64_t time_floor_us, kvg_error *err);

/* Visits the records of one kind, in order. `name` is the key after its first byte. Both it and the
 * record last until the call returns. */
typedef bool kvg_catalog_visitor(void *context, kvg_bytes name, const kvg_record *record,
                                 kvg_error *err);
bool kvg_catalog_visit(kvg_engine *engine, uint8_t kind, kvg_catalog_visitor *visit, void *context,
                       kvg_error *err);
bool kvg_fail_catalog(const char *what, kvg_error *err);

/* Loads the clocks, the stores and the collections, which have no tables yet. */
bool kvg_catalog_load(kvg_engine *engine, kvg_error *err);

/* ---- catalog.c. All under the catalog mutex. ---- */

/* Makes a collection that `like` describes findable, as it was stored. */
bool kvg_catalog_adopt(kvg_engine *engine, const kvg_definition *definition, const kvg_layout *like,
                       kvg_error *err);

/* Steps through the collections in the order of their names. Start with a zeroed cursor. */
kvg_layout *kvg_catalog_next(kvg_engine *engine, kvg_tree_cursor *cursor);

bool kvg_compile(const kvg_model_state *model, kvg_bytes definition, kvg_compiled **out,
                 kvg_error *err);
void kvg_compiled_release(kvg_compiled *compiled); /* Accepts NULL. */

/* Commits a copy of `wanted` as its collection's layout, named `name`. */
bool kvg_catalog_replace(kvg_session *session, const kvg_layout *wanted, kvg_bytes name,
                         kvg_arena *arena, kvg_error *err);
/* Commits the collection's end. */
bool kvg_catalog_remove(kvg_session *session, kvg_collection *collection, kvg_arena *arena,
                        kvg_error *err);
/* Fails unless the session has the right, and the collection has not been dropped. */
bool kvg_catalog_may_change(kvg_session *session, const kvg_collection *collection, uint32_t right,
                            kvg_error *err);
/* Fails unless the collection may be called `name`. */
bool kvg_catalog_check_rename(kvg_session *session, const kvg_layout *layout, kvg_bytes name,
                              kvg_error *err);

bool kvg_catalog_init(kvg_engine *engine, kvg_error *err);
void kvg_catalog_free(kvg_engine *engine);
