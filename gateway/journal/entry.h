/* entry.h: the changes that frames carry. A frame holds whole commits.
 *
 *   COMMIT    | kind | version | how far that is ahead of the time of day |
 *   others    | kind | store | table | ...
 *   DROP        nothing more
 *   DELETE      key
 *   REINDEX     key | terms
 *   PUT         key | terms | version | generation | expiry | value
 *   PUT_KEPT    the same; the store reads the value from here, and keeps no copy
 *   POINTER     as PUT, but in the value's place: size | file number | offset | checksum
 *
 * Numbers are encoded as in ir/key.h. Keys and values are a size and the bytes. Terms are a count,
 * then an index number and bytes each. A PUT's version is 0 if it is that of its COMMIT. */
#pragma once

#include "gateway/base/buffer.h"
#include "gateway/ir/record.h"

typedef enum {
    KVG_ENTRY_COMMIT = 1, /* Version 0 is a store's housekeeping, which changes no record. */
    KVG_ENTRY_PUT,
    KVG_ENTRY_PUT_KEPT,
    KVG_ENTRY_POINTER, /* In a snapshot, for a value that a PUT_KEPT holds. */
    KVG_ENTRY_DELETE,
    KVG_ENTRY_REINDEX,
    KVG_ENTRY_DROP,
} kvg_entry_kind;

typedef struct kvg_segment kvg_segment;

/* Where a kept value is. */
typedef struct {
    kvg_segment *segment;
    uint32_t offset;
    uint32_t checksum;
} kvg_place;

typedef struct {
    kvg_entry_kind kind;
    uint32_t store;
    uint64_t table;
    kvg_bytes key;
    const kvg_term *terms; /* Whether they are unique is not stored. */
    size_t term_count;
    kvg_record record;       /* A COMMIT has only the version, and a POINTER's value only a size. */
    kvg_place place;         /* PUT_KEPT and POINTER. */
    uint32_t segment_number; /* POINTER: the file's name for place.segment. */
    uint64_t time_us;        /* COMMIT: when it was made. 0 stands for its version. */
} kvg_entry;

/* No less than the entry takes. */
size_t kvg_entry_size_bound(const kvg_entry *entry);
/* Returns the end of what it wrote, which is also the end of the value. */
uint8_t *kvg_entry_encode(uint8_t *out, const kvg_entry *entry, uint64_t commit_version);
void kvg_entry_put(kvg_buffer *out, const kvg_entry *entry, uint64_t commit_version);

/* Reads the next entry, which points into `in` and `arena`. It keeps *commit_version current. Fails
 * with KVG_CORRUPT. */
bool kvg_entry_decode(kvg_bytes *in, uint64_t *commit_version, kvg_arena *arena, kvg_entry *out,
                      kvg_error *err);

/* Checks that all of `in` is entries, and adds their number to *count. */
bool kvg_entries_count(kvg_bytes in, uint64_t *count, kvg_error *err);

uint32_t kvg_value_checksum(kvg_bytes value);
