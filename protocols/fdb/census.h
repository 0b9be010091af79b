/* census.h: a database's subspaces: those that exist, and those that the routes name. A subspace
 * that exists keeps its keys whatever the routes come to say, so no edit of them hides any. */
#pragma once

#include "protocols/fdb/keymap.h"
#include "protocols/fdb/move.h"

typedef struct {
    /* The database's own collection, and then the subspaces, each before those inside it. */
    kvg_fdb_subspace *items;
    size_t count;
} kvg_fdb_census;

/* Fails if a store that may have one of them cannot be asked. *out lives in the agent's arena. */
bool kvg_fdb_census_take(kvg_fdb_agent *agent, kvg_bytes database, kvg_fdb_census *out,
                         kvg_error *err);

/* The subspace that is taking its keys from its parent, or else the next that has to be created
 * for that, or NULL. One moves at a time, so that its parent stays the same. */
kvg_fdb_subspace *kvg_fdb_census_unsettled(const kvg_fdb_census *census);

/* One for each of the census's items, and then those of the shared collections. */
bool kvg_fdb_census_holdings(kvg_fdb_agent *agent, const kvg_fdb_census *census,
                             kvg_fdb_holding **out, size_t *count, kvg_error *err);
