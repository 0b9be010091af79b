/* subspace.h: the names of a database's collections, and the keys that each stands for.
 *
 *   fdb/DESCRIPTION            every key that no subspace has
 *   fdb/DESCRIPTION/a/7/b'x'   the tuples that start ("a", 7, b"x"), less those of a longer name
 *
 * No two names have the same keys, and two ranges are either apart or one inside the other. */
#pragma once

#include "gateway/base/arena.h"
#include "gateway/ir/record.h"

#define KVG_FDB_NAME_PREFIX KVG_LITERAL("fdb/")

/* Of a name or a pattern that starts with that prefix: what precedes its second slash. */
kvg_bytes kvg_fdb_database_name(kvg_bytes name);

/* The keys of the subspace with this name. *out lives in `arena`. */
bool kvg_fdb_subspace_range(kvg_bytes name, kvg_arena *arena, kvg_range *out, kvg_error *err);

/* For kvg_model.check_route. */
bool kvg_fdb_check_route(kvg_bytes pattern, kvg_error *err);
