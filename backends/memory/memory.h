/* memory.h: the `memory` store: records in RAM, kept safe by the journal and snapshots. */
#pragma once

#include "gateway/ir/store.h"

extern const kvg_store_type kvg_memory_store_type;
