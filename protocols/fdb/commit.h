/* commit.h: a transaction's mutations as the engine's COMMIT. */
#pragma once

#include "gateway/ir/op.h"

/* Checks the mutations, as the wire has them, and fills all of *out but its read version. That
 * borrows them, and lives in `arena`. What FoundationDB would refuse fails with KVG_PROTOCOL. */
bool kvg_fdb_commit_build(kvg_bytes mutations, kvg_collection *collection, kvg_arena *arena,
                          kvg_commit_request *out, kvg_error *err);
