/* value.h: a property's value, as JSON, as stored MessagePack, and as bytes that sort.
 *
 * The last are stored in index terms, so they never change. None is a prefix of another.
 *
 *   null      01
 *   boolean   02 | 00 or 01
 *   number    03 | the nearest double, in 8 bytes that sort | be16 0x8000 + an integer's remainder
 *   string    04 | its first 200 bytes, as key.h has them | 00, or 01 and a digest of all of it
 *   the rest  05 | a digest, which for an object does not depend on the order of its members
 *
 * A digest is XXH3-128. */
#pragma once

#include "gateway/base/json.h"
#include "gateway/base/msgpack.h"

enum { KVG_THINGS_MAX_DEPTH = 64, KVG_THINGS_ORDERED_BYTES = 200 };

/* Fails with KVG_TOO_LARGE if it is nested too deep. */
bool kvg_things_pack(kvg_buffer *out, const json_t *value, kvg_error *err);
/* Whether `packed` is one value that the call above could have made, as the next two require. */
bool kvg_things_is_packed(kvg_bytes packed);

void kvg_things_put_json(kvg_buffer *out, kvg_bytes packed);
void kvg_things_put_ordered(kvg_buffer *out, kvg_bytes packed);
void kvg_things_put_ordered_text(kvg_buffer *out, kvg_bytes text);

/* A time in quotes, as in "2027-01-02T15:04:05.250000Z". */
void kvg_things_put_date(kvg_buffer *out, uint64_t time_us);
