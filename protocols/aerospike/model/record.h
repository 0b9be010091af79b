/* record.h: a record's stored value, and its header as Aerospike's clients see it.
 *
 *   [ { bin name: value, ... } ]   or   [ { bin name: value, ... }, the client's key ]
 *
 * The bins are in the order that clients get them, and there is at least one. Names are plain
 * strings; the values and the key are normal (normalize.h). These bytes are stored, so they never
 * change. */
#pragma once

#include "gateway/ir/op.h"
#include "protocols/aerospike/model/value.h"
#include "protocols/aerospike/wire/message.h"

enum {
    KVG_AS_MAX_BIN_NAME_BYTES = 15,
    KVG_AS_MAX_BINS = 32767,
    KVG_AS_MAX_TTL_S = 10 * 365 * 24 * 3600,
};

typedef struct {
    kvg_bytes name;
    kvg_bytes value;
    uint32_t next; /* In its hash bucket, counting from 1; 0 ends the chain. */
} kvg_as_bin;

/* Borrows its names and values. */
typedef struct {
    kvg_as_bin *bins;
    uint32_t count;
    kvg_bytes key; /* Empty unless a client has asked to store it. */
    kvg_arena *arena;
    uint32_t capacity;
    uint32_t *buckets; /* One for each of `capacity`; NULL while a search of all is quicker. */
} kvg_as_record;

/* A record, with all else that an expression or a UDF can ask about it. */
typedef struct {
    kvg_as_record *record;
    const kvg_record *header; /* As it is stored; NULL if it is not yet. */
    const uint8_t *key;       /* As in key.h. */
    kvg_bytes set;
    uint64_t now_us;
} kvg_as_subject;

/* With `stored` empty, so is the record. Fails with KVG_CORRUPT. */
bool kvg_as_record_open(kvg_bytes stored, kvg_arena *arena, kvg_as_record *out, kvg_error *err);
/* Fails with KVG_TOO_LARGE. */
bool kvg_as_record_encode(const kvg_as_record *record, kvg_arena *arena, kvg_bytes *out,
                          kvg_error *err);

/* The bin's value; empty if there is none. */
kvg_bytes kvg_as_record_get(const kvg_as_record *record, kvg_bytes name);
/* An empty value removes the bin, and the last bin takes its place. */
bool kvg_as_record_set(kvg_as_record *record, kvg_bytes name, kvg_bytes value, kvg_error *err);
void kvg_as_record_clear(kvg_as_record *record);

/* Takes on the key that `request` sends, if any. Fails if another is stored. */
bool kvg_as_record_adopt_key(kvg_as_record *record, const kvg_as_message *request, kvg_error *err);

/* Makes the edit store the record, or delete it if it has no bins. With no bins and nothing to
 * delete, fails with KVG_ABSENT. */
bool kvg_as_record_save(const kvg_as_record *record, uint32_t ttl, kvg_edit_call *call,
                        kvg_error *err);

static inline bool kvg_as_is_bin_name(kvg_bytes name)
{
    return name.size <= KVG_AS_MAX_BIN_NAME_BYTES && memchr(name.data, 0, name.size) == NULL;
}

/* Fails with KVG_INVALID for a number of seconds past KVG_AS_MAX_TTL_S. */
bool kvg_as_check_ttl(uint32_t ttl, kvg_error *err);

/* From 1 to 65535 and round again; 0 for no record. */
static inline uint32_t kvg_as_generation(const kvg_record *record)
{
    return record == NULL || record->generation == 0 ? 0
                                                     : (record->generation - 1) % UINT16_MAX + 1;
}

/* When it expires, in seconds since KVG_AS_EPOCH_S; 0 for never. */
uint32_t kvg_as_void_time(const kvg_record *record);
