/* terms.h: where a tuple stands in its space's indexes. Tuples given here are well-formed
 * MessagePack. */
#pragma once

#include "protocols/tarantool/model/space.h"

/* Checks the tuple and adds its terms. A term with a null in it is never unique. */
bool kvg_tnt_index_tuple(const kvg_tnt_space *space, kvg_bytes tuple, kvg_terms *terms,
                         kvg_error *err);

/* For a tuple that may never be stored. As in Tarantool, an RTREE judges only those that are. */
bool kvg_tnt_check_format(const kvg_tnt_space *space, kvg_bytes tuple, kvg_arena *arena,
                          kvg_error *err);

/* The tuple's key or term in an index that gives it just one. It looks at no other field unless one
 * of these is wrong. */
bool kvg_tnt_tuple_key(const kvg_tnt_space *space, const kvg_tnt_index *index, kvg_bytes tuple,
                       kvg_arena *arena, kvg_bytes *out, kvg_error *err);
/* Where the tuple stands, or would, in such an index. */
bool kvg_tnt_tuple_position(const kvg_tnt_space *space, const kvg_tnt_index *index, kvg_bytes tuple,
                            kvg_arena *arena, kvg_bytes *out, kvg_error *err);
