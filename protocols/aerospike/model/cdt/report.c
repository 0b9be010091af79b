/* report.c: tells a client about the members that it selected.
 *
 * Aerospike does not document the order of these answers, but applications come to rely on it, so
 * it is the order that the original gives. */
#include "protocols/aerospike/model/cdt/select.h"

static bool is_index_run(const kvg_as_selection *selection)
{
    return selection->selector >= KVG_AS_INDEX_RANGE && selection->selector <= KVG_AS_NEAR_KEY;
}

static bool is_rank_run(const kvg_as_selection *selection)
{
    return selection->selector >= KVG_AS_RANK_RANGE && selection->selector <= KVG_AS_EQUAL_VALUE;
}

/* Puts the selection in `order`, or in order of index if that is NULL, and drops repeats. */
static bool arrange(kvg_as_selection *selection, const uint32_t *order, kvg_error *err)
{
    if (selection->count <= 1)
        return true;
    const bool *mask = kvg_as_selection_mask(selection, err);
    if (mask == NULL)
        return false;
    selection->count = 0;
    for (uint32_t i = 0; i < selection->members->head.count; i++)
        if (mask[order != NULL ? order[i] : i])
            selection->indexes[selection->count++] = order != NULL ? order[i] : i;
    return true;
}

/* Members that were asked for by a list come back as they lie, except from an ordered list. */
static bool arrange_listed(kvg_as_selection *selection, kvg_error *err)
{
    return selection->selector < KVG_AS_KEY_LIST || kvg_as_is_ordered_list(selection->members) ||
           arrange(selection, NULL, err);
}

/* Picked by index from an unordered list, equal values share the lowest of their ranks. */
static bool ties_share_rank(const kvg_as_selection *selection)
{
    const kvg_as_item *head = &selection->members->head;
    return head->type == KVG_AS_LIST && head->order == KVG_AS_UNORDERED &&
           (is_index_run(selection) || selection->selector == KVG_AS_AT_INDEX);
}

/* Needs no sort. */
static uint32_t rank_of_only_member(const kvg_as_selection *selection)
{
    const uint32_t index = selection->indexes[0];
    const uint32_t ties_end = ties_share_rank(selection) ? 0 : index;
    const kvg_bytes value = kvg_as_member_value(selection->members, index);
    uint32_t rank = 0;
    for (uint32_t i = 0; i < selection->members->head.count; i++)
        rank += kvg_as_compare(kvg_as_member_value(selection->members, i), value) < (i < ties_end);
    return rank;
}

/* Overwrites the selection's indexes with their ranks. */
static bool turn_into_ranks(kvg_as_selection *selection, kvg_error *err)
{
    const kvg_as_members *members = selection->members;
    if (selection->selector == KVG_AS_KEY_LIST)
        return kvg_fail_protocol(err, KVG_AS_NOT_APPLICABLE, "a list of keys returns no ranks");
    if (selection->count == 1)
        selection->indexes[0] = rank_of_only_member(selection);
    if (selection->count <= 1)
        return true;

    uint32_t *ranks = KVG_NEW(selection->arena, uint32_t, members->head.count, err);
    if (ranks == NULL || !kvg_as_selection_rank(selection, err))
        return false;
    const uint32_t *by_rank = selection->by_rank;
    if ((is_rank_run(selection) || (selection->inverted && !is_index_run(selection))) &&
        !arrange(selection, by_rank, err))
        return false;

    const bool ties_share = ties_share_rank(selection);
    for (uint32_t rank = 0; rank < members->head.count; rank++) {
        const bool tied = ties_share && rank > 0 &&
                          kvg_as_compare(kvg_as_member(members, by_rank[rank - 1]),
                                         kvg_as_member(members, by_rank[rank])) == 0;
        ranks[by_rank[rank]] = tied ? ranks[by_rank[rank - 1]] : rank;
    }
    for (uint32_t i = 0; i < selection->count; i++)
        selection->indexes[i] = ranks[selection->indexes[i]];
    return true;
}

/* Appends the places in selection->indexes, counted from the end if `reversed`. A run of
 * neighbours then still ascends if `as_runs`. */
static void put_places(const kvg_as_selection *selection, bool reversed, bool as_runs,
                       kvg_buffer *out)
{
    const uint32_t *places = selection->indexes, last = selection->members->head.count - 1;
    if (!kvg_as_selects_one(selection->selector))
        kvg_mp_put_array(out, selection->count);
    else if (selection->count == 0)
        kvg_mp_put_int(out, -1);
    for (uint32_t first = 0, end = 1; first < selection->count; first = end++) {
        while (reversed && as_runs && end < selection->count && places[end] == places[end - 1] + 1)
            end++;
        for (uint32_t i = end; i > first; i--)
            kvg_mp_put_uint(out, reversed ? last - places[i - 1] : places[i - 1]);
    }
}

static void put_parts(const kvg_as_selection *selection, kvg_as_part part, kvg_buffer *out)
{
    if (!kvg_as_selects_one(selection->selector))
        kvg_mp_put_array(out, selection->count);
    for (uint32_t i = 0; i < selection->count; i++) {
        const kvg_bytes member = kvg_as_member(selection->members, selection->indexes[i]);
        const kvg_bytes value = kvg_as_member_value(selection->members, selection->indexes[i]);
        kvg_buffer_put(out, part == KVG_AS_BY_VALUE
                                ? value
                                : kvg_bytes_of(member.data, member.size - value.size));
    }
}

static bool put_pairs(kvg_as_selection *selection, uint8_t order, kvg_buffer *out, kvg_error *err)
{
    if (!(order == KVG_AS_ORDERED ? arrange(selection, NULL, err) : arrange_listed(selection, err)))
        return false;
    kvg_as_put(out, (kvg_as_item){.type = KVG_AS_MAP, .order = order, .count = selection->count});
    for (uint32_t i = 0; i < selection->count; i++)
        kvg_buffer_put(out, kvg_as_member(selection->members, selection->indexes[i]));
    return true;
}

bool kvg_as_selection_report(kvg_as_selection *selection, uint64_t returns, kvg_buffer *out,
                             kvg_error *err)
{
    const bool is_map = selection->members->head.type == KVG_AS_MAP;
    switch (returns) {
    case KVG_AS_RETURN_NONE:
        return true;
    case KVG_AS_RETURN_COUNT:
        kvg_mp_put_uint(out, selection->count);
        return true;
    case KVG_AS_RETURN_EXISTS:
        kvg_mp_put_bool(out, selection->count > 0);
        return true;
    case KVG_AS_RETURN_INDEX:
    case KVG_AS_RETURN_REVERSE_INDEX:
        if (selection->selector != KVG_AS_KEY_LIST && !arrange_listed(selection, err))
            return false;
        put_places(selection, returns == KVG_AS_RETURN_REVERSE_INDEX,
                   is_index_run(selection) || kvg_as_is_ordered_list(selection->members), out);
        return true;
    case KVG_AS_RETURN_RANK:
    case KVG_AS_RETURN_REVERSE_RANK:
        if (!turn_into_ranks(selection, err))
            return false;
        put_places(selection, returns == KVG_AS_RETURN_REVERSE_RANK,
                   is_rank_run(selection) || kvg_as_is_ordered_list(selection->members), out);
        return true;
    case KVG_AS_RETURN_KEY:
    case KVG_AS_RETURN_VALUE:
        if (returns == KVG_AS_RETURN_KEY && !is_map)
            break;
        if (!arrange_listed(selection, err))
            return false;
        put_parts(selection, returns == KVG_AS_RETURN_KEY ? KVG_AS_BY_KEY : KVG_AS_BY_VALUE, out);
        return true;
    case KVG_AS_RETURN_PAIRS:
    case KVG_AS_RETURN_UNORDERED_MAP:
    case KVG_AS_RETURN_ORDERED_MAP:
        if (!is_map)
            break;
        return put_pairs(selection,
                         returns == KVG_AS_RETURN_PAIRS         ? KVG_AS_ORDER_AS_IS
                         : returns == KVG_AS_RETURN_ORDERED_MAP ? KVG_AS_ORDERED
                                                                : KVG_AS_UNORDERED,
                         out, err);
    default:
        break;
    }
    return kvg_fail_protocol(err, KVG_AS_NOT_APPLICABLE, "a %s has no such return type",
                             is_map ? "map" : "list");
}
