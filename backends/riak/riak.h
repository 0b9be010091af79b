/* riak.h: the upstream store `riak`: a real Riak cluster, spoken to in Protocol Buffers. */
#pragma once

#include "gateway/ir/store.h"

extern const kvg_store_type kvg_riak_store_type;
