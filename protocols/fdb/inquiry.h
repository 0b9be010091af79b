/* inquiry.h: the requests that ask about a database rather than read it: CONFLICTS and STATUS. */
#pragma once

#include "protocols/fdb/peer.h"

/* The peer's session has been entered. Parks. */
void kvg_fdb_inquiry_serve(const kvg_fdb_peer *peer, uint32_t id, const kvg_fdb_request *request,
                           kvg_arena *arena);
