/* registry.h: the one list of protocols and of store types. */
#pragma once

#include "gateway/config/config.h"

extern const kvg_registry kvg_app_registry;
