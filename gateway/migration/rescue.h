/* rescue.h: the ways out of a migration that has lost its gateway or a store.
 *
 * Both block. `engine` is not configured. With `dry_run` they only look. */
#pragma once

#include "gateway/engine/engine.h"

/* Lets this gateway into a remote store that a migration keeps it out of. Fails with KVG_ABSENT if
 * none does. */
bool kvg_migration_release(kvg_engine *engine, const kvg_plan *plan, const char *store_name,
                           bool dry_run, kvg_error *err);

/* Ends the migrations that cannot go on without the store, as kvg_migration_abandon does. Fails
 * with KVG_ABSENT if there is none. Only closing the engine may follow. */
bool kvg_migration_give_up(kvg_engine *engine, const char *store_name, bool dry_run,
                           void (*report)(kvg_bytes name), kvg_error *err);
