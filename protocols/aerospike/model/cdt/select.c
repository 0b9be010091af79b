#include "protocols/aerospike/model/cdt/select.h"

/* Repeats in a list of values match the same members again, up to this many bytes in all. */
enum { MAX_MATCHED_BYTES = 2 * KVG_AS_MAX_RECORD_BYTES };

typedef struct {
    uint32_t first, end;
} span;

/* The part of the `count` places from `start` that lies among `total`. */
static span clip(__int128 start, uint64_t count, uint32_t total)
{
    const __int128 first = KVG_MIN(KVG_MAX(start, 0), total);
    return (span){(uint32_t)first, (uint32_t)KVG_MIN(KVG_MAX(start + count, first), total)};
}

static bool add(kvg_as_selection *selection, uint32_t index, kvg_error *err)
{
    uint32_t *indexes =
        kvg_arena_extend(selection->arena, selection->indexes, selection->count, sizeof index, err);
    if (indexes == NULL)
        return false;
    indexes[selection->count++] = index;
    selection->indexes = indexes;
    return true;
}

static bool add_indexes(kvg_as_selection *selection, span indexes, kvg_error *err)
{
    for (uint32_t i = indexes.first; i < indexes.end; i++)
        if (!add(selection, i, err))
            return false;
    return true;
}

bool kvg_as_selection_rank(kvg_as_selection *selection, kvg_error *err)
{
    if (selection->by_rank != NULL)
        return true;
    const kvg_as_members *members = selection->members;
    selection->sorted_members += kvg_as_is_ordered_list(members) ? 0 : members->head.count;
    selection->by_rank = kvg_as_members_sort(members, KVG_AS_BY_VALUE, selection->arena, err);
    return selection->by_rank != NULL;
}

/* Sorts only from the nearer end, since most requests are for the top or bottom few. */
static bool add_ranks(kvg_as_selection *selection, span ranks, kvg_error *err)
{
    const kvg_as_members *members = selection->members;
    const uint32_t total = members->head.count, count = ranks.end - ranks.first;
    const bool highest = total - ranks.first < ranks.end;
    const uint32_t sorted_count = highest ? total - ranks.first : ranks.end;
    const uint32_t *sorted =
        kvg_as_members_sort_end(members, sorted_count, highest, selection->arena, err);
    if (sorted == NULL)
        return false;
    selection->sorted_members += sorted_count;
    if (!highest)
        sorted += ranks.first;
    /* Aerospike gives a list's low ranks from the highest down. */
    const bool descends = members->head.type == KVG_AS_LIST && !highest && count < total;
    for (uint32_t i = 0; i < count; i++)
        if (!add(selection, sorted[descends ? count - 1 - i : i], err))
            return false;
    return true;
}

/* As kvg_as_members_below, for members that are not in order of value. */
static uint32_t count_lesser_values(const kvg_as_members *members, kvg_bytes wanted)
{
    uint32_t count = 0;
    for (uint32_t i = 0; i < members->head.count; i++)
        count += kvg_as_compare(kvg_as_member_value(members, i), wanted) < 0;
    return count;
}

/* For the selectors that count places, by index or by rank, from an end or from the operand. */
static bool select_places(kvg_as_selection *selection, kvg_as_part part,
                          const kvg_as_arguments *arguments, kvg_error *err)
{
    const kvg_as_members *members = selection->members;
    const bool in_order = part == KVG_AS_BY_KEY || kvg_as_is_ordered_list(members);
    const bool one = kvg_as_selects_one(selection->selector);
    __int128 start = arguments->position;
    if (arguments->operand.size > 0)
        start += in_order ? kvg_as_members_below(members, part, NULL, arguments->operand, false)
                          : count_lesser_values(members, arguments->operand);
    else if (start < 0)
        start += members->head.count;
    const span places = clip(start, one ? 1 : arguments->count, members->head.count);
    if (places.first == places.end)
        return !one || kvg_fail_protocol(err, KVG_AS_NOT_APPLICABLE, "no member has that %s",
                                         part == KVG_AS_BY_VALUE ? "rank" : "index");
    /* All of a map but its lowest or highest ranks is a run too, and Aerospike gives it as one. */
    const uint32_t total = members->head.count;
    if (selection->inverted && !one && !in_order && members->head.type == KVG_AS_MAP &&
        (places.first == 0) != (places.end == total)) {
        selection->inverted = false;
        return add_ranks(selection,
                         places.first == 0 ? (span){places.end, total} : (span){0, places.first},
                         err);
    }
    return in_order ? add_indexes(selection, places, err) : add_ranks(selection, places, err);
}

static bool select_key_range(kvg_as_selection *selection, const kvg_as_arguments *arguments,
                             kvg_error *err)
{
    const kvg_as_members *map = selection->members;
    const span places = {
        kvg_as_members_below(map, KVG_AS_BY_KEY, NULL, arguments->operand, false),
        arguments->second.size > 0
            ? kvg_as_members_below(map, KVG_AS_BY_KEY, NULL, arguments->second, false)
            : map->head.count,
    };
    return add_indexes(selection, places, err);
}

static bool select_values(kvg_as_selection *selection, const kvg_as_arguments *arguments,
                          kvg_error *err)
{
    for (uint32_t i = 0; i < selection->members->head.count; i++) {
        const kvg_bytes value = kvg_as_member_value(selection->members, i);
        const int order = kvg_as_compare(value, arguments->operand);
        const bool matches = selection->selector == KVG_AS_EQUAL_VALUE
                                 ? order == 0
                                 : order >= 0 && (arguments->second.size == 0 ||
                                                  kvg_as_compare(value, arguments->second) < 0);
        if (matches && !add(selection, i, err))
            return false;
    }
    return true;
}

static bool select_listed(kvg_as_selection *selection, kvg_as_part part, kvg_bytes listed,
                          kvg_error *err)
{
    const kvg_as_members *members = selection->members;
    kvg_as_item list;
    if (!kvg_as_next(&listed, &list) || list.type != KVG_AS_LIST)
        return kvg_fail(err, KVG_INVALID, "the keys or values to select must be a list");
    bool *seen = kvg_as_selection_mask(selection, err);
    if (seen == NULL || (part == KVG_AS_BY_VALUE && !kvg_as_selection_rank(selection, err)))
        return false;
    const uint32_t *order = selection->by_rank;
    const bool repeats = kvg_as_is_ordered_list(members);

    size_t matched_bytes = 0;
    for (kvg_bytes wanted; kvg_mp_read_raw(&listed, &wanted);) {
        const uint32_t end = kvg_as_members_below(members, part, order, wanted, true);
        for (uint32_t i = kvg_as_members_below(members, part, order, wanted, false); i < end; i++) {
            const uint32_t index = order != NULL ? order[i] : i;
            if ((matched_bytes += kvg_as_member(members, index).size) > MAX_MATCHED_BYTES)
                return kvg_fail(err, KVG_TOO_LARGE, "the listed values match more than %d bytes",
                                MAX_MATCHED_BYTES);
            if ((repeats || !seen[index]) && !add(selection, index, err))
                return false;
            seen[index] = true;
        }
    }
    return true;
}

static bool find_members(kvg_as_selection *selection, const kvg_as_arguments *arguments,
                         kvg_error *err)
{
    uint32_t index;
    switch (selection->selector) {
    case KVG_AS_SELECT_NOTHING:
        return true;
    case KVG_AS_AT_KEY:
        return !kvg_as_members_find(selection->members, arguments->operand, &index) ||
               add(selection, index, err);
    case KVG_AS_AT_INDEX:
    case KVG_AS_INDEX_RANGE:
    case KVG_AS_NEAR_KEY:
        return select_places(selection, KVG_AS_BY_KEY, arguments, err);
    case KVG_AS_AT_RANK:
    case KVG_AS_RANK_RANGE:
    case KVG_AS_NEAR_VALUE:
        return select_places(selection, KVG_AS_BY_VALUE, arguments, err);
    case KVG_AS_KEY_RANGE:
        return select_key_range(selection, arguments, err);
    case KVG_AS_VALUE_RANGE:
    case KVG_AS_EQUAL_VALUE:
        return select_values(selection, arguments, err);
    case KVG_AS_KEY_LIST:
        return select_listed(selection, KVG_AS_BY_KEY, arguments->operand, err);
    case KVG_AS_VALUE_LIST:
        return select_listed(selection, KVG_AS_BY_VALUE, arguments->operand, err);
    }
    return true;
}

bool *kvg_as_selection_mask(const kvg_as_selection *selection, kvg_error *err)
{
    bool *mask = KVG_NEW(selection->arena, bool, selection->members->head.count, err);
    for (uint32_t i = 0; mask != NULL && i < selection->count; i++)
        mask[selection->indexes[i]] = true;
    return mask;
}

static bool invert(kvg_as_selection *selection, kvg_error *err)
{
    if (kvg_as_selects_one(selection->selector))
        return kvg_fail_protocol(err, KVG_AS_NOT_APPLICABLE,
                                 "the selection of one member cannot be inverted");
    const bool *mask = kvg_as_selection_mask(selection, err);
    if (mask == NULL)
        return false;
    selection->indexes = NULL;
    selection->count = 0;
    for (uint32_t i = 0; i < selection->members->head.count; i++)
        if (!mask[i] && !add(selection, i, err))
            return false;
    return true;
}

bool kvg_as_select(const kvg_as_members *members, kvg_as_selector selector,
                   const kvg_as_arguments *arguments, kvg_arena *arena, kvg_as_selection *out,
                   kvg_error *err)
{
    *out = (kvg_as_selection){
        .members = members,
        .selector = selector,
        .inverted = arguments->returns & KVG_AS_INVERTED,
        .arena = arena,
    };
    return find_members(out, arguments, err) && (!out->inverted || invert(out, err));
}

bool kvg_as_selection_remove(const kvg_as_selection *selection, kvg_bytes *out, kvg_error *err)
{
    const kvg_as_members *members = selection->members;
    const uint32_t total = members->head.count;
    const bool *removed = kvg_as_selection_mask(selection, err);
    if (removed == NULL)
        return false;
    uint32_t kept = 0;
    for (uint32_t i = 0; i < total; i++)
        kept += !removed[i];
    kvg_buffer rest = kvg_as_members_rewrite(members, kept, 0, selection->arena);
    for (uint32_t first = 0, end = 0; end <= total; end++) {
        if (end == total || removed[end]) {
            kvg_buffer_put(&rest, kvg_as_members_run(members, first, end));
            first = end + 1;
        }
    }
    return kvg_buffer_finish(&rest, out, err);
}
