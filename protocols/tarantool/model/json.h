/* json.h: JSON text to and from MessagePack, in the dialect of Tarantool's module json, which has
 * nan and inf, and 64-bit integers. */
#pragma once

#include "gateway/base/buffer.h"

typedef struct {
    unsigned max_depth;
    int precision; /* The digits that a fraction is written with, up to 17. */
    bool allows_nan;
    bool escapes_slash;
} kvg_tnt_json_options;

#define KVG_TNT_JSON_DEFAULTS ((kvg_tnt_json_options){128, 14, true, false})

/* Both append one value, and fail with KVG_INVALID; reading names the place. `value` is well
 * formed. */
bool kvg_tnt_read_json(kvg_bytes text, kvg_tnt_json_options options, kvg_buffer *out,
                       kvg_error *err);
bool kvg_tnt_write_json(kvg_bytes value, kvg_tnt_json_options options, kvg_buffer *out,
                        kvg_error *err);
