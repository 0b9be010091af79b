/* registry.h: the one list of protocols and of store types. */
#pragma once

#include "gateway/config/config.h"
#include "gateway/ir/lens.h"

extern const kvg_registry kvg_app_registry;
/* How each protocol's records are shown. It ends with NULL. */
extern const kvg_lens *const kvg_app_lenses[];
