/* mirror.h: keeps the gateway's modules and indexes like an upstream's, and after the switch the
 * reverse.
 *
 * An index goes with its set. A module belongs to no set, so while only some sets are an upstream's
 * a client's change goes to both sides, and neither side removes what the other lacks. */
#pragma once

#include "protocols/aerospike/upstream/place.h"

/* What kvgate cannot take is passed over. With `blocks` that, and an index that is still being
 * built, is told to job->block. */
bool kvg_as_mirror_pull(kvg_as_service *service, kvg_upstream_job *job, bool blocks,
                        kvg_error *err);

/* What the upstream refuses is passed over, so that records go on flowing back. With `insists` that
 * fails, as does an index that it is still building. */
bool kvg_as_mirror_push(kvg_as_service *service, kvg_upstream_job *job, bool insists,
                        kvg_error *err);
