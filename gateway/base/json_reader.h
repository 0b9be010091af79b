/* json_reader.h: JSON text to MessagePack, with integers of 64 bits either signed or not. Strings,
 * arrays and maps get their longest heads. It does not check that text is UTF-8. */
#pragma once

#include "gateway/base/buffer.h"

/* KVG_JSON_ESCAPED[i] is written as a backslash and KVG_JSON_LETTERS[i]. */
static const char KVG_JSON_LETTERS[] = "\"\\bfnrt/", KVG_JSON_ESCAPED[] = "\"\\\b\f\n\r\t/";

typedef struct {
    unsigned max_depth;
    bool allows_nan;
    /* A number is decimal, and an integer past 64 bits is refused rather than rounded. A failure
     * names the member of the outermost object that it is in. */
    bool is_exact;
} kvg_json_rules;

/* Appends one value. Fails with KVG_INVALID, naming the place. */
bool kvg_json_read(kvg_bytes text, kvg_json_rules rules, kvg_buffer *out, kvg_error *err);
