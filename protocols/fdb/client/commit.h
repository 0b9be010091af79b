/* commit.h: committing, and the futures that follow a commit. */
#pragma once

#include "protocols/fdb/client/transaction.h"

/* Goes on with a commit that waits for reads, if there is one and none are left. */
void kvg_fdb_commit_proceed(FDBTransaction *tr);
