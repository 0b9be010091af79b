/* riak.h: Riak KV's HTTP and Protocol Buffers interfaces. docs/riak.md describes them. */
#pragma once

#include "gateway/engine/protocol.h"

extern const kvg_protocol kvg_riak_protocol;
