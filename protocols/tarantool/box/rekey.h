/* rekey.h: giving a space that has tuples another primary key.
 *
 *   old key -> new key, `rekeying` -> the tuples move, in one commit -> new key
 *
 * Lua takes the steps, with the space locked and without a yield, and takes them up again after a
 * crash. Statements on a space that is `rekeying` go to Lua's thread, and so wait. */
#pragma once

#include "protocols/tarantool/box/box.h"

/* Moves each tuple that is not under its key, or none. No transaction may be open. */
bool kvg_tnt_move_to_keys(const kvg_tnt_context *context, const kvg_collection_info *info,
                          kvg_error *err);
