/* likeness.h: a reply, as bytes that are the same wherever a client could not tell two apart.
 *
 * Left out are the order of rows and their repeats, the widths that MessagePack is written in, the
 * cells beside GeoJSON, the exact void-time, and all of a refusal but its result. */
#pragma once

#include "protocols/aerospike/wire/message.h"

/* Zeroed, but for its arena, is a success with no rows. */
typedef struct {
    kvg_arena *arena;
    kvg_as_result result;
    uint64_t *rows; /* A hash of each. */
    size_t count;
} kvg_as_likeness;

/* Takes the row's digest, generation and ops. */
bool kvg_as_likeness_add(kvg_as_likeness *likeness, const kvg_as_message *row, bool expires,
                         kvg_error *err);
void kvg_as_likeness_put(kvg_as_likeness *likeness, kvg_buffer *out);
