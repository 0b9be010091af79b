/* tuple.h: a tuple against its space. Tuples given here are well-formed MessagePack. */
#pragma once

#include "protocols/tarantool/model/space.h"

bool kvg_tnt_check_field(const kvg_tnt_space *space, uint32_t field, const kvg_mp_item *value,
                         kvg_error *err);
bool kvg_tnt_check_size(size_t size_bytes, size_t most_bytes, kvg_error *err);

/* Checks the tuple against the format, and returns its declared fields, with null for the absent;
 * NULL on failure. */
const kvg_mp_item *kvg_tnt_read_fields(const kvg_tnt_space *space, kvg_bytes tuple,
                                       kvg_arena *arena, kvg_error *err);

/* Moves `tuple` to the start of a field, if it has that many. */
static inline bool kvg_tnt_seek_field(kvg_bytes *tuple, uint32_t field)
{
    uint32_t count;
    return kvg_mp_read_array(tuple, &count) && field < count &&
           (field == 0 || kvg_mp_skip(tuple, field));
}

/* The encoding of one field, or nothing past the tuple's end. */
kvg_bytes kvg_tnt_tuple_field(kvg_bytes tuple, uint32_t field);

/* Replaces *tuple by one whose null and absent fields have the format's defaults. */
bool kvg_tnt_fill_defaults(const kvg_tnt_space *space, kvg_bytes *tuple, kvg_arena *arena,
                           kvg_error *err);
