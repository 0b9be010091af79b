/* tuple.h: a tuple against its space. Tuples given here are well-formed MessagePack. */
#pragma once

#include "protocols/tarantool/model/space.h"

bool kvg_tnt_check_field(const kvg_tnt_space *space, uint32_t field, const kvg_mp_item *value,
                         kvg_error *err);
bool kvg_tnt_check_tuple(const kvg_tnt_space *space, kvg_bytes tuple, kvg_arena *arena,
                         kvg_error *err);
bool kvg_tnt_check_size(size_t size_bytes, size_t most_bytes, kvg_error *err);

/* Checks the tuple and adds its terms. A term with a null in it is never unique. */
bool kvg_tnt_index_tuple(const kvg_tnt_space *space, kvg_bytes tuple, kvg_terms *terms,
                         kvg_error *err);

/* The tuple's key or term in one index. It looks at no other field unless one of these is wrong. */
bool kvg_tnt_tuple_key(const kvg_tnt_space *space, const kvg_tnt_index *index, kvg_bytes tuple,
                       kvg_arena *arena, kvg_bytes *out, kvg_error *err);
/* Where the tuple stands, or would, in the index. */
bool kvg_tnt_tuple_position(const kvg_tnt_space *space, const kvg_tnt_index *index, kvg_bytes tuple,
                            kvg_arena *arena, kvg_bytes *out, kvg_error *err);

/* The encoding of one field, or nothing past the tuple's end. */
kvg_bytes kvg_tnt_tuple_field(kvg_bytes tuple, uint32_t field);

/* Replaces *tuple by one whose null and absent fields have the format's defaults. */
bool kvg_tnt_fill_defaults(const kvg_tnt_space *space, kvg_bytes *tuple, kvg_arena *arena,
                           kvg_error *err);
