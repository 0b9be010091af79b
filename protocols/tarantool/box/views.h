/* views.h: the system spaces. `_schema` is stored; the others are made from the catalog when they
 * are read, and those of the engine `sysview` show a user only what it has some right on. */
#pragma once

#include "protocols/tarantool/box/box.h"

/* Checks the rights for `op`, and then runs it as the engine would. Fails if it did not get that
 * far; otherwise the outcome is in op->result. */
bool kvg_tnt_run_on_system_space(const kvg_tnt_context *context, const kvg_tnt_space *space,
                                 const kvg_tnt_index *index, kvg_op *op, kvg_error *err);
