/* document.h: a JSON-like record, for measuring what compresses: a customer's order as a map of
 * some 270 bytes, with names from short lists, and numbers, times and an id that are random. */
#pragma once

#include "gateway/base/buffer.h"

void load_document_put(uint64_t key, uint64_t stamp, kvg_buffer *out);
