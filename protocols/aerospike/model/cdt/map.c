/* map.c: the operations that add to a map. */
#include "protocols/aerospike/model/cdt/call.h"
#include "protocols/aerospike/model/normalize.h"

static bool flags_allow(const kvg_as_cdt_call *call, bool exists)
{
    return !(call->arguments.flags & (exists ? KVG_AS_ONLY_CREATE : KVG_AS_ONLY_UPDATE));
}

/* Merges in the pairs, which are sorted, and tells the map's new size. */
static bool merge(kvg_as_cdt_call *call, const kvg_as_members *pairs, kvg_error *err)
{
    const kvg_as_members *map = &call->target;
    uint32_t new_count = map->head.count, at;
    for (uint32_t i = 0; i < pairs->head.count; i++) {
        const bool exists = kvg_as_members_find(map, kvg_as_member(pairs, i), &at);
        if (flags_allow(call, exists))
            new_count += !exists;
        else if (!kvg_as_cdt_forbid(call, exists ? KVG_AS_ELEMENT_EXISTS : KVG_AS_ELEMENT_NOT_FOUND,
                                    exists ? "the map has that key" : "the map lacks that key",
                                    err))
            return false;
        else if (!(call->arguments.flags & KVG_AS_PARTIAL))
            return kvg_as_cdt_size(call, err);
    }

    kvg_buffer out =
        kvg_as_members_rewrite(map, new_count, pairs->offsets[pairs->head.count], call->arena);
    uint32_t copied = 0;
    for (uint32_t i = 0; i < pairs->head.count; i++) {
        const bool exists = kvg_as_members_find(map, kvg_as_member(pairs, i), &at);
        if (!flags_allow(call, exists))
            continue;
        kvg_buffer_put(&out, kvg_as_members_run(map, copied, at));
        kvg_buffer_put(&out, kvg_as_member(pairs, i));
        copied = at + exists;
    }
    kvg_buffer_put(&out, kvg_as_members_run(map, copied, map->head.count));
    kvg_mp_put_uint(&call->result, new_count);
    return kvg_buffer_finish(&out, &call->changed, err);
}

/* Starts a pair with the operand. */
static bool put_key(const kvg_as_cdt_call *call, kvg_buffer *pair, kvg_error *err)
{
    if (!kvg_as_is_map_key(kvg_as_peek(call->arguments.operand).type))
        return kvg_fail(err, KVG_INVALID, "a map's keys must be integers, strings or blobs");
    return kvg_as_normalize((kvg_as_normalizer){.arena = call->arena}, call->arguments.operand,
                            pair, err);
}

bool kvg_as_map_put(kvg_as_cdt_call *call, kvg_error *err)
{
    kvg_buffer pair = kvg_buffer_in(call->arena);
    kvg_bytes value, body;
    if (!put_key(call, &pair, err) || !kvg_as_cdt_member(call, call->arguments.second, &value, err))
        return false;
    kvg_buffer_put(&pair, value);
    kvg_as_members pairs;
    return kvg_buffer_finish(&pair, &body, err) &&
           kvg_as_members_index((kvg_as_item){.type = KVG_AS_MAP, .count = 1}, body, call->arena,
                                &pairs, err) &&
           merge(call, &pairs, err);
}

bool kvg_as_map_put_items(kvg_as_cdt_call *call, kvg_error *err)
{
    kvg_as_members pairs;
    return kvg_as_cdt_items(call, &pairs, err) && merge(call, &pairs, err);
}

static bool add_to_value(kvg_as_cdt_call *call, bool subtracts, kvg_error *err)
{
    const kvg_as_members *map = &call->target;
    kvg_buffer pair = kvg_buffer_in(call->arena);
    uint32_t at;
    const bool exists = kvg_as_members_find(map, call->arguments.operand, &at);
    kvg_bytes sum, member;
    if (!put_key(call, &pair, err) ||
        !kvg_as_cdt_sum(exists ? kvg_as_member_value(map, at) : (kvg_bytes){0},
                        call->arguments.second, subtracts, &call->result, err) ||
        !kvg_buffer_finish(&call->result, &sum, err))
        return false;
    kvg_buffer_put(&pair, sum);
    return kvg_buffer_finish(&pair, &member, err) &&
           kvg_as_members_with(map, at, exists, member, call->arena, &call->changed, err);
}

bool kvg_as_map_increment(kvg_as_cdt_call *call, kvg_error *err)
{
    return add_to_value(call, false, err);
}

bool kvg_as_map_decrement(kvg_as_cdt_call *call, kvg_error *err)
{
    return add_to_value(call, true, err);
}
