/* drive.h: the state of the fiber that runs one migration. engine/twin.h has the design.
 *
 * The fiber takes short steps, and each does a little of everything that is due:
 *
 *   review.c   gives new collections their twins' tables, and removes those of dropped ones
 *   follow.c   carries over the keys that clients have written, and checks sampled reads
 *   pass.c     goes through a page of a twin: to copy it, to verify it, or to recheck it
 *   phase.c    moves to the next phase, or back
 *
 * Written keys are noted only in memory. So after a start, a store's absence or more writes than
 * memory may hold, the twins are *rechecked*: versions are compared, and what differs is carried
 * over. Versions are never reused, so that is exact, and no client's write pays for a second log.
 *
 * The record of its progress is [mismatches, the pass's collection id, stage, layout version,
 * records and bytes so far, next key]. Once it is done, the last numbers are its totals, with the
 * count of collections as the id. One from an upstream goes on with a kind and a text for each
 * blocker that stays, and ends with the keys that are in doubt, as one `bin`. */
#pragma once

#include "gateway/migration/pace.h"
#include "gateway/migration/transfer.h"
#include "gateway/migration/upstream/departure.h"

/* The twin that is being brought to its next stage, and how far that has come. */
typedef struct {
    kvg_twin *twin; /* NULL if there is none. */
    kvg_buffer from;
    kvg_table_size done;
} kvg_pass;

typedef struct kvg_drive {
    kvg_engine *engine;
    kvg_migration *migration;
    kvg_session session;
    kvg_hold hold;    /* Of its changes to the catalog. A step begins when they are durable. */
    kvg_migrate wish; /* What the routes said when the step began. */
    bool worked;      /* The step found something to do. */

    uint64_t attachments[2];   /* Of the source and the target, when they were last looked at. */
    uint64_t users_generation; /* That the follower has. */

    /* The twins that have been reviewed, and their collections' sizes, by stage. */
    kvg_twin_queue queues[KVG_TWIN_STAGES];
    kvg_table_size tally[KVG_TWIN_STAGES];
    uint64_t next_to_measure, measured_at_us;

    kvg_backlog backlog;
    kvg_buffer spare_log;
    kvg_twin *sampled_twin;
    kvg_buffer sampled_key;
    uint64_t sampled_at_us;

    kvg_pass pass;
    kvg_pace pace;
    struct {
        uint64_t due_since_us; /* 0 if it is not due. */
        uint64_t owed;         /* Writes that were known to be waiting when it began. */
        uint64_t collection_id;
        kvg_buffer from;
        bool prunes; /* First, to make room, it only deletes the keys that the lead lacks. */
        uint64_t pruned_at_us;
        bool is_new; /* It has to begin again. */
    } recheck;

    /* phase.c */
    kvg_timer pause_limit;
    uint64_t paused_at_us, next_swap_at_us, done_wanted_since_us;
    unsigned failed_swaps;
    uint64_t swaps;     /* The engine's, after the last that this made. */
    kvg_error obstacle; /* To the next swap. All else goes on meanwhile. */

    kvg_departure departure; /* Zeroed unless the source is an upstream. */

    /* For the status. */
    kvg_error trouble; /* Why the last step failed; KVG_OK if it did not. */
    uint64_t mismatches, sampled_reads, last_pause_us, final_collections;
    kvg_table_size moved; /* By passes, since the next. */
    uint64_t reckoned_at_us;
    double records_a_second, bytes_a_second;

    bool stopping, has_ended;
    struct kvg_drive *next;
} kvg_drive;

/* ---- drive.c ---- */

/* A fiber's body, for a zeroed drive that has its engine and migration. It runs until the migration
 * is over, `stopping` is set or the node becomes a replica. It then frees what the drive holds, and
 * sets `has_ended`. */
void kvg_drive_run(void *argument);

/* What the present routes ask of the migration. Under a session's pin. */
kvg_migrate kvg_migration_wish(const kvg_engine *engine, const kvg_migration *migration);
/* Whether the stores are as they were when they were last looked at, and in service. */
bool kvg_drive_is_attached(const kvg_drive *drive);
void kvg_drive_note_attachments(kvg_drive *drive);
/* Fails unless the store is in service, and its head has the claim that it should. */
bool kvg_drive_check_store(const kvg_drive *drive, const kvg_known_store *store, kvg_error *err);
bool kvg_drive_check_target_is_free(kvg_drive *drive, kvg_error *err);
/* One round of the work that makes the twins equal to their collections. */
bool kvg_drive_keep_in_step(kvg_drive *drive, kvg_arena *arena, kvg_error *err);
/* Whether every twin has reached `stage`, and lacks only what the backlog holds. */
bool kvg_drive_is_settled(kvg_drive *drive, kvg_stage stage);

/* ---- review.c ---- */

/* Gives a twin to each collection of the route that lacks one. */
void kvg_drive_enrol(kvg_drive *drive);
/* Reviews some of the twins that await it, and brings over saved users. */
bool kvg_drive_review(kvg_drive *drive, kvg_arena *arena, kvg_error *err);
/* Opens the tables that the twins have, and puts all up for review. */
bool kvg_drive_review_all(kvg_drive *drive, kvg_error *err);
/* Saves the twins as being at `stage`, and moves them to its queue. */
bool kvg_drive_restage(kvg_drive *drive, kvg_twin *const *twins, size_t count, kvg_stage stage,
                       kvg_arena *arena, kvg_error *err);
/* Gives the twin this size, in the queue of its stage. */
void kvg_drive_resize(kvg_drive *drive, kvg_twin *twin, kvg_table_size size);
/* Now and then, measures some collections again. It needs only the side that leads. */
bool kvg_drive_measure_next(kvg_drive *drive, kvg_error *err);

/* ---- follow.c ---- */

/* Moves the keys that commits have noted into the backlog. */
void kvg_drive_absorb(kvg_drive *drive);
bool kvg_drive_follow(kvg_drive *drive, kvg_arena *arena, kvg_error *err);
bool kvg_drive_check_sample(kvg_drive *drive, kvg_arena *arena, kvg_error *err);
/* Reads the parcels' records afresh, and gives them to the twins. *moved grows by their size. */
bool kvg_drive_carry(kvg_drive *drive, kvg_parcel *parcels, size_t count, kvg_table_size *moved,
                     kvg_arena *arena, kvg_error *err);
/* For keys on which the sides were just seen to differ: counts as mismatches those that no client's
 * write explains, repairs all, and checks the repairs. */
bool kvg_drive_examine(kvg_drive *drive, kvg_parcel *suspects, size_t count, kvg_arena *arena,
                       kvg_error *err);

/* ---- pass.c ---- */

/* Goes through a page, if one is due. While writers are paused, no pace holds it back. */
bool kvg_drive_pass(kvg_drive *drive, kvg_arena *arena, kvg_error *err);
void kvg_drive_start_recheck(kvg_drive *drive);
/* For a follower that is full, perhaps of records that have been deleted since. */
void kvg_drive_start_pruning(kvg_drive *drive);

/* ---- progress.c ---- */

bool kvg_progress_load(kvg_drive *drive, kvg_arena *arena, kvg_error *err);
/* Twice a second: works out the rate, and saves the progress if there has been any. */
bool kvg_progress_reckon(kvg_drive *drive, kvg_arena *arena, kvg_error *err);
bool kvg_progress_save(const kvg_drive *drive, kvg_arena *arena, kvg_error *err);
void kvg_batch_add_progress(kvg_catalog_batch *batch, const kvg_drive *drive);

/* ---- phase.c ---- */

/* The phase next to the present one, on the way to the one that the routes ask for. */
kvg_phase kvg_drive_next_phase(const kvg_drive *drive);
/* `in_order` is whether the step has gone well so far. If not, only the phases that need no
 * follower are within reach. */
bool kvg_drive_advance(kvg_drive *drive, bool in_order, kvg_arena *arena, kvg_error *err);
void kvg_migration_log_phase(const kvg_migration *migration);
/* Lets the writers go on, if they are paused. */
void kvg_drive_end_pause(kvg_drive *drive);
/* Saves the migration as given, under the catalog mutex. One that is no longer live lets go of its
 * collections. */
bool kvg_migration_save(kvg_session *session, kvg_migration *migration, kvg_phase phase,
                        bool detached, bool is_over, kvg_arena *arena, kvg_error *err);
