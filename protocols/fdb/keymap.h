/* keymap.h: which collection has each key of a database, and since when. It is pure.
 *
 *   ""                ("scores",)      ("scores",) ff          ff ff
 *   |  fdb/app           | fdb/app/scores |  fdb/app              |
 *
 * The pieces are in order, and cover every key that a client can write. */
#pragma once

#include "gateway/base/arena.h"
#include "gateway/ir/record.h"

typedef struct {
    kvg_range range;
    kvg_bytes owner; /* A collection's name. It may not exist yet. */
    uint64_t since;  /* At an earlier version these keys may have been in another. */
} kvg_fdb_piece;

/* Zeroed is no map at all. */
typedef struct {
    kvg_fdb_piece *pieces;
    size_t count;
    kvg_arena arena;
} kvg_fdb_keymap;

/* Some keys, and the collection that has them unless a later holding does. */
typedef struct {
    kvg_bytes owner;
    kvg_range range;
    bool exists;
} kvg_fdb_holding;

/* Replaces the map with what the holdings say, the first of which covers every key. Keys that leave
 * a collection which exists are in their new one since `now`. Pieces that have not changed since
 * `long_ago` are joined. On failure the map stays. */
bool kvg_fdb_keymap_update(kvg_fdb_keymap *map, const kvg_fdb_holding *holdings, size_t count,
                           uint64_t now, uint64_t long_ago, kvg_error *err);
/* Whether a later update could join some of its pieces. */
bool kvg_fdb_keymap_is_ragged(const kvg_fdb_keymap *map);

/* The last piece also stands for the keys beyond it. */
const kvg_fdb_piece *kvg_fdb_keymap_at(const kvg_fdb_keymap *map, kvg_bytes key);
/* The first of the pieces that a range touches, which are at least one. */
const kvg_fdb_piece *kvg_fdb_keymap_across(const kvg_fdb_keymap *map, kvg_range range,
                                           size_t *count);
/* The part of the range that is in the piece. */
kvg_range kvg_fdb_piece_clip(const kvg_fdb_piece *piece, kvg_range range);
