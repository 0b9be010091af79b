/* things.h: kvgate's own protocol: named things with free-form properties, over HTTP and JSON. */
#pragma once

#include "gateway/engine/protocol.h"

extern const kvg_protocol kvg_things_protocol;
