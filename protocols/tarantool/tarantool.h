/* tarantool.h: Tarantool's binary protocol and its Lua.
 *
 * It has one endpoint, `tarantool`, and one section: `tarantool: { init: FILE }`. */
#pragma once

#include "gateway/engine/protocol.h"

extern const kvg_protocol kvg_tarantool_protocol;
