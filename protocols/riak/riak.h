/* riak.h: Riak KV's HTTP interface. docs/riak.md describes it. */
#pragma once

#include "gateway/engine/protocol.h"

extern const kvg_protocol kvg_riak_protocol;
