/* mapper.h: the template of a mapped range read, which makes a key to look up from each row.
 *
 * It is a tuple. A string "{K[n]}" or "{V[n]}" stands for that element of the row's key or value, a
 * last "{...}" makes the lookup one of every key with that prefix, and doubled braces are braces.
 */
#pragma once

#include "gateway/base/buffer.h"
#include "gateway/ir/record.h"

/* 0, or the error code for a mapper that suits no row. */
int kvg_fdb_mapper_check(kvg_bytes mapper);

/* The keys that a row leads to, in `arena`, by a mapper that has passed. Returns an error code. */
int kvg_fdb_mapper_apply(kvg_bytes mapper, kvg_bytes key, kvg_bytes value, kvg_arena *arena,
                         kvg_range *out);
