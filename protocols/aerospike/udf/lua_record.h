/* lua_record.h: the record that a UDF is given, and the `record` and `aerospike` libraries.
 *
 *   r.bin = value  ->  assigned  -- aerospike:update(r) -->  draft  -- the UDF returns -->  stored
 *
 * So an error anywhere in the UDF leaves the stored record as it was. */
#pragma once

#include "protocols/aerospike/model/record.h"
#include "protocols/aerospike/udf/vm.h"

typedef struct {
    const kvg_as_message *request;
    const kvg_edit_call *call;
    kvg_as_record record; /* What is saved into it lives in its arena. */
    uint32_t ttl;
    bool exists;
    bool changed;       /* It was created, updated or removed. */
    size_t saved_bytes; /* Over all the updates so far. */
} kvg_as_draft;

/* `draft` must outlive the run. */
void kvg_as_lua_push_record(lua_State *L, kvg_as_draft *draft);
