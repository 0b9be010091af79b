/* stored.h: a FoundationDB value as a record holds it, which is as one MessagePack bin. The
 * record's key is the FoundationDB key, unchanged. */
#pragma once

#include "gateway/base/msgpack.h"
#include "gateway/ir/record.h"
#include "protocols/fdb/model/mutation.h"

/* The value's bytes are the end of *out. */
static inline bool kvg_fdb_stored_encode(kvg_bytes value, kvg_arena *arena, kvg_bytes *out,
                                         kvg_error *err)
{
    kvg_buffer stored = kvg_buffer_in(arena);
    kvg_mp_put_bin(&stored, value);
    return kvg_buffer_finish(&stored, out, err);
}

/* `record` is NULL for a key that is absent. *out points into it. */
static inline bool kvg_fdb_stored_decode(const kvg_record *record, kvg_fdb_value *out,
                                         kvg_error *err)
{
    *out = (kvg_fdb_value){.present = record != NULL};
    if (record == NULL)
        return true;
    kvg_bytes stored = record->value;
    return kvg_mp_read_bin(&stored, &out->bytes) ||
           kvg_fail(err, KVG_CORRUPT, "a record of a FoundationDB database does not hold bytes");
}
