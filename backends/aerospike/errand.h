/* errand.h: the store's own requests about the records of one set, which go to their masters. */
#pragma once

#include "backends/aerospike/aerospike_internal.h"
#include "protocols/aerospike/wire/batch.h"

/* A caller's own struct has this first. */
typedef struct kvg_as_errand kvg_as_errand;
struct kvg_as_errand {
    kvg_execution execution;
    /* Gets each message of a reply but its ends. It lasts until this returns. */
    bool (*take_row)(kvg_as_errand *self, const kvg_as_answer *row, kvg_error *err);
    kvg_as_upstream *upstream;
    kvg_bytes collection;
    kvg_as_message like; /* Its namespace and set. */
    kvg_arena *arena;
    kvg_as_batch_draft rows; /* That have yet to be sent. */
    size_t taken;
};

/* Fills all but `take_row`. */
void kvg_as_errand_begin(kvg_as_errand *errand, kvg_store *store, const kvg_subject *subject,
                         bool reads_only, kvg_arena *arena);

/* Fails unless the reply ends well. */
bool kvg_as_errand_send(kvg_as_errand *errand, kvg_bytes frame, kvg_error *err);

/* Adds a row, for a stored key, to the batch, and sends that if it is large. */
bool kvg_as_errand_add(kvg_as_errand *errand, uint32_t row, kvg_bytes key, kvg_bytes form,
                       kvg_error *err);
/* Sends the batch, and fails unless every row is answered. */
bool kvg_as_errand_flush(kvg_as_errand *errand, kvg_error *err);

/* Puts the record's digest and set before err->message, and is false. */
bool kvg_as_errand_blame(const kvg_as_errand *errand, kvg_bytes key, kvg_error *err);

/* The two sides' clocks, and a TTL's whole seconds, leave this much between equal records. */
static inline bool kvg_as_void_times_agree(uint32_t a, uint32_t b)
{
    enum { SLACK_S = 2 };
    return (a == 0) == (b == 0) && KVG_MAX(a, b) - KVG_MIN(a, b) <= SLACK_S;
}
