/* http_text.h: the small syntaxes inside URLs, headers and bodies. All of it is pure. */
#pragma once

#include "gateway/base/buffer.h"

/* ---- Words and lists ---- */

/* Both ignore the case of ASCII letters. */
bool kvg_http_same(kvg_bytes a, kvg_bytes b);
static inline bool kvg_http_is(kvg_bytes text, const char *word)
{
    return text.size == strlen(word) && kvg_http_same(text, kvg_text(word));
}

/* Each removes the affix, if `text` has it in exactly these letters. */
bool kvg_http_strip_prefix(kvg_bytes *text, const char *prefix);
bool kvg_http_strip_suffix(kvg_bytes *text, const char *suffix);

/* Returns what precedes the first `separator`, or all of `rest`, and moves `rest` past both. */
kvg_bytes kvg_http_cut(kvg_bytes *rest, char separator);
/* The same, without the blanks around it. */
kvg_bytes kvg_http_next_item(kvg_bytes *rest, char separator);
/* The unquoted value of `name` among parameters such as `a=1; b="2"`. `data` is NULL if absent. */
kvg_bytes kvg_http_parameter(kvg_bytes parameters, const char *name);

/* Decimal digits alone. A number too large for *out reads as UINT64_MAX. */
bool kvg_http_read_number(kvg_bytes text, uint64_t *out);

/* ---- URLs, in which a plus sign is a space ---- */

/* *out is `text` itself if nothing in it is escaped. A stray percent sign stands for itself. */
bool kvg_http_unescape(kvg_bytes text, kvg_arena *arena, kvg_bytes *out, kvg_error *err);
void kvg_http_put_escaped(kvg_buffer *out, kvg_bytes text);
/* The first value of `name`, still escaped. `data` is NULL if absent. */
kvg_bytes kvg_http_query_value(kvg_bytes query, const char *name);

/* ---- Encodings ---- */

void kvg_http_put_date(kvg_buffer *out, uint64_t seconds);
bool kvg_http_read_date(kvg_bytes text, uint64_t *seconds);

void kvg_http_put_base64(kvg_buffer *out, kvg_bytes bytes);
/* Padding is optional, and a space reads as the plus sign that an unescaped query turned into it.
 * Fails with KVG_INVALID. */
bool kvg_http_read_base64(kvg_bytes text, kvg_arena *arena, kvg_bytes *out, kvg_error *err);

/* A JSON string, quotes included. A byte that is not UTF-8 becomes the lone surrogate \udcXX, so
 * that no two inputs give the same string. */
void kvg_http_put_json_string(kvg_buffer *out, kvg_bytes text);
