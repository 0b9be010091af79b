/* path.h: Tarantool's JSON paths, such as `doc.phones[2]["type"]` or `[3][*]`. */
#pragma once

#include "gateway/base/msgpack.h"

typedef struct {
    enum { KVG_TNT_STEP_END, KVG_TNT_STEP_KEY, KVG_TNT_STEP_INDEX, KVG_TNT_STEP_EACH } kind;
    uint32_t index; /* From 0, though it is written from 1. */
    kvg_bytes key;
} kvg_tnt_step;

typedef struct {
    kvg_bytes text;
    size_t at; /* The next byte; after a failure, the one at fault. */
} kvg_tnt_path;

/* False if the path is malformed here. */
bool kvg_tnt_path_next(kvg_tnt_path *path, kvg_tnt_step *out);
/* Where it stands, in characters from 1, for a message. */
int kvg_tnt_path_position(const kvg_tnt_path *path);

/* `value` starts with a well-formed value. Moves it to the start of the member that a KEY or an
 * INDEX names, or returns false and leaves it. In a map, *key is then where that member's key is.
 */
bool kvg_tnt_step_into(kvg_bytes *value, const kvg_tnt_step *step, const uint8_t **key);
