/* batch.h: the field that holds a batch's rows, each a request about one record.
 *
 *   batch   | row count: 4 | options | rows |
 *   row     | number: 4 | digest: 20 | shape | and then, unless the shape says "as the last row":
 *           | flags: 1, 3 or 4 | generation: 0 or 2 | TTL: 0 or 4 | a message from its counts on |
 */
#pragma once

#include "protocols/aerospike/wire/message.h"

/* A cursor; copy it to go over the rows twice. */
typedef struct {
    uint32_t rows_left;
    bool stops_at_error; /* A row's failure, other than a missing record, ends the batch. */
    uint32_t row;        /* The last row read: the client's number for it, and its request. */
    kvg_as_message request;
    kvg_bytes form; /* That request as it was spelt, from its shape on. */
    kvg_bytes rest;
} kvg_as_batch;

/* Both fail with KVG_INVALID. The second needs rows_left > 0. */
bool kvg_as_batch_open(const kvg_as_message *message, kvg_as_batch *out, kvg_error *err);
bool kvg_as_batch_next(kvg_as_batch *batch, kvg_error *err);

/* A batch's field that is being written. Zeroed, but for the arena of its buffer, is empty. */
typedef struct {
    kvg_buffer field;
    uint32_t row_count;
    const uint8_t *last_form;
} kvg_as_batch_draft;

/* `form` is as in kvg_as_batch. Rows that follow each other with the very same share it. */
void kvg_as_batch_add(kvg_as_batch_draft *draft, uint32_t row, kvg_bytes digest, kvg_bytes form);

/* The form of a row that has the flags, TTL, namespace, set, key and ops of `request`. */
bool kvg_as_batch_form(const kvg_as_message *request, kvg_arena *arena, kvg_bytes *out,
                       kvg_error *err);

/* The frame of a batch with these rows, and with the flags, options and filter of `like`. With that
 * NULL, every row is answered. */
bool kvg_as_batch_finish(kvg_as_batch_draft *draft, const kvg_as_message *like, kvg_bytes *frame,
                         kvg_error *err);
