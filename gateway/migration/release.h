/* release.h: lets other gateways into a remote store that a lost gateway was migrating. */
#pragma once

#include "gateway/engine/engine.h"

/* Blocks. `engine` is not configured. Fails with KVG_ABSENT if no other gateway's migration has the
 * store. With `dry_run` it only looks. */
bool kvg_migration_release(kvg_engine *engine, const kvg_plan *plan, const char *store_name,
                           bool dry_run, kvg_error *err);
