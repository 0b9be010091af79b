/* sequence.h: sequences, which take no part in transactions. Each is two of the protocol's records:
 *
 *   sequence/NAME  [id, start, min, max, step, cycle]
 *   value/NAME     the last value given out; absent before the first */
#pragma once

#include "protocols/tarantool/box/box.h"

/* Neither checks a right. */
bool kvg_tnt_sequence_next(const kvg_tnt_context *context, const char *name, int64_t *out,
                           kvg_error *err);

/* For a tuple that is about to be stored in a space with a sequence: fills in a null key, or moves
 * the sequence up to the one given. */
bool kvg_tnt_sequence_tuple(const kvg_tnt_context *context, const kvg_tnt_space *space,
                            kvg_bytes *tuple, kvg_error *err);
