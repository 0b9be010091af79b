/* commit.h: a transaction's mutations as the engine's COMMIT. */
#pragma once

#include "protocols/fdb/scope.h"

/* Checks the request's mutations, and creates the collections that they name. *out borrows them,
 * and lives in the scope's arena. What FoundationDB would refuse fails with KVG_PROTOCOL. */
bool kvg_fdb_commit_build(kvg_fdb_scope *scope, const kvg_fdb_request *request,
                          kvg_commit_request *out, kvg_error *err);
