/* move.h: handing a new subspace the keys that its parent collection already has.
 *
 * The parent keeps a marker, above every key that a client can name, whose value is the frontier.
 * Below it the subspace has its keys, and from it on the parent still does. With no marker, a
 * subspace that exists has them all.
 *
 *   write the marker -> create the subspace -> step -> step -> ... the last deletes the marker
 *   step: put a page in the subspace, and sync; in one commit, clear it from the parent and move
 *         the frontier
 *
 * So the two need not be in stores that commit together, and a crash or a full store leaves every
 * key where the marker says. What a step that was cut short has left beyond the frontier is never
 * read, and the next step clears it.
 *
 * The caller keeps the database's clients out, and lets them in only once kvg_fdb_move_sync has
 * followed these calls, whether they failed or not. */
#pragma once

#include "gateway/engine/catalog.h"

/* A trusted session that has entered, with its hold. */
typedef struct {
    kvg_session *session;
    kvg_hold hold;
    kvg_arena arena;
} kvg_fdb_agent;

typedef struct {
    kvg_bytes name;
    kvg_range range;
    kvg_collection *collection; /* NULL if it does not exist. */
    kvg_collection *parent;     /* The nearest around it that exists, or NULL. */
    kvg_bytes frontier;         /* range.end, once it has all its keys. */
} kvg_fdb_subspace;

static inline bool kvg_fdb_is_moving(const kvg_fdb_subspace *subspace)
{
    return !kvg_bytes_equal(subspace->frontier, subspace->range.end);
}

bool kvg_fdb_has_keys(kvg_fdb_agent *agent, kvg_collection *collection, kvg_range range, bool *out,
                      kvg_error *err);

/* These three are for a subspace that has a parent, and set its frontier. */
bool kvg_fdb_move_find(kvg_fdb_agent *agent, kvg_fdb_subspace *subspace, kvg_error *err);
/* Creates its collection. */
bool kvg_fdb_move_begin(kvg_fdb_agent *agent, kvg_fdb_subspace *subspace, kvg_error *err);
bool kvg_fdb_move_step(kvg_fdb_agent *agent, kvg_fdb_subspace *subspace, kvg_error *err);

/* Takes over any keys that the parent has below the frontier, which `kvgate load` may have put
 * there. As loaded records do, they replace the subspace's own. It leaves nothing to sync. */
bool kvg_fdb_move_strays(kvg_fdb_agent *agent, const kvg_fdb_subspace *subspace, kvg_error *err);

/* Parks until every commit so far is on the disk, whatever its store's durability. */
bool kvg_fdb_move_sync(kvg_fdb_agent *agent, kvg_error *err);
