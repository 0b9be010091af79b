#include "protocols/aerospike/model/cdt/call.h"

#include "protocols/aerospike/model/normalize.h"

bool kvg_as_cdt_size(kvg_as_cdt_call *call, kvg_error *err)
{
    kvg_mp_put_uint(&call->result, call->target.head.count);
    return true;
}

bool kvg_as_cdt_clear(kvg_as_cdt_call *call, kvg_error *err)
{
    const kvg_buffer empty = kvg_as_members_rewrite(&call->target, 0, 0, call->arena);
    return kvg_buffer_finish(&empty, &call->changed, err);
}

static bool normalize_at(unsigned depth, kvg_bytes value, kvg_arena *arena, kvg_bytes *out,
                         kvg_error *err)
{
    kvg_buffer normal = kvg_buffer_in(arena);
    return kvg_as_normalize((kvg_as_normalizer){.arena = arena, .depth = depth}, value, &normal,
                            err) &&
           kvg_buffer_finish(&normal, out, err);
}

bool kvg_as_cdt_member(const kvg_as_cdt_call *call, kvg_bytes value, kvg_bytes *out, kvg_error *err)
{
    return normalize_at(call->depth + 1, value, call->arena, out, err);
}

bool kvg_as_cdt_items(const kvg_as_cdt_call *call, kvg_as_members *out, kvg_error *err)
{
    const kvg_as_type type = call->target.head.type;
    if (kvg_as_peek(call->arguments.operand).type != type)
        return kvg_fail(err, KVG_INVALID, "the items must be a %s",
                        type == KVG_AS_MAP ? "map" : "list");
    kvg_bytes items;
    return normalize_at(call->depth, call->arguments.operand, call->arena, &items, err) &&
           kvg_as_members_open(items, call->arena, out, err);
}

static bool is_number(kvg_as_item item)
{
    return item.type == KVG_AS_INTEGER || item.type == KVG_AS_FLOAT;
}

bool kvg_as_cdt_sum(kvg_bytes number, kvg_bytes step, bool subtracts, kvg_buffer *out,
                    kvg_error *err)
{
    kvg_as_item by = kvg_as_peek(step);
    if (by.type == KVG_AS_NIL)
        by = (kvg_as_item){.type = KVG_AS_INTEGER, .integer = 1};
    const kvg_as_item start =
        number.size > 0 ? kvg_as_peek(number) : (kvg_as_item){.type = by.type, .integer = 0};
    if (!is_number(start) || !is_number(by))
        return kvg_fail(err, KVG_INVALID, "only a number can be added to a number");
    if (subtracts && by.type == KVG_AS_FLOAT)
        by.real = -by.real;
    else if (subtracts)
        by.integer = (int64_t)(0 - (uint64_t)by.integer);
    kvg_as_put(out, kvg_as_add(start, by));
    return true;
}

bool kvg_as_cdt_relabel(kvg_as_cdt_call *call, kvg_error *err)
{
    kvg_as_members *target = &call->target;
    target->head.order = (uint8_t)call->arguments.order;
    kvg_buffer out = kvg_as_members_rewrite(target, target->head.count, 0, call->arena);
    kvg_buffer_put(&out, kvg_as_members_run(target, 0, target->head.count));
    return kvg_buffer_finish(&out, &call->changed, err);
}
