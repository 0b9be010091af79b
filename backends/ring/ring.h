/* ring.h: the store type `ring`, which spreads every table over other remote stores by consistent
 * hashing, and may read from their replicas. */
#pragma once

#include "gateway/ir/store.h"

extern const kvg_store_type kvg_ring_store_type;
