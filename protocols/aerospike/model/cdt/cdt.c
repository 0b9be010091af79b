/* cdt.c: operations on lists and maps, which Aerospike calls collection data types. */
#include "protocols/aerospike/model/cdt/request.h"
#include "protocols/aerospike/model/cdt/step.h"
#include "protocols/aerospike/model/normalize.h"

typedef struct {
    kvg_as_cdt_request request;
    kvg_arena *arena;
    kvg_bytes result;
    size_t work_bytes;
} descent;

static void account(descent *down, const kvg_as_members *members, size_t sorted_members)
{
    enum { BYTES_PER_MEMBER = 16 };
    down->work_bytes += members->offsets[members->head.count] +
                        (size_t)members->head.count * BYTES_PER_MEMBER +
                        sorted_members * KVG_AS_WORK_PER_SORTED_MEMBER;
}

/* With `value` empty, the members are those of a new list or map. */
static bool open_members(kvg_bytes value, kvg_as_type type, uint8_t new_order, kvg_arena *arena,
                         kvg_as_members *out, kvg_error *err)
{
    return value.size > 0 ? kvg_as_members_open(value, arena, out, err)
                          : kvg_as_members_index((kvg_as_item){.type = type, .order = new_order},
                                                 value, arena, out, err);
}

static bool select_and_report(kvg_as_cdt_call *call, const kvg_as_cdt_request *request,
                              kvg_error *err)
{
    kvg_as_selection selection;
    if (!kvg_as_select(&call->target, request->selector, &call->arguments, call->arena, &selection,
                       err))
        return false;
    if (request->effect == KVG_AS_REMOVES && selection.count > 0 &&
        !kvg_as_selection_remove(&selection, &call->changed, err))
        return false;
    const uint64_t returns = call->arguments.returns & ~(uint64_t)KVG_AS_INVERTED;
    const bool reported = kvg_as_selection_report(&selection, returns, &call->result, err);
    call->sorted_members = selection.sorted_members;
    return reported;
}

static bool run_on_target(descent *down, kvg_bytes value, unsigned depth, kvg_bytes *changed,
                          kvg_error *err)
{
    const kvg_as_cdt_request *request = &down->request;
    if (value.size > 0 ? kvg_as_peek(value).type != request->type
                       : request->effect == KVG_AS_REARRANGES)
        return kvg_fail_protocol(err, KVG_AS_INCOMPATIBLE_TYPE, "the operation needs a %s",
                                 request->type == KVG_AS_MAP ? "map" : "list");
    kvg_as_cdt_call call = {
        .arguments = request->arguments,
        .depth = depth,
        .arena = down->arena,
        .result = kvg_buffer_in(down->arena),
    };
    if (!open_members(value, request->type, (uint8_t)call.arguments.order, down->arena,
                      &call.target, err) ||
        !(request->action ? request->action(&call, err) : select_and_report(&call, request, err)))
        return false;
    /* A write that adds nothing still creates its list or map. */
    if (value.size == 0 && call.changed.size == 0 && !kvg_as_cdt_clear(&call, err))
        return false;
    account(down, &call.target, call.sorted_members);
    *changed = call.changed;
    return kvg_buffer_finish(&call.result, &down->result, err);
}

/* Finds the member that the step leads to, or, with *exists false, the place to make it. */
static bool follow(descent *down, const kvg_as_step *next, const kvg_as_members *parent,
                   uint64_t *index, bool *exists, kvg_error *err)
{
    const bool may_create =
        next->creates != KVG_AS_CREATE_NOTHING && down->request.effect != KVG_AS_READS;
    const int64_t position = next->arguments.position, count = parent->head.count;
    *exists = false;
    const bool passes_end =
        next->creates == KVG_AS_CREATE_PADDED_OR_BY_KEY || kvg_as_is_ordered_list(parent);
    if (may_create && next->type == KVG_AS_LIST && next->selector == KVG_AS_AT_INDEX &&
        (position == count || (position > count && passes_end))) {
        *index = (uint64_t)position;
        return true;
    }
    kvg_as_selection found;
    if (!kvg_as_select(parent, next->selector, &next->arguments, down->arena, &found, err))
        return false;
    account(down, parent, found.sorted_members);
    if (found.count > 0) {
        *exists = true;
        *index = found.indexes[0];
        return true;
    }
    const kvg_bytes key = next->arguments.operand;
    if (!may_create || next->selector != KVG_AS_AT_KEY || !kvg_as_is_map_key(kvg_as_peek(key).type))
        return kvg_fail_protocol(err, KVG_AS_NOT_APPLICABLE, "the context leads to no member");
    *index = kvg_as_members_below(parent, KVG_AS_BY_KEY, NULL, key, false);
    return true;
}

static uint8_t order_to_create(const kvg_as_step *next)
{
    if (next->creates == KVG_AS_CREATE_FULLY_ORDERED)
        return next->type == KVG_AS_MAP ? KVG_AS_ORDER_BITS : KVG_AS_ORDERED;
    return next->creates == KVG_AS_CREATE_PADDED_OR_BY_KEY && next->type == KVG_AS_MAP
               ? KVG_AS_ORDERED
               : KVG_AS_UNORDERED;
}

/* Runs the request at the end of `steps` from `value`, which is empty if it is to be created.
 * *changed is its new form, or stays empty. */
static bool descend(descent *down, kvg_bytes value, kvg_bytes steps, unsigned depth,
                    kvg_bytes *changed, kvg_error *err)
{
    if (!kvg_as_check_step_count(depth, err))
        return false;
    if (steps.size == 0)
        return run_on_target(down, value, depth, changed, err);

    kvg_as_step next;
    if (!kvg_as_step_read(&steps, &next, err))
        return false;
    if (next.keeps_index && depth > 0)
        return kvg_fail(err, KVG_INVALID, "a nested list or map cannot keep an index");
    if (kvg_as_step_branches(&next))
        return kvg_fail(err, KVG_INVALID, "only a path may have a step that picks several members");
    if (value.size > 0 && kvg_as_peek(value).type != next.type)
        return kvg_fail_protocol(err, KVG_AS_NOT_APPLICABLE, "the context leads into another type");
    kvg_as_members parent;
    uint64_t index;
    bool exists;
    if (!open_members(value, next.type, order_to_create(&next), down->arena, &parent, err) ||
        !follow(down, &next, &parent, &index, &exists, err))
        return false;

    if (!exists && down->request.effect != KVG_AS_CREATES)
        return true;

    kvg_bytes key = next.type == KVG_AS_MAP ? next.arguments.operand : (kvg_bytes){0};
    kvg_bytes child = {0}, new_child = {0};
    if (exists) {
        child = kvg_as_member_value(&parent, (uint32_t)index);
        key = kvg_as_member(&parent, (uint32_t)index);
        key.size -= child.size;
    }
    if (!descend(down, child, steps, depth + 1, &new_child, err))
        return false;
    if (new_child.size == 0)
        return true;
    kvg_buffer member = kvg_buffer_in(down->arena);
    if (key.size > 0 &&
        !kvg_as_normalize((kvg_as_normalizer){.arena = down->arena}, key, &member, err))
        return false;
    kvg_buffer_put(&member, new_child);
    return kvg_buffer_finish(&member, &new_child, err) &&
           kvg_as_members_with(&parent, index, exists, new_child, down->arena, changed, err);
}

bool kvg_as_cdt_run(kvg_bytes request, bool may_modify, kvg_bytes value, kvg_arena *arena,
                    kvg_as_outcome *out, kvg_error *err)
{
    descent down = {.arena = arena};
    *out = (kvg_as_outcome){0};
    if (!kvg_as_cdt_request_read(request, &down.request, err))
        return false;
    const kvg_as_effect effect = down.request.effect;
    if (effect != KVG_AS_READS && !may_modify)
        return kvg_fail(err, KVG_INVALID, "a write to a list or map was sent as a read");
    if (value.size == 0 && (effect == KVG_AS_READS || effect == KVG_AS_REMOVES))
        return true;
    if (!descend(&down, value, down.request.steps, 0, &out->value, err))
        return false;
    out->result = down.result;
    out->work_bytes = down.work_bytes + out->value.size;
    return true;
}
