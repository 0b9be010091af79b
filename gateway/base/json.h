/* json.h: kvgate's bytes as jansson values. Each returns a new reference, or NULL without memory.
 */
#pragma once

#include <jansson.h>

#include "gateway/base/bytes.h"

/* A string. A byte that is not UTF-8 is spelt \xNN. */
json_t *kvg_json_text(kvg_bytes text);
json_t *kvg_json_hex(kvg_bytes bytes);

/* Appends `item` to *array. If that fails, both are ended and *array becomes NULL. */
void kvg_json_append(json_t **array, json_t *item);

/* Flags for dumping `value`, with the fewest digits that leave all its numbers exact. */
size_t kvg_json_flags(const json_t *value);
