/* layout.h: how a part's records lie in its two Redis keys. These bytes are stored, so they never
 * change. script/redis_layout.lua has the same names.
 *
 * T is a table's id and I an index's number, as ir/key.h encodes integers: from 0x08 up.
 *
 *   the hash "records"                                 the sorted set "order", all at score 0
 *   00 "epoch"    be64
 *   00 "format"   "1"                                  00 "format"
 *   01 T key      its postings: be32 size, posting...
 *                                                      02 T I position 00 00 be16    (a posting)
 *   03 T          how many records                     03 T                  (while it has any)
 *   04 T          how many bytes
 *   T key         be64 version, be64 expiry,           T key
 *                 be32 generation, value
 *
 * In a posting each 00 of the position is followed by ff, so what comes after it cannot disturb the
 * order. The be16 is how many of those bytes are the key.
 *
 * A part has two keys, not one a record, so that a cluster moves it in one step. With more, every
 * commit would be refused with TRYAGAIN for as long as its slot was moving. */
#pragma once

#include "gateway/ir/key.h"

enum {
    KVG_REDIS_POSTING = 2,
    KVG_REDIS_RECORD_COUNT = 3,
    KVG_REDIS_BYTE_COUNT = 4,
    KVG_REDIS_HEADER_BYTES = 20,
    KVG_REDIS_POSTING_END_BYTES = 4,
};

#define KVG_REDIS_EPOCH_FIELD KVG_LITERAL("\0epoch")

/* What every member of the index starts with. */
void kvg_redis_put_index(kvg_buffer *out, uint64_t table_id, uint32_t index);
/* What the postings of every record that has this term start with. */
void kvg_redis_put_term(kvg_buffer *out, uint64_t table_id, const kvg_term *term);
void kvg_redis_put_posting(kvg_buffer *out, uint64_t table_id, const kvg_term *term, kvg_bytes key);
/* Fills the row's position and key from what follows the index's prefix. */
bool kvg_redis_read_posting(kvg_bytes rest, kvg_arena *arena, kvg_row *out, kvg_error *err);

void kvg_redis_put_record(kvg_buffer *out, const kvg_record *record);
/* The value is borrowed from `stored`. Both readers fail with KVG_CORRUPT. */
bool kvg_redis_read_record(kvg_bytes stored, bool with_value, kvg_record *out, kvg_error *err);
