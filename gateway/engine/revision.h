/* revision.h: what users call a route's `history`. (history.h is the undo that snapshots use.)
 *
 * A *revision* is one change to one record: who made it and when, and the record as it was before.
 * The commit that makes the change also adds the revision to the collection's *companion*,
 * `system/history/NAME`, which lives, moves and is copied wherever NAME is. So a version's value is
 * in the revision that replaced it, or else in the record itself: none is stored twice, and one
 * stays for a whole retention after it was replaced, however old it was by then.
 *
 * Reading takes the right to read the collection, and reverting the right to write it. Every call
 * is for a session that has entered and has no transaction open, and may park. */
#pragma once

#include "gateway/base/json.h"
#include "gateway/engine/catalog.h"

enum { KVG_MAX_CREATOR_BYTES = 255, KVG_MAX_COMMENT_BYTES = 4096 };

/* Whose changes are meant: those that have this creator, or were made through this account. */
typedef struct {
    kvg_bytes name;
    bool is_account;
} kvg_writer;

/* What a client says about its write. */
typedef struct kvg_attribution {
    kvg_bytes creator; /* On whose behalf. Empty for the account's own. */
    kvg_bytes comment;
    bool is_upkeep; /* It is the gateway's own work, which no reversal of the user may undo. */
    /* The engine's own: the write undoes that writer's changes within these versions. */
    kvg_writer undone;
    uint64_t undone_from, undone_to;
} kvg_attribution;

/* Holds for the session's writes until it is called with NULL. `attribution` is borrowed. */
void kvg_session_attribute(kvg_session *session, const kvg_attribution *attribution);

typedef enum { KVG_REVISION_PUT, KVG_REVISION_DELETE, KVG_REVISION_EXPIRY } kvg_revision_kind;

typedef struct {
    kvg_bytes key;
    uint64_t version, time_us;
    kvg_revision_kind kind;
    kvg_bytes account;  /* Empty for the gateway itself. */
    kvg_attribution by; /* Its creator is the account, if the write named none. */
    kvg_record before;  /* Version 0 if there was none. It may have expired. */
} kvg_revision;

/* Whether the collection's writes get revisions now. */
bool kvg_revisions_are_kept(const kvg_collection *collection);

/* ---- One record's versions ---- */

typedef struct {
    /* Without `is_attributed` it has only the key, the version, and that version as its time: the
     * write came before history was kept, or its retention has passed. */
    kvg_revision revision;
    bool is_attributed;
    /* Version 0 for a deletion, and for a value that was replaced while no history was kept. */
    kvg_record record;
} kvg_version;

typedef struct {
    kvg_version *items; /* Newest first. */
    size_t count;
    bool more;
} kvg_versions;

/* At most `limit` of those that are earlier than `below`, or with 0 the latest. Fewer if they are
 * large. */
bool kvg_versions_list(kvg_session *session, kvg_collection *collection, kvg_bytes key,
                       uint64_t below, size_t limit, kvg_arena *arena, kvg_versions *out,
                       kvg_error *err);
/* Fails with KVG_ABSENT unless it is a deletion, or its value is known. */
bool kvg_version_find(kvg_session *session, kvg_collection *collection, kvg_bytes key,
                      uint64_t version, kvg_arena *arena, kvg_version *out, kvg_error *err);
/* What a get would have found at that time. Fails with KVG_ABSENT if nothing, or it is not known.
 */
bool kvg_version_at(kvg_session *session, kvg_collection *collection, kvg_bytes key,
                    uint64_t time_us, kvg_arena *arena, kvg_version *out, kvg_error *err);

/* ---- A collection's revisions ---- */

typedef struct {
    kvg_writer writer;           /* An empty name is anyone. */
    uint64_t since_us, until_us; /* Both count. */
    bool newest_first;
    size_t limit;
    kvg_bytes after; /* Empty, or the `next` of the page before. */
} kvg_revision_search;

typedef struct {
    kvg_revision *items;
    size_t count;
    kvg_bytes next; /* Empty at the end. */
} kvg_revisions;

bool kvg_revisions_search(kvg_session *session, kvg_collection *collection,
                          const kvg_revision_search *search, kvg_arena *arena, kvg_revisions *out,
                          kvg_error *err);

/* Erases, for good, the revisions up to that time, of one record or with NULL of all. Takes
 * KVG_RIGHT_DEFINE. */
bool kvg_revisions_erase(kvg_session *session, kvg_collection *collection, const kvg_bytes *key,
                         uint64_t until_us, uint64_t *erased, kvg_error *err);

/* ---- Reverting. Each is a new write, with the session's attribution. ---- */

/* Gives the record the value of that version, or deletes it if that is what the version did. The
 * result is as for an EDIT. */
bool kvg_revert_record(kvg_session *session, kvg_collection *collection, const kvg_version *wanted,
                       kvg_guard guard, kvg_arena *arena, kvg_result *out, kvg_error *err);

typedef enum {
    KVG_REVERT_RESTORED, /* It is as it was before the writer came. */
    KVG_REVERT_DELETED,  /* The writer made it. */
    KVG_REVERT_MERGED,   /* The writer's changes are out, and later ones by others are in. */
    KVG_REVERT_LEFT,     /* Others have written over the writer's changes, or built on them. */
    KVG_REVERT_FAILED,
    KVG_REVERT_OUTCOMES
} kvg_revert_outcome;
extern const char *const KVG_REVERT_OUTCOME_NAMES[KVG_REVERT_OUTCOMES];

typedef struct {
    kvg_bytes key;
    kvg_revert_outcome outcome;
    uint64_t changes;        /* The writer's, that had yet to be undone. */
    kvg_bytes value;         /* One that it has had, to show its key by. */
    const kvg_error *reason; /* If it failed. */
} kvg_reverted;

typedef struct kvg_reversal kvg_reversal;
struct kvg_reversal {
    kvg_writer writer;
    uint64_t since_us, until_us;
    bool dry_run;
    /* Told of each record, which lasts until it returns. Does not park. */
    void (*report)(kvg_reversal *self, const kvg_reverted *record);
    uint64_t totals[KVG_REVERT_OUTCOMES]; /* Added to. */
};

/* For one that a client has asked for. It is a dry run unless `dry_run`, which may be NULL, is
 * false, and its time ends now at the latest, so that it never meets its own writes. Fails with
 * KVG_INVALID if it lacks a writer, or its `since_us` is UINT64_MAX. */
bool kvg_reversal_check(kvg_reversal *reversal, const json_t *dry_run, uint64_t now_us,
                        kvg_error *err);
/* An object with a count for each outcome. */
json_t *kvg_reversal_totals(const kvg_reversal *reversal);

/* Undoes what the writer did in that time, a record at a time. What an earlier reversal has undone
 * is passed over, so one that was cut short can be run again. */
bool kvg_revert_writer(kvg_session *session, kvg_collection *collection, kvg_reversal *reversal,
                       kvg_error *err);
