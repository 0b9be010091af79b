/* tarantool.h: a real Tarantool server, or the master of a replica set, as an upstream store. */
#pragma once

#include "gateway/ir/store.h"

extern const kvg_store_type kvg_tarantool_store_type;
