/* cache.h: the store type `cache`, which keeps in bounded memory what was last read from or written
 * to another remote store. It is exact only while all the writes to that store come through it. */
#pragma once

#include "gateway/ir/store.h"

extern const kvg_store_type kvg_cache_store_type;
