/* update.h: UPDATE and UPSERT, as edits. */
#pragma once

#include "gateway/ir/op.h"
#include "protocols/tarantool/model/space.h"

enum {
    KVG_TNT_MAX_OPERATIONS = 4000,
    /* All the strings and containers that one update makes. */
    KVG_TNT_MAX_SPLICED_BYTES = 256 * 1024 * 1024,
};

typedef struct {
    kvg_edit edit;
    const kvg_tnt_space *space; /* May be NULL for kvg_tnt_apply, and then no field has a name. */
    kvg_bytes operations;
    uint32_t index_base;
    uint32_t max_tuple_bytes;
    /* For an upsert: an operation that does not fit the tuple is skipped. */
    bool lenient;
    kvg_bytes initial; /* What an upsert stores if there is no tuple yet. */
} kvg_tnt_update;

/* For kvg_tnt_update.edit. It refuses to change the primary key; an upsert does nothing instead. */
extern const kvg_edit kvg_tnt_update_edit;

/* The tuple that the operations make of `tuple`, not yet checked against the format. */
bool kvg_tnt_apply(const kvg_tnt_update *update, kvg_bytes tuple, kvg_arena *arena, kvg_bytes *out,
                   kvg_error *err);
