/* credential.h: what Aerospike's clients send for a password: its bcrypt, under a salt that they
 * all have built in. */
#pragma once

#include "gateway/base/arena.h"

enum { KVG_MAX_HASHED_PASSWORD_BYTES = 71 }; /* bcrypt would ignore the rest. */

/* Blocks for about 60 ms. The credential lives in `arena`. */
bool kvg_password_credential(kvg_bytes password, kvg_arena *arena, kvg_bytes *out, kvg_error *err);
