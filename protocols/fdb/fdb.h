/* fdb.h: the listener that kvgate's libfdb_c.so connects to. docs/fdb-wire.md is its protocol. */
#pragma once

#include "gateway/engine/protocol.h"

extern const kvg_protocol kvg_fdb_protocol;
