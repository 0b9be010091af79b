/* model.h: what the engine needs to know about a protocol's data, and no more.
 *
 * A collection's definition is MessagePack that only its model reads. The catalog stores it, and
 * the model compiles it into a schema. Every call here is pure, and comes from any thread. */
#pragma once

#include "gateway/base/buffer.h"
#include "gateway/ir/record.h"

/* The first member of a model's compiled schema, which never changes once it is made. */
typedef struct {
    kvg_bytes definition;  /* Set by the engine, and as long-lived as the schema. */
    bool has_unique_terms; /* Set by `compile`, if `index` can give any. */
    bool has_facets;       /* It is a shared collection's. */
} kvg_schema;

typedef struct {
    kvg_arena *arena; /* Holds `items`, and is where a model builds their bytes. */
    kvg_term *items;
    size_t count;
} kvg_terms;

/* Borrows term.bytes. Repeats of a term count once. */
static inline bool kvg_terms_add(kvg_terms *terms, kvg_term term, kvg_error *err)
{
    kvg_term *items = kvg_arena_extend(terms->arena, terms->items, terms->count, sizeof term, err);
    if (items == NULL)
        return false;
    items[terms->count++] = term;
    terms->items = items;
    return true;
}

/* A value that a record had earlier, on its way to being written again. */
typedef struct {
    const kvg_schema *schema;
    kvg_bytes key;
    kvg_bytes current; /* Empty if there is no record now. */
    kvg_bytes creator, comment;
    uint64_t now_us;
    kvg_arena *arena;
    kvg_bytes value; /* For the model to replace; with nothing, to have the record deleted. */
} kvg_restoration;

enum { KVG_MAX_MODEL_NAME_BYTES = 32 };

typedef struct {
    /* Collections whose names start with this and a slash are the model's. */
    const char *name;

    /* Optional, with `release`. Not called for an empty definition, which has no schema (NULL).
     * The schema may point into `definition`. */
    bool (*compile)(kvg_bytes definition, kvg_schema **out, kvg_error *err);
    void (*release)(kvg_schema *schema);

    /* Optional. Checks a value that is about to be stored, and adds its secondary index terms. A
     * failure refuses the write, or the definition that is being built over stored records. */
    bool (*index)(const kvg_schema *schema, kvg_bytes key, kvg_bytes value, kvg_terms *terms,
                  kvg_error *err);

    /* How long every replaced record stays readable by version, for a protocol whose clients name
     * their snapshots. With 0, undo is kept only for transactions that are open. */
    uint64_t undo_window_us;

    /* MODEL/A/B is a part of MODEL/A, so a grant on the second covers the first. */
    bool names_nest;
    /* Optional. Fails with KVG_INVALID for a route's pattern that cannot mean what it seems to. */
    bool (*check_route)(kvg_bytes pattern, kvg_error *err);

    /* Its collections have a history, whether or not their route asks for one. */
    bool keeps_revisions;
    /* Optional. Whether the value only marks a deletion, which is then what a history shows. */
    bool (*is_tombstone)(kvg_bytes value, kvg_arena *arena);
    /* Optional, for a value that says when or by whom it was written. */
    bool (*restore)(kvg_restoration *restoration, kvg_error *err);
    /* Optional. Makes the change that led from `before` to `after` to another value, `onto`. *out
     * is in `arena`. */
    bool (*merge)(kvg_bytes before, kvg_bytes after, kvg_bytes onto, kvg_arena *arena,
                  kvg_bytes *out, kvg_error *err);

    /* Optional: how the protocol sees a shared collection (facet.h). */
    const struct kvg_facet_type *facet;
} kvg_model;

static inline bool kvg_model_owns(const kvg_model *model, kvg_bytes collection_name)
{
    const kvg_bytes own = kvg_text(model->name);
    return collection_name.size > own.size && collection_name.data[own.size] == '/' &&
           kvg_bytes_start_with(collection_name, own);
}
