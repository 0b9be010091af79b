/* twin.h: what the engine keeps for a migration. gateway/migration does the work.
 *
 * Each collection of a migrating route has a *twin*: a table in the other store. The side that
 * answers *leads*, and the other *follows*.
 *
 *            copying, verified                    switched
 *   layout --> source     (leads)      swap      layout --> target   (leads)
 *   twin   --> target     (follows)  <------>    twin   --> source   (follows)
 *
 * 1. Clients touch only the side that leads. A commit notes its keys once the store has answered,
 *    and so waits for nothing else.
 * 2. One fiber writes to the twins, and it writes what it has just read from the side that leads.
 * 3. A swap is one commit to our own catalog, made while writers are paused and every twin is
 *    equal to its collection. Undo, locks and watches belong to the collection, and go on.
 * 4. A remote store lists a twin like any collection. Meanwhile its head names this gateway as its
 *    migrator, which keeps every other out, and our mirror passes over the twins.
 *
 * The records, in our own catalog:
 *
 *   "g"                  [the gateway's id, as migrator; how many swaps it has made]
 *   "M" id               [match, source's number, target's number, phase, detached, is over]
 *   "p" id               its progress; see migration/drive.h
 *   "t" id collection    [store's number, 1 if that is remote, table id, stage, the layout that the
 *                         stage is true of, by version; 0 for this record's own]
 *   "r" store table      [collection id, 1 if remote]: what a finished migration has left behind */
#pragma once

#include "gateway/engine/catalog_store.h"

typedef enum { KVG_TWIN_UNCOPIED, KVG_TWIN_COPIED, KVG_TWIN_VERIFIED, KVG_TWIN_STAGES } kvg_stage;

typedef struct kvg_proof kvg_proof;
typedef TAILQ_HEAD(kvg_twin_queue, kvg_twin) kvg_twin_queue;

/* It stays allocated until the engine closes. Its first group of members changes under both the
 * catalog mutex and the commit lock. */
struct kvg_migration {
    uint64_t id;
    const char *match;
    kvg_known_store *source, *target;
    _Atomic kvg_phase phase;
    atomic_bool detached;      /* No route stands for it any more: what is left is to clean up. */
    atomic_bool is_over;       /* It has no twin left, and no store names it. */
    _Atomic uint64_t saved_at; /* The commit that last changed those three. */
    kvg_tree twins;            /* By collection id. */
    uint64_t enrolled_for;     /* The generation of the routes by which none is missing, or 0. */
    kvg_migration *_Atomic next;

    size_t changes_running; /* To the catalog, under its mutex. */

    /* Under the commit lock. */
    kvg_buffer written;       /* Of kvg_written_key, each followed by its key. */
    size_t written_count;     /* Samples aside. */
    bool lost_track;          /* A key did not fit there. */
    kvg_twin_queue to_review; /* Those whose collections are new, changed or gone. */
    atomic_bool paused;
    kvg_lock_queue paused_writers;

    atomic_bool has_claimed_target; /* It was found to have no other data for the route. */
    atomic_bool wants_sample;       /* Of the next get. */
    kvg_proof *proof;               /* NULL unless its source is an upstream (desk.h). */
    kvg_migration *next_made;
};

struct kvg_twin {
    kvg_migration *migration;
    kvg_collection *_Atomic collection; /* NULL once it is dropped, or the migration has ended. */
    TAILQ_ENTRY(kvg_twin) review_link;  /* This and the next are under the commit lock. */
    bool awaits_review;
    atomic_bool is_spoilt; /* Any of its records may differ, so the review has it copied again. */

    /* The migration's fiber changes these, under the catalog mutex. */
    kvg_known_store *store;
    uint64_t table_id; /* 0 until it has a table, and a record. */
    bool is_remote;    /* Known even while the store is not open. */
    kvg_stage stage;
    uint64_t layout_version;
    /* A remote store has listed this version of the layout, as of this reading of its catalog. */
    uint64_t listed_version;
    uint32_t listed_in_reading;

    /* That fiber's own. */
    kvg_table *table;

    kvg_table_size size; /* Of the collection, when it was last measured. */
    kvg_twin_queue *queue;
    TAILQ_ENTRY(kvg_twin) queue_link;

    kvg_keyed key;
    uint8_t collection_id[sizeof(uint64_t)];
};

typedef struct {
    kvg_twin *twin;
    uint32_t key_size;
    bool was_read; /* A sample, and not a write. */
} kvg_written_key;

static inline bool kvg_migration_is_live(const kvg_migration *migration)
{
    return !migration->detached && migration->phase != KVG_PHASE_DONE;
}

static inline kvg_known_store *kvg_migration_leader(const kvg_migration *migration)
{
    return migration->phase >= KVG_PHASE_SWITCHED ? migration->target : migration->source;
}

static inline kvg_known_store *kvg_migration_follower(const kvg_migration *migration)
{
    return migration->phase >= KVG_PHASE_SWITCHED ? migration->source : migration->target;
}

/* Where its collections are. Those of an upstream are a copy, in the target all along. */
static inline kvg_known_store *kvg_migration_home(const kvg_migration *migration)
{
    return migration->proof != NULL ? migration->target : kvg_migration_leader(migration);
}

/* Whether a route with the migration's match stands for it, given what the route's `store` and `to`
 * name. A route without `migrate` stands for a rollback. Once it is done, naming the target and
 * removing `migrate` may be two edits. */
static inline bool kvg_migration_answers_to(const kvg_migration *migration, bool from_source,
                                            bool from_target, bool to_target)
{
    const kvg_phase phase = migration->phase;
    return !migration->detached &&
           (phase == KVG_PHASE_DONE ? to_target && (from_source || from_target)
                                    : from_source && (to_target || phase == KVG_PHASE_SWITCHED));
}

static inline uint64_t kvg_twin_collection_id(const kvg_twin *twin)
{
    return kvg_load_be64(twin->collection_id);
}

/* Steps through a migration's twins, under the catalog mutex or the commit lock. */
static inline kvg_twin *kvg_twin_next(kvg_tree_cursor *cursor)
{
    kvg_keyed *key = kvg_tree_next(cursor);
    return key == NULL ? NULL : KVG_CONTAINER(key, kvg_twin, key);
}

/* ---- twin.c ---- */

/* The migration that the route stands for, or NULL. Accepts NULL. */
kvg_migration *kvg_migration_of_route(const kvg_engine *engine, const kvg_routing *routing,
                                      const kvg_route *route);
/* The live one that a collection of this name is, or would be, part of; or NULL. */
kvg_migration *kvg_migration_of_name(const kvg_engine *engine, kvg_bytes name);
/* Whether a migration needs other gateways kept out of the store. Takes the commit lock. */
bool kvg_store_is_migrating(kvg_engine *engine, const kvg_known_store *store);
bool kvg_routing_lists(const kvg_routing *routing, const kvg_known_store *store);
/* Whether the gateway has business there: whether `routing` has the store, other than as a source
 * that has been left behind, or a migration has yet to clean it up. */
bool kvg_store_is_in_use(const kvg_engine *engine, const kvg_routing *routing,
                         const kvg_known_store *store);

/* Under the catalog mutex or the commit lock. */
kvg_tree_cursor kvg_twins_from(const kvg_migration *migration, uint64_t collection_id);
kvg_twin *kvg_twin_find(const kvg_engine *engine, const kvg_known_store *store,
                        uint64_t collection_id);

/* Under both. */
kvg_migration *kvg_migration_add(kvg_engine *engine, const kvg_migration *like, kvg_bytes match,
                                 kvg_error *err);
void kvg_migration_remove(kvg_engine *engine, kvg_migration *migration); /* With its twins. */
kvg_twin *kvg_twin_add(kvg_migration *migration, uint64_t collection_id, kvg_collection *collection,
                       kvg_error *err);
void kvg_twin_remove(kvg_engine *engine, kvg_twin *twin);
/* Gives the collection a twin, without a table yet, if its route's migration would move it. If that
 * fails, the migration's `enrolled_for` becomes 0. */
void kvg_twin_enrol(kvg_engine *engine, const kvg_layout *layout);

/* Under the commit lock. The first three accept NULL. */
void kvg_twin_spoil(kvg_twin *twin);
void kvg_twin_ask_for_review(kvg_twin *twin);
void kvg_twin_release_collection(kvg_twin *twin);
void kvg_twin_note_write(kvg_twin *twin, kvg_bytes key);

/* For a get that has found the migration's `wants_sample` set. */
void kvg_twin_note_read(kvg_engine *engine, kvg_collection *collection, kvg_bytes key);

/* Parks while the migration has paused its writers. Accepts NULL. */
bool kvg_migration_await(kvg_session *session, kvg_migration *migration, kvg_error *err);
void kvg_migration_resume(kvg_engine *engine, kvg_migration *migration);

/* Commits records to twins' tables in `store`, with the headers that they have. */
bool kvg_twin_commit(kvg_session *session, kvg_known_store *store, const kvg_write *writes,
                     size_t count, kvg_arena *arena, kvg_error *err);

void kvg_migrations_free(kvg_engine *engine);

/* ---- twin_store.c ---- */

/* Takes the migrations that the catalog has for those in memory, whose fibers must not be running.
 * Under the catalog mutex, once the collections are loaded. */
bool kvg_migrations_load(kvg_engine *engine, kvg_error *err);

void kvg_batch_add_migration(kvg_catalog_batch *batch, const kvg_migration *migration,
                             kvg_phase phase, bool detached, bool is_over);
void kvg_batch_add_migrator(kvg_catalog_batch *batch, uint64_t id, uint64_t swaps);
/* The record of `like`, which may be a changed copy of a twin; or with `removed`, its end. */
void kvg_batch_add_twin(kvg_catalog_batch *batch, const kvg_twin *like, bool removed);

typedef struct {
    uint64_t store_number, table_id, collection_id;
    bool is_remote;
} kvg_left_table;

void kvg_batch_add_left_table(kvg_catalog_batch *batch, kvg_left_table table, bool removed);
/* Appends a kvg_left_table for each. */
bool kvg_left_tables_list(kvg_engine *engine, kvg_buffer *out, kvg_error *err);
/* Appends the ids, as uint64_t, of the local tables that are twins or were left behind. */
bool kvg_migrations_list_tables(kvg_engine *engine, kvg_buffer *out, kvg_error *err);

/* ---- twin_swap.c ---- */

/* Makes the follower lead, and the phase `switched` or, going back, `verified`. Under the catalog
 * mutex, while writers are paused and every twin is equal to its collection. Does not park. */
bool kvg_migration_swap(kvg_session *session, kvg_migration *migration, kvg_arena *arena,
                        kvg_error *err);
/* For an engine that is not configured, and is closed next. Ends the migration. If it is live, its
 * follower becomes the home of its collections, whatever it lacks, and those that it has only in
 * part or not at all are named to `report`. */
bool kvg_migration_abandon(kvg_engine *engine, const kvg_migration *migration, bool dry_run,
                           void (*report)(kvg_bytes name), kvg_arena *arena, kvg_error *err);
/* kvg_layout_check_fits, for each collection and the follower. Under the catalog mutex. */
bool kvg_migration_check_fits(const kvg_migration *migration, kvg_error *err);
/* Fails with KVG_UNSUPPORTED if a store with these KVG_CAN_* bits cannot serve the collection. */
bool kvg_layout_check_fits(const kvg_layout *layout, const char *store_name, uint32_t abilities,
                           bool shared, kvg_error *err);

/* ---- twin_judge.c. Under the catalog mutex. ---- */

/* Fails with KVG_INVALID, and what to write, if the plan cannot follow on from the migrations. */
bool kvg_plan_judge_migrations(kvg_engine *engine, const kvg_plan *plan, kvg_error *err);
/* Whether it is the copy of a collection of that upstream, in a migration's target. */
bool kvg_layout_is_copy(const kvg_engine *engine, const kvg_layout *layout,
                        const kvg_planned_store *upstream);
/* The migration that the plan's route would stand for, or NULL. Accepts NULL. */
kvg_migration *kvg_migration_of_planned_route(const kvg_engine *engine, const kvg_plan *plan,
                                              const kvg_route *route);
