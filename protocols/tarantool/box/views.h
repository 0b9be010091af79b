/* views.h: the system spaces. `_schema` is stored; the others are made from the catalog when they
 * are read, and those of the engine `sysview` show a user only what it has some right on. */
#pragma once

#include "protocols/tarantool/box/box.h"

bool kvg_tnt_compile_system_spaces(kvg_tnt_box *box, kvg_error *err);

/* By `name` unless its data is NULL, and then by `id`. NULL if there is none. */
const kvg_tnt_space *kvg_tnt_find_system_space(const kvg_tnt_box *box, uint32_t id, kvg_bytes name);

/* Checks the rights for `op`, and then runs it as the engine would. Fails if it did not get that
 * far; otherwise the outcome is in op->result. */
bool kvg_tnt_run_on_system_space(const kvg_tnt_context *context, const kvg_tnt_space *space,
                                 const kvg_tnt_index *index, kvg_op *op, kvg_error *err);
