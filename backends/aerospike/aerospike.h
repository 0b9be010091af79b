/* aerospike.h: a real Aerospike cluster, as an upstream. */
#pragma once

#include "gateway/ir/store.h"

extern const kvg_store_type kvg_aerospike_store_type;
