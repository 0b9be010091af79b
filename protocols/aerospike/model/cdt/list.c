/* list.c: the operations that add to a list, or rearrange it. */
#include "protocols/aerospike/model/cdt/call.h"

enum { SORT_DESCENDING = 1, SORT_DROP_DUPLICATES = 2 };

static bool is_ordered(const kvg_as_cdt_call *call)
{
    return call->target.head.order != KVG_AS_UNORDERED;
}

static bool require_unordered(const kvg_as_cdt_call *call, kvg_error *err)
{
    return !is_ordered(call) || kvg_fail_protocol(err, KVG_AS_NOT_APPLICABLE,
                                                  "an ordered list chooses its members' places");
}

/* The index to write at, which may lie past the end. *allowed is false if the write is skipped. */
static bool write_index(const kvg_as_cdt_call *call, uint64_t *index, bool *allowed, kvg_error *err)
{
    const int64_t count = call->target.head.count, position = call->arguments.position;
    *index = (uint64_t)(position < 0 ? position + count : position);
    *allowed =
        position >= -count && (position <= count || !(call->arguments.flags & KVG_AS_LIST_BOUNDED));
    return *allowed ||
           kvg_as_cdt_forbid(call, KVG_AS_NOT_APPLICABLE, "the index is outside the list", err);
}

/* New members, on their way into the target. */
typedef struct {
    kvg_as_members items;
    const uint32_t *sorted; /* NULL unless the target is ordered or the items must be unique. */
    bool *skipped;          /* For each item; NULL if none is. */
    uint32_t count;         /* Of those not skipped. */
} addition;

static void skip_item(addition *adding, uint32_t index)
{
    adding->count -= !adding->skipped[index];
    adding->skipped[index] = true;
}

/* Skips the items that repeat an earlier one or a member. */
static bool skip_duplicates(const kvg_as_cdt_call *call, addition *adding, kvg_error *err)
{
    const kvg_as_members *items = &adding->items;
    const uint32_t *sorted = adding->sorted;
    if ((adding->skipped = KVG_NEW(call->arena, bool, items->head.count, err)) == NULL)
        return false;
    for (uint32_t i = 1; i < items->head.count; i++)
        if (kvg_as_compare(kvg_as_member(items, sorted[i - 1]), kvg_as_member(items, sorted[i])) ==
            0)
            skip_item(adding, sorted[i]);
    const uint32_t distinct = adding->count;
    if (distinct < items->head.count &&
        !kvg_as_cdt_forbid(call, KVG_AS_NOT_APPLICABLE, "the items repeat a value", err))
        return false;

    for (uint32_t i = 0; i < call->target.head.count; i++) {
        const kvg_bytes member = kvg_as_member(&call->target, i);
        const uint32_t at = kvg_as_members_below(items, KVG_AS_BY_VALUE, sorted, member, false);
        if (at < items->head.count && kvg_as_compare(kvg_as_member(items, sorted[at]), member) == 0)
            skip_item(adding, sorted[at]);
    }
    if (adding->count < distinct &&
        !kvg_as_cdt_forbid(call, KVG_AS_ELEMENT_EXISTS, "the list has that value", err))
        return false;
    if (adding->count < items->head.count && !(call->arguments.flags & KVG_AS_PARTIAL))
        adding->count = 0;
    return true;
}

static bool write_addition(kvg_as_cdt_call *call, const addition *adding, uint64_t index,
                           kvg_error *err)
{
    const kvg_as_members *list = &call->target, *items = &adding->items;
    const uint32_t count = list->head.count;
    const uint64_t padding = index > count ? index - count : 0;
    const uint32_t new_count = (uint32_t)(count + padding + adding->count);
    kvg_buffer out =
        kvg_as_members_rewrite(list, new_count, items->offsets[items->head.count], call->arena);

    uint32_t copied = is_ordered(call) ? 0 : (uint32_t)(index - padding);
    kvg_buffer_put(&out, kvg_as_members_run(list, 0, copied));
    if (!kvg_as_pad(&out, padding, err))
        return false;
    for (uint32_t i = 0; i < items->head.count; i++) {
        const uint32_t next = is_ordered(call) ? adding->sorted[i] : i;
        const kvg_bytes item = kvg_as_member(items, next);
        if (adding->skipped != NULL && adding->skipped[next])
            continue;
        if (is_ordered(call)) {
            const uint32_t place = kvg_as_members_below(list, KVG_AS_BY_VALUE, NULL, item, true);
            kvg_buffer_put(&out, kvg_as_members_run(list, copied, place));
            copied = place;
        }
        kvg_buffer_put(&out, item);
    }
    kvg_buffer_put(&out, kvg_as_members_run(list, copied, count));
    kvg_mp_put_uint(&call->result, new_count);
    return kvg_buffer_finish(&out, &call->changed, err);
}

static bool read_items(const kvg_as_cdt_call *call, bool many, kvg_as_members *out, kvg_error *err)
{
    if (many)
        return kvg_as_cdt_items(call, out, err);
    kvg_bytes item;
    return kvg_as_cdt_member(call, call->arguments.operand, &item, err) &&
           kvg_as_members_index((kvg_as_item){.type = KVG_AS_LIST, .count = 1}, item, call->arena,
                                out, err);
}

/* Adds the operand, or with `many` its members, and tells the list's new size. */
static bool add_at(kvg_as_cdt_call *call, uint64_t index, bool many, kvg_error *err)
{
    const bool unique = call->arguments.flags & KVG_AS_LIST_UNIQUE;
    addition adding = {0};
    if (!read_items(call, many, &adding.items, err))
        return false;
    adding.count = adding.items.head.count;
    if (unique || is_ordered(call)) {
        adding.sorted = kvg_as_members_sort(&adding.items, KVG_AS_BY_VALUE, call->arena, err);
        if (adding.sorted == NULL || (unique && !skip_duplicates(call, &adding, err)))
            return false;
    }
    return adding.count > 0 ? write_addition(call, &adding, index, err)
                            : kvg_as_cdt_size(call, err);
}

bool kvg_as_list_append(kvg_as_cdt_call *call, kvg_error *err)
{
    return add_at(call, call->target.head.count, false, err);
}

bool kvg_as_list_append_items(kvg_as_cdt_call *call, kvg_error *err)
{
    return add_at(call, call->target.head.count, true, err);
}

static bool insert(kvg_as_cdt_call *call, bool many, kvg_error *err)
{
    uint64_t index;
    bool allowed;
    if (!require_unordered(call, err) || !write_index(call, &index, &allowed, err))
        return false;
    return allowed ? add_at(call, index, many, err) : kvg_as_cdt_size(call, err);
}

bool kvg_as_list_insert(kvg_as_cdt_call *call, kvg_error *err)
{
    return insert(call, false, err);
}

bool kvg_as_list_insert_items(kvg_as_cdt_call *call, kvg_error *err)
{
    return insert(call, true, err);
}

static bool replace_at(kvg_as_cdt_call *call, uint64_t index, kvg_bytes value, kvg_error *err)
{
    const kvg_as_members *list = &call->target;
    if (call->arguments.flags & KVG_AS_LIST_UNIQUE)
        for (uint32_t i = 0; i < list->head.count; i++)
            if (i != index && kvg_as_compare(kvg_as_member(list, i), value) == 0)
                return kvg_as_cdt_forbid(call, KVG_AS_ELEMENT_EXISTS, "the list has that value",
                                         err);
    return kvg_as_members_with(list, index, true, value, call->arena, &call->changed, err);
}

bool kvg_as_list_set(kvg_as_cdt_call *call, kvg_error *err)
{
    uint64_t index;
    bool allowed;
    kvg_bytes value;
    return require_unordered(call, err) && write_index(call, &index, &allowed, err) &&
           kvg_as_cdt_member(call, call->arguments.operand, &value, err) &&
           (!allowed || replace_at(call, index, value, err));
}

bool kvg_as_list_increment(kvg_as_cdt_call *call, kvg_error *err)
{
    uint64_t index;
    bool allowed;
    if (!write_index(call, &index, &allowed, err))
        return false;
    if (!allowed)
        return true;
    const kvg_bytes number = index < call->target.head.count
                                 ? kvg_as_member(&call->target, (uint32_t)index)
                                 : (kvg_bytes){0};
    kvg_bytes sum;
    if (!kvg_as_cdt_sum(number, call->arguments.operand, false, &call->result, err) ||
        !kvg_buffer_finish(&call->result, &sum, err) || !replace_at(call, index, sum, err))
        return false;
    if (call->changed.size == 0) /* The flags skipped it, so there is no sum to tell. */
        call->result.size = 0;
    return true;
}

static bool rewrite_sorted(kvg_as_cdt_call *call, uint8_t order, uint64_t flags, kvg_error *err)
{
    kvg_as_members list = call->target;
    uint32_t *sorted = kvg_as_members_sort(&list, KVG_AS_BY_VALUE, call->arena, err);
    if (sorted == NULL)
        return false;
    call->sorted_members += list.head.count;
    uint32_t kept = 0;
    for (uint32_t i = 0; i < list.head.count; i++)
        if (kept == 0 || !(flags & SORT_DROP_DUPLICATES) ||
            kvg_as_compare(kvg_as_member(&list, sorted[kept - 1]),
                           kvg_as_member(&list, sorted[i])) != 0)
            sorted[kept++] = sorted[i];

    const bool descending = flags & SORT_DESCENDING && order == KVG_AS_UNORDERED;
    list.head.order = order;
    kvg_buffer out = kvg_as_members_rewrite(&list, kept, 0, call->arena);
    for (uint32_t i = 0; i < kept; i++)
        kvg_buffer_put(&out, kvg_as_member(&list, sorted[descending ? kept - 1 - i : i]));
    return kvg_buffer_finish(&out, &call->changed, err);
}

bool kvg_as_list_sort(kvg_as_cdt_call *call, kvg_error *err)
{
    return rewrite_sorted(call, call->target.head.order, call->arguments.flags, err);
}

bool kvg_as_list_set_order(kvg_as_cdt_call *call, kvg_error *err)
{
    return call->arguments.order & KVG_AS_ORDERED ? rewrite_sorted(call, KVG_AS_ORDERED, 0, err)
                                                  : kvg_as_cdt_relabel(call, err);
}
