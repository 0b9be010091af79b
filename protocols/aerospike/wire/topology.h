/* topology.h: what a node says of its peers and its partitions.
 *
 *   peers      GENERATION,PORT,[[NODE,TLS NAME,[HOST[:PORT],...]],...]
 *   replicas   NAMESPACE:REGIME,COPIES,BITMAP,...;...     a bitmap, in base64, for each copy
 *
 * Both are cursors that borrow the text, and fail with KVG_INVALID. */
#pragma once

#include "protocols/aerospike/wire/message.h"

typedef struct {
    kvg_bytes rest; /* Empty after the last peer. */
    uint16_t usual_port;
    /* The first address of the last peer read. The host is empty if it has none. */
    kvg_bytes host;
    uint16_t port;
} kvg_as_peers;

bool kvg_as_peers_open(kvg_bytes text, kvg_as_peers *out, kvg_error *err);
bool kvg_as_peers_next(kvg_as_peers *peers, kvg_error *err);

enum { KVG_AS_BITMAP_BYTES = KVG_AS_PARTITIONS / 8 };

typedef struct {
    kvg_bytes namespace;
    /* The partitions that the node is the master of, and those that it has another copy of. */
    uint8_t mastered[KVG_AS_BITMAP_BYTES], copied[KVG_AS_BITMAP_BYTES];
    uint64_t regime; /* Under strong consistency the higher claim counts. Otherwise 0. */
} kvg_as_holdings;

/* Takes the first namespace from `rest`. */
bool kvg_as_holdings_next(kvg_bytes *rest, kvg_arena *arena, kvg_as_holdings *out, kvg_error *err);

static inline bool kvg_as_bitmap_has(const uint8_t bitmap[KVG_AS_BITMAP_BYTES], unsigned partition)
{
    return bitmap[partition / 8] & 0x80 >> partition % 8;
}
