/* request.h: a list or map operation, decoded. */
#pragma once

#include "protocols/aerospike/model/cdt/select.h"

typedef enum {
    KVG_AS_READS,
    KVG_AS_REMOVES,    /* Does nothing to a missing bin. */
    KVG_AS_REARRANGES, /* Refuses a missing bin. */
    KVG_AS_CREATES,    /* Starts a missing bin empty. */
} kvg_as_effect;

/* Borrows from the encoded request. */
typedef struct {
    kvg_as_type type; /* Of the target: a list or a map. */
    kvg_as_effect effect;
    kvg_as_cdt_action *action; /* NULL for an operation that selects. */
    kvg_as_selector selector;
    kvg_as_arguments arguments;
    kvg_bytes steps; /* Down to the target: for each, a kind and its argument. */
} kvg_as_cdt_request;

/* Fails with KVG_INVALID or KVG_TOO_LARGE. */
bool kvg_as_cdt_request_read(kvg_bytes encoded, kvg_as_cdt_request *out, kvg_error *err);
