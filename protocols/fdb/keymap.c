#include "protocols/fdb/keymap.h"

#include <stdlib.h>

static int by_bytes(const void *a, const void *b)
{
    return kvg_bytes_compare(*(const kvg_bytes *)a, *(const kvg_bytes *)b);
}

/* Every place where the owner or its age can change, in order. */
static kvg_bytes *list_edges(const kvg_fdb_keymap *old, const kvg_fdb_holding *holdings,
                             size_t count, kvg_arena *arena, size_t *edge_count, kvg_error *err)
{
    *edge_count = old->count + 2 * count;
    kvg_bytes *edges = KVG_NEW(arena, kvg_bytes, *edge_count, err), *next = edges;
    if (edges == NULL)
        return NULL;
    for (size_t i = 0; i < old->count; i++)
        *next++ = old->pieces[i].range.begin;
    for (size_t i = 0; i < count; i++) {
        *next++ = holdings[i].range.begin;
        *next++ = holdings[i].range.end;
    }
    qsort(edges, *edge_count, sizeof *edges, by_bytes);
    return edges;
}

static kvg_fdb_piece piece_from(kvg_bytes edge, const kvg_fdb_keymap *old,
                                const kvg_fdb_holding *holdings, size_t count, uint64_t now)
{
    const kvg_fdb_piece was =
        old->count > 0 ? *kvg_fdb_keymap_at(old, edge) : (kvg_fdb_piece){.owner = holdings->owner};
    kvg_fdb_piece piece = was;
    bool was_nowhere = false;
    for (const kvg_fdb_holding *holding = holdings; holding < holdings + count; holding++) {
        if (kvg_range_contains(&holding->range, edge))
            piece.owner = holding->owner;
        was_nowhere |= !holding->exists && kvg_bytes_equal(holding->owner, was.owner);
    }
    if (!was_nowhere && !kvg_bytes_equal(piece.owner, was.owner))
        piece.since = now;
    return piece;
}

static bool append(kvg_fdb_keymap *map, kvg_fdb_piece piece, uint64_t long_ago, kvg_error *err)
{
    kvg_fdb_piece *last = map->count == 0 ? NULL : &map->pieces[map->count - 1];
    if (!kvg_arena_copy(&map->arena, piece.range.end, &piece.range.end, err))
        return false;
    if (last != NULL && kvg_bytes_equal(last->owner, piece.owner) &&
        (last->since == piece.since || KVG_MAX(last->since, piece.since) < long_ago)) {
        last->range.end = piece.range.end;
        last->since = KVG_MAX(last->since, piece.since);
        return true;
    }
    piece.range.begin = last == NULL ? (kvg_bytes){0} : last->range.end;
    map->pieces[map->count] = piece;
    return kvg_arena_copy(&map->arena, piece.owner, &map->pieces[map->count++].owner, err);
}

bool kvg_fdb_keymap_update(kvg_fdb_keymap *map, const kvg_fdb_holding *holdings, size_t count,
                           uint64_t now, uint64_t long_ago, kvg_error *err)
{
    kvg_fdb_keymap next = {0};
    size_t edge_count;
    const kvg_bytes *edges = list_edges(map, holdings, count, &next.arena, &edge_count, err);
    bool ok = edges != NULL &&
              (next.pieces = KVG_NEW(&next.arena, kvg_fdb_piece, edge_count, err)) != NULL;
    for (size_t i = 0; ok && i + 1 < edge_count; i++) {
        if (kvg_bytes_equal(edges[i], edges[i + 1]))
            continue;
        kvg_fdb_piece piece = piece_from(edges[i], map, holdings, count, now);
        piece.range.end = edges[i + 1];
        ok = append(&next, piece, long_ago, err);
    }
    kvg_arena_free(ok ? &map->arena : &next.arena);
    if (ok)
        *map = next;
    return ok;
}

bool kvg_fdb_keymap_is_ragged(const kvg_fdb_keymap *map)
{
    for (size_t i = 1; i < map->count; i++)
        if (kvg_bytes_equal(map->pieces[i - 1].owner, map->pieces[i].owner))
            return true;
    return false;
}

const kvg_fdb_piece *kvg_fdb_keymap_at(const kvg_fdb_keymap *map, kvg_bytes key)
{
    size_t low = 0, high = map->count - 1;
    while (low < high) {
        const size_t middle = (low + high) / 2;
        if (kvg_range_ends_after(&map->pieces[middle].range, key))
            high = middle;
        else
            low = middle + 1;
    }
    return &map->pieces[low];
}

const kvg_fdb_piece *kvg_fdb_keymap_across(const kvg_fdb_keymap *map, kvg_range range,
                                           size_t *count)
{
    const kvg_fdb_piece *first = kvg_fdb_keymap_at(map, range.begin);
    const kvg_fdb_piece *last = kvg_fdb_keymap_at(map, range.end);
    *count =
        last > first ? (size_t)(last - first) + !kvg_bytes_equal(last->range.begin, range.end) : 1;
    return first;
}

kvg_range kvg_fdb_piece_clip(const kvg_fdb_piece *piece, kvg_range range)
{
    if (kvg_bytes_compare(range.begin, piece->range.begin) < 0)
        range.begin = piece->range.begin;
    if (kvg_bytes_compare(range.end, piece->range.end) > 0)
        range.end = piece->range.end;
    return range;
}
