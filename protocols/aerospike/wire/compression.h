/* compression.h: frames that hold another frame.
 *
 *   body   | size of the whole inner frame: 8 | the inner frame, compressed by zlib | */
#pragma once

#include "protocols/aerospike/wire/frame.h"

/* The size that the body announces; 0 if it is cut short. */
static inline uint64_t kvg_as_inflated_size(kvg_bytes body)
{
    return body.size >= sizeof(uint64_t) ? kvg_load_be64(body.data) : 0;
}

/* Appends the inner frame, which must be a message, to `space`, and lends its body. The caller has
 * judged its size. */
bool kvg_as_inflate(kvg_bytes body, kvg_buffer *space, kvg_bytes *message, kvg_error *err);

/* Compresses the whole frame that `out` ends with, unless that would gain nothing. */
void kvg_as_deflate(kvg_buffer *out, size_t start);
