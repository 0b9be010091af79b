/* batch.h: the reads and commits of a pipeline, run together. */
#pragma once

#include "protocols/fdb/fence.h"
#include "protocols/fdb/peer.h"

/* Answers the VERSION, GET, RANGE and COMMIT requests at the start of `input`, up to a batch of
 * them, and returns the bytes that they took. The peer's session has been entered. A connection
 * that has been fenced off is closed instead. Parks. */
size_t kvg_fdb_batch_serve(const kvg_fdb_peer *peer, kvg_fdb_pass *pass, kvg_bytes input,
                           kvg_arena *arena);
