/* json.h: JSON text as MessagePack. */
#pragma once

#include "gateway/base/buffer.h"

/* Appends one value. Fails with KVG_INVALID, naming the place. */
bool kvg_tnt_read_json(kvg_bytes text, kvg_buffer *out, kvg_error *err);
