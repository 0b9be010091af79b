/* key.h: index keys as bytes that sort the way Tarantool does. They are stored, so never change.
 *
 * A key is its parts, joined. A descending part is inverted. Each part starts with a byte that
 * puts the kinds of `scalar` in order:
 *
 *   00 null   01 false   02 true   03 NaN   04 -inf   05 ~MAGNITUDE, below -2^63
 *   08..f7    the number's floor (ir/key.h), which is all for an `unsigned` or `integer` part;
 *             in others 00 follows if it is whole, else 01 and MAGNITUDE (~ if it is negative)
 *   f8 MAGNITUDE, from 2^64 up   f9 +inf
 *   fa string (ir/key.h, or collation.h)   fb varbinary (ir/key.h)   fc uuid
 *   fd seconds, nanoseconds (ir/key.h)
 *
 *   MAGNITUDE = the count of digits before the point | pairs of digits, each plus 1 | 00 */
#pragma once

#include "protocols/tarantool/model/space.h"
#include "protocols/tarantool/wire/iproto.h"

/* A buffer that starts small, since most keys are and a batch holds many. */
static inline kvg_buffer kvg_tnt_key_buffer(kvg_arena *arena)
{
    enum { FIRST_BYTES = 32 };
    uint8_t *room = kvg_arena_alloc(arena, FIRST_BYTES, NULL);
    return (kvg_buffer){.data = room, .capacity = room == NULL ? 0 : FIRST_BYTES, .arena = arena};
}

/* `value` is null, or of a kind that the part admits. */
void kvg_tnt_put_part(kvg_buffer *out, const kvg_tnt_part *part, const kvg_mp_item *value);

/* Appends the array that a client would send for a whole key. False, having appended nothing, for
 * one that cannot be told from its bytes, or only with effort. `out` has an arena. */
bool kvg_tnt_decode_key(const kvg_tnt_index *index, kvg_bytes key, kvg_buffer *out);

/* Whether `key`, a client's array, names at most one record of the index. */
bool kvg_tnt_key_is_exact(const kvg_tnt_index *index, kvg_bytes key);
/* Encodes the key of a get, update or delete, which must be whole and have no null. */
bool kvg_tnt_exact_key(const kvg_tnt_index *index, kvg_bytes key, kvg_arena *arena, kvg_bytes *out,
                       kvg_error *err);

/* The positions that a select visits in a TREE or a HASH, and in which direction. */
bool kvg_tnt_key_range(const kvg_tnt_space *space, const kvg_tnt_index *index, uint32_t iterator,
                       kvg_bytes key, kvg_arena *arena, kvg_range *range, bool *reverse,
                       kvg_error *err);

/* Fails with the error for what this type of index cannot do. */
bool kvg_tnt_index_lacks(const kvg_tnt_space *space, const kvg_tnt_index *index,
                         const char *feature, kvg_error *err);
