/* info.h: the text of info commands.
 *
 *   request   NAME \n ...             NAME may go on as NAME:KEY=VALUE;KEY=VALUE or NAME/PATH
 *   reply     NAME \t VALUE \n ...    with the whole command as NAME */
#pragma once

#include "gateway/base/buffer.h"

/* Takes what comes before the first `separator`, or all, off the front of `text`. */
kvg_bytes kvg_as_info_split(kvg_bytes *text, char separator);

/* The value of `key` among "KEY=VALUE;..."; its data is NULL if there is none. */
kvg_bytes kvg_as_info_argument(kvg_bytes arguments, const char *key);

void kvg_as_base64_put(kvg_buffer *out, kvg_bytes bytes);
/* Fails with KVG_INVALID. */
bool kvg_as_base64_read(kvg_bytes text, kvg_arena *arena, kvg_bytes *out, kvg_error *err);
