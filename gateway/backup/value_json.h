/* value_json.h: MessagePack as JSON that gives the same bytes back. docs/backup.md has the forms.
 */
#pragma once

#include <jansson.h>

#include "gateway/base/buffer.h"

/* Any bytes at all: what is not MessagePack in its shortest form is given as it is, in base64. */
void kvg_value_put_json(kvg_buffer *out, kvg_bytes value);
/* Appends the MessagePack. Fails with KVG_INVALID. `arena` is for scratch. */
bool kvg_value_read_json(const json_t *json, kvg_arena *arena, kvg_buffer *out, kvg_error *err);

/* Bytes, as a string if they are plain text. */
void kvg_bytes_put_json(kvg_buffer *out, kvg_bytes bytes);
/* *out lives in `arena`. */
bool kvg_bytes_read_json(const json_t *json, kvg_arena *arena, kvg_bytes *out, kvg_error *err);
