/* http_text.h: the small syntaxes inside URLs and headers. All of it is pure. */
#pragma once

#include "gateway/base/text.h"

/* The unquoted value of `name` among parameters such as `a=1; b="2"`. `data` is NULL if absent. */
kvg_bytes kvg_http_parameter(kvg_bytes parameters, const char *name);

/* ---- URLs, in which a plus sign is a space ---- */

/* *out is `text` itself if nothing in it is escaped. A stray percent sign stands for itself. */
bool kvg_http_unescape(kvg_bytes text, kvg_arena *arena, kvg_bytes *out, kvg_error *err);
void kvg_http_put_escaped(kvg_buffer *out, kvg_bytes text);
/* The first value of `name`, still escaped. `data` is NULL if absent. */
kvg_bytes kvg_http_query_value(kvg_bytes query, const char *name);

/* ---- Dates, as in "Sun, 06 Nov 1994 08:49:37 GMT" ---- */

void kvg_http_put_date(kvg_buffer *out, uint64_t seconds);
bool kvg_http_read_date(kvg_bytes text, uint64_t *seconds);
