#include "protocols/aerospike/model/cdt/cdt.h"

#include "protocols/aerospike/model/cdt/request.h"
#include "protocols/aerospike/model/normalize.h"

/* A step's kind: | 0x100 keep an index | 0xc0 create | 0x20 map, 0x10 list | 0x03 how | */
enum {
    STEP_EXPRESSION = 0x04,
    STEP_LIST_INDEX = 0x10,
    STEP_LIST_RANK = 0x11,
    STEP_LIST_VALUE = 0x13,
    STEP_MAP_INDEX = 0x20,
    STEP_MAP_RANK = 0x21,
    STEP_MAP_KEY = 0x22,
    STEP_MAP_VALUE = 0x23,
    STEP_KIND_BITS = 0x3f,
    STEP_CREATE_SHIFT = 6,
};

/* Whether a step makes a member that is missing, and the order of the list or map that it looks
 * in, should that be missing too. */
typedef enum {
    CREATE_NOTHING,
    CREATE_UNORDERED,
    CREATE_PADDED_OR_BY_KEY,
    CREATE_FULLY_ORDERED,
} creation;

typedef struct {
    kvg_as_type type; /* Of what it looks in. */
    kvg_as_selector selector;
    kvg_as_arguments arguments;
    creation creates;
} step;

typedef struct {
    kvg_as_cdt_request request;
    kvg_arena *arena;
    kvg_bytes result;
    size_t work_bytes;
} descent;

static void account(descent *down, const kvg_as_members *members, size_t sorted_members)
{
    enum { BYTES_PER_MEMBER = 16, BYTES_PER_SORTED_MEMBER = 512 };
    down->work_bytes += members->offsets[members->head.count] +
                        (size_t)members->head.count * BYTES_PER_MEMBER +
                        sorted_members * BYTES_PER_SORTED_MEMBER;
}

static bool read_step(kvg_bytes *steps, step *out, kvg_error *err)
{
    uint64_t kind;
    kvg_bytes argument;
    if (!kvg_mp_read_uint(steps, &kind) || !kvg_mp_read_raw(steps, &argument))
        return kvg_fail(err, KVG_INVALID, "a context is malformed");
    *out = (step){
        .type = kind & STEP_MAP_INDEX ? KVG_AS_MAP : KVG_AS_LIST,
        .creates = kind >> STEP_CREATE_SHIFT & 3,
    };
    switch (kind &= STEP_KIND_BITS) {
    case STEP_LIST_INDEX:
    case STEP_MAP_INDEX:
    case STEP_LIST_RANK:
    case STEP_MAP_RANK:
        out->selector = kind & 1 ? KVG_AS_AT_RANK : KVG_AS_AT_INDEX;
        return kvg_mp_read_int(&argument, &out->arguments.position) ||
               kvg_fail(err, KVG_INVALID, "a context's index or rank must be an integer");
    case STEP_MAP_KEY:
    case STEP_LIST_VALUE:
    case STEP_MAP_VALUE:
        out->selector = kind == STEP_MAP_KEY ? KVG_AS_AT_KEY : KVG_AS_EQUAL_VALUE;
        out->arguments.operand = argument;
        return true;
    default:
        return kind & STEP_EXPRESSION
                   ? kvg_as_fail_unsupported(err, "path expressions")
                   : kvg_fail(err, KVG_INVALID, "a context has an unknown kind of step");
    }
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
static bool follow(descent *down, const step *next, const kvg_as_members *parent, uint64_t *index,
                   bool *exists, kvg_error *err)
{
    const bool may_create =
        next->creates != CREATE_NOTHING && down->request.effect == KVG_AS_CREATES;
    const int64_t position = next->arguments.position, count = parent->head.count;
    *exists = false;
    if (may_create && next->type == KVG_AS_LIST && next->selector == KVG_AS_AT_INDEX &&
        (position == count || (position > count && next->creates == CREATE_PADDED_OR_BY_KEY))) {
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

static uint8_t order_to_create(const step *next)
{
    if (next->creates == CREATE_FULLY_ORDERED)
        return next->type == KVG_AS_MAP ? KVG_AS_ORDER_BITS : KVG_AS_ORDERED;
    return next->creates == CREATE_PADDED_OR_BY_KEY && next->type == KVG_AS_MAP ? KVG_AS_ORDERED
                                                                                : KVG_AS_UNORDERED;
}

/* Runs the request at the end of `steps` from `value`, which is empty if it is to be created.
 * *changed is its new form, or stays empty. */
static bool descend(descent *down, kvg_bytes value, kvg_bytes steps, unsigned depth,
                    kvg_bytes *changed, kvg_error *err)
{
    if (depth > KVG_AS_MAX_CONTEXT_STEPS)
        return kvg_fail(err, KVG_TOO_LARGE, "a context may have at most %d steps",
                        KVG_AS_MAX_CONTEXT_STEPS);
    if (steps.size == 0)
        return run_on_target(down, value, depth, changed, err);

    step next;
    if (!read_step(&steps, &next, err))
        return false;
    if (value.size > 0 && kvg_as_peek(value).type != next.type)
        return kvg_fail_protocol(err, KVG_AS_NOT_APPLICABLE, "the context leads into another type");
    kvg_as_members parent;
    uint64_t index;
    bool exists;
    if (!open_members(value, next.type, order_to_create(&next), down->arena, &parent, err) ||
        !follow(down, &next, &parent, &index, &exists, err))
        return false;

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
    kvg_buffer_put(&member, key);
    kvg_buffer_put(&member, new_child);
    return kvg_buffer_finish(&member, &new_child, err) &&
           kvg_as_members_with(&parent, index, exists, new_child, down->arena, changed, err);
}

bool kvg_as_cdt_run(kvg_bytes request, bool may_modify, kvg_bytes value, kvg_arena *arena,
                    kvg_as_cdt_outcome *out, kvg_error *err)
{
    descent down = {.arena = arena};
    *out = (kvg_as_cdt_outcome){0};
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
