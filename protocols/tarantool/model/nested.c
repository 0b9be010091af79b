/* MessagePack counts members, not bytes, so only the head of the innermost container changes:
 *
 *   before | head | members before | REMOVED -> ADDED | after */
#include "protocols/tarantool/model/nested.h"

typedef struct {
    kvg_bytes parent;   /* From its head to the field's end. */
    kvg_tnt_step step;  /* The last. */
    kvg_bytes member;   /* Likewise, if it exists. */
    const uint8_t *key; /* Its key, in a map. */
} place;

static bool next_step(const kvg_tnt_operation *operation, kvg_tnt_path *path, kvg_tnt_step *out,
                      kvg_error *err)
{
    const bool read = kvg_tnt_path_next(path, out);
    if (read && out->kind != KVG_TNT_STEP_EACH)
        return true;
    path->at -= read ? strlen("*]") : 0;
    return kvg_tnt_fail_path(operation, path, err);
}

static bool locate(const kvg_tnt_operation *operation, kvg_bytes field, place *out, kvg_error *err)
{
    kvg_tnt_path path = {operation->name, operation->path_start};
    *out = (place){.member = field};
    for (kvg_tnt_step step; next_step(operation, &path, &step, err);) {
        if (step.kind == KVG_TNT_STEP_END)
            return true;
        if (out->member.size == 0)
            return kvg_tnt_fail_no_field(operation, err);
        out->parent = out->member;
        out->step = step;
        if (!kvg_tnt_step_into(&out->member, &step, &out->key))
            out->member = (kvg_bytes){0};
    }
    return false;
}

typedef struct {
    const uint8_t *from, *to; /* The bytes that go. */
    int64_t more_members;
    kvg_bytes key, value; /* What comes, if not empty. */
} change;

static bool plan_addition(const kvg_tnt_operation *operation, const place *at, kvg_mp_item parent,
                          change *out, kvg_error *err)
{
    const bool by_key = at->step.kind == KVG_TNT_STEP_KEY;
    if (at->member.size > 0 && parent.type == KVG_MP_MAP)
        return kvg_tnt_fail_field(operation, "the key exists already", err);
    if (parent.type != (by_key ? KVG_MP_MAP : KVG_MP_ARRAY))
        return kvg_tnt_fail_field(operation,
                                  by_key ? "can not access by key a non-map field"
                                         : "can not access by index a non-array field",
                                  err);
    if (!by_key && at->step.index > parent.count)
        return kvg_tnt_fail_no_field(operation, err);
    const uint8_t *where =
        at->member.size > 0 ? at->member.data : at->parent.data + kvg_mp_measure(at->parent, 1);
    *out = (change){where, where, 1, at->step.key, operation->argument};
    return true;
}

static bool plan(const kvg_tnt_operation *operation, const place *at, kvg_mp_item parent,
                 kvg_arena *arena, change *out, kvg_error *err)
{
    const char symbol = operation->symbol[0];
    if (symbol == '!' || (symbol == '=' && at->member.size == 0))
        return plan_addition(operation, at, parent, out, err);
    if (at->member.size == 0)
        return kvg_tnt_fail_no_field(operation, err);
    *out = (change){.from = at->member.data, .value = operation->argument};
    size_t count = 1;
    if (symbol == '#') {
        if (parent.type == KVG_MP_MAP && operation->operand.uint != 1)
            return kvg_tnt_fail_field(operation, "can delete only 1 field from a map in a row",
                                      err);
        if (parent.type == KVG_MP_MAP)
            out->from = at->key;
        else
            count = KVG_MIN(operation->operand.uint, parent.count - at->step.index);
        out->more_members = -(int64_t)count;
        out->value = (kvg_bytes){0};
    }
    out->to = at->member.data + kvg_mp_measure(at->member, count);
    return symbol == '#' || symbol == '=' ||
           kvg_tnt_compute(operation, at->member, arena, &out->value, err);
}

static void put_between(kvg_buffer *out, const uint8_t *from, const uint8_t *to)
{
    kvg_buffer_put(out, kvg_bytes_of(from, (size_t)(to - from)));
}

bool kvg_tnt_update_nested(const kvg_tnt_operation *operation, kvg_bytes old, kvg_arena *arena,
                           kvg_bytes *out, kvg_error *err)
{
    enum { HEADS_BYTES = 16 };
    place at;
    if (!locate(operation, old, &at, err))
        return false;
    kvg_mp_item parent = {0};
    const size_t head_bytes = kvg_mp_peek(at.parent, &parent);
    change planned = {0};
    if (!plan(operation, &at, parent, arena, &planned, err))
        return false;

    kvg_buffer field = kvg_buffer_in(arena);
    kvg_buffer_reserve(&field, old.size + planned.key.size + planned.value.size + HEADS_BYTES);
    put_between(&field, old.data, at.parent.data);
    (parent.type == KVG_MP_MAP ? kvg_mp_put_map : kvg_mp_put_array)(
        &field, (size_t)(parent.count + planned.more_members));
    put_between(&field, at.parent.data + head_bytes, planned.from);
    if (planned.key.size > 0)
        kvg_mp_put_str(&field, planned.key);
    kvg_buffer_put(&field, planned.value);
    put_between(&field, planned.to, old.data + old.size);
    return kvg_buffer_finish(&field, out, err);
}
