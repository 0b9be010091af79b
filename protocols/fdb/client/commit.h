/* commit.h: committing, and the futures that follow a commit. */
#pragma once

#include "protocols/fdb/client/transaction.h"

/* If no reads are left, goes on with what waits for them, the commit last. */
void kvg_fdb_commit_proceed(FDBTransaction *tr);
