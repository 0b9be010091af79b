/* tuple_text.h: keys as people read and type them.
 *
 *   ("scores", 7, -1.5, 2.5f, b"\x01", (null, true), uuid"0123...", stamp"0006...")
 *
 * Any other key is text with \xNN escapes, and then never starts with a bare parenthesis. */
#pragma once

#include "gateway/base/buffer.h"

/* Appends what kvg_fdb_key_read turns back into the same bytes. It uses `arena` for scratch. */
void kvg_fdb_key_put(kvg_bytes key, kvg_arena *arena, kvg_buffer *out);
/* Fails with KVG_INVALID. */
bool kvg_fdb_key_read(kvg_bytes typed, kvg_arena *arena, kvg_bytes *out, kvg_error *err);
