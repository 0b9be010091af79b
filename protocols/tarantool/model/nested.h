/* nested.h: an update's operation on something inside a field, as in {'=', 'doc.tags[2]', 'x'}. */
#pragma once

#include "protocols/tarantool/model/operator.h"

/* The new value of the whole field, which was `old`. */
bool kvg_tnt_update_nested(const kvg_tnt_operation *operation, kvg_bytes old, kvg_arena *arena,
                           kvg_bytes *out, kvg_error *err);
