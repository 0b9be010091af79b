/* aerospike.h: the Aerospike protocol, as one node that owns every partition. */
#pragma once

#include "gateway/engine/protocol.h"

extern const kvg_protocol kvg_aerospike_protocol;
