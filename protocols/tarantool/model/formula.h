/* formula.h: the function of a functional index, which lua/formula.c runs. It is pure, so any
 * thread may call it. */
#pragma once

#include "protocols/tarantool/model/space.h"

/* *out is what the index's function returns for `tuple`, encoded, in `arena`. Fails with
 * FUNC_INDEX_FUNC. */
bool kvg_tnt_run_formula(const kvg_tnt_space *space, const kvg_tnt_index *index, kvg_bytes tuple,
                         kvg_arena *arena, kvg_bytes *out, kvg_error *err);
