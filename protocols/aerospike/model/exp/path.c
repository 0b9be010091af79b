/* path.c: selects or replaces all the members that a path leads to, in one pass over the bin. */
#include "protocols/aerospike/model/exp/node.h"
#include "protocols/aerospike/model/normalize.h"

enum { WORK_PER_MEMBER = 16, WORK_PER_BYTE = 8, WIDEST_COUNT = 1 << 16 };

typedef struct {
    kvg_as_evaluation *e;
    const kvg_as_path *path;
    /* A list of what was found, or else a tree like the bin. It is on the heap, so that the arena
     * can be rewound after each member. */
    kvg_buffer out;
    bool lists;
    uint32_t listed;
} walk;

/* Appends a head that has room for any count, and returns where it is. */
static size_t begin_members(walk *w, kvg_as_item head)
{
    const size_t at = w->out.size;
    head.count = WIDEST_COUNT;
    kvg_as_put(&w->out, head);
    return at;
}

static void end_members(walk *w, size_t at, kvg_as_item head, uint32_t count)
{
    if (!w->out.failed)
        kvg_store_be32(w->out.data + at + 1, count + (head.order != KVG_AS_UNORDERED));
}

static bool pass_over(const walk *w, kvg_as_result result, const char *why)
{
    return !w->e->failed && (w->path->flags & KVG_AS_PATH_NO_FAIL ||
                             kvg_fail_protocol(w->e->err, result, "a path %s", why));
}

static bool can_enter(const kvg_as_step *step, kvg_bytes value)
{
    const kvg_as_type type = kvg_as_peek(value).type;
    return step->selector != KVG_AS_SELECT_NOTHING ? type == step->type
                                                   : type == KVG_AS_LIST || type == KVG_AS_MAP;
}

/* *out tells for each member whether the step picks it, and is NULL if it picks all. */
static bool pick(const walk *w, const kvg_as_step *step, const kvg_as_members *members,
                 const bool **out)
{
    kvg_error *err = w->e->err;
    kvg_as_selection found;
    *out = NULL;
    if (step->selector == KVG_AS_SELECT_NOTHING)
        return true;
    /* An index or rank that no member has is a branch with nothing on it. */
    if (!kvg_as_select(members, step->selector, &step->arguments, w->e->arena, &found, err) &&
        err->code != KVG_PROTOCOL)
        return false;
    if (step->selector != KVG_AS_KEY_LIST)
        found.count = KVG_MIN(found.count, 1);
    w->e->work_bytes += WORK_PER_BYTE * step->arguments.operand.size +
                        KVG_AS_WORK_PER_SORTED_MEMBER * found.sorted_members;
    return (*out = kvg_as_selection_mask(&found, err)) != NULL;
}

static bool passes(const walk *w, const kvg_as_node *filter, bool *out)
{
    kvg_as_item truth = {.type = KVG_AS_BOOLEAN, .boolean = true};
    const bool known = filter == NULL || kvg_as_evaluate_item(w->e, filter, &truth);
    *out = known && truth.boolean;
    return known || pass_over(w, KVG_AS_PARAMETER, "has a filter that is unknown for a member");
}

/* A member that the last step leads to. *kept tells whether it goes in the tree. */
static bool arrive(walk *w, kvg_bytes key, kvg_bytes value, bool *kept)
{
    const uint64_t flags = w->path->flags;
    if (w->lists) {
        if (flags & KVG_AS_PATH_KEYS && key.size > 0) {
            kvg_buffer_put(&w->out, key);
            w->listed++;
        }
        if (flags & KVG_AS_PATH_VALUES) {
            kvg_buffer_put(&w->out, value);
            w->listed++;
        }
        return true;
    }

    kvg_as_exp_value made = kvg_as_exp_value_of(value);
    if (w->path->replacement != NULL)
        made = kvg_as_evaluate(w->e, w->path->replacement);
    if (made.state == KVG_AS_UNKNOWN) {
        if (!pass_over(w, KVG_AS_PARAMETER, "has a new value that is unknown for a member"))
            return false;
        made = kvg_as_exp_value_of(value);
    }
    if ((*kept = made.state != KVG_AS_REMOVAL)) {
        kvg_buffer_put(&w->out, key);
        kvg_as_exp_put(&w->out, &made);
    }
    return kvg_as_check_size(w->out.size / 2, w->e->err);
}

static bool descend(walk *w, kvg_bytes value, size_t depth);

static bool visit(walk *w, const kvg_as_members *members, uint32_t index, bool picked, size_t depth,
                  bool *kept)
{
    const kvg_as_path *path = w->path;
    const kvg_bytes member = kvg_as_member(members, index);
    const kvg_bytes value = kvg_as_member_value(members, index);
    const kvg_bytes key = kvg_bytes_of(member.data, member.size - value.size);
    if (picked) {
        w->e->loop[KVG_AS_LOOP_KEY] = kvg_as_exp_value_of(key);
        w->e->loop[KVG_AS_LOOP_VALUE] = kvg_as_exp_value_of(value);
        w->e->loop[KVG_AS_LOOP_INDEX] = kvg_as_exp_integer(index);
        if (!passes(w, path->steps[depth].filter, &picked))
            return false;
    }
    if (picked && depth + 1 == path->count)
        return arrive(w, key, value, kept);

    const bool enters = picked && can_enter(&path->steps[depth + 1].pick, value);
    if (picked && !enters && !pass_over(w, KVG_AS_INCOMPATIBLE_TYPE, "leads into another type"))
        return false;
    *kept = !w->lists && (enters || path->replacement != NULL);
    if (*kept)
        kvg_buffer_put(&w->out, enters ? key : member);
    return !enters || descend(w, value, depth + 1);
}

static bool descend(walk *w, kvg_bytes value, size_t depth)
{
    kvg_as_evaluation *e = w->e;
    kvg_as_members members;
    const bool *picked;
    if (!kvg_as_members_open(value, e->arena, &members, e->err) ||
        !pick(w, &w->path->steps[depth].pick, &members, &picked) ||
        !kvg_as_check_work(e->work_bytes += value.size + WORK_PER_MEMBER * members.head.count,
                           e->err))
        return false;

    const size_t head_at = w->lists ? 0 : begin_members(w, members.head);
    const kvg_arena_mark mark = kvg_arena_save(e->arena);
    uint32_t count = 0;
    for (uint32_t i = 0; i < members.head.count; i++) {
        bool kept = false;
        if (!visit(w, &members, i, picked == NULL || picked[i], depth, &kept))
            return false;
        count += kept;
        kvg_arena_rewind(e->arena, mark);
    }
    if (!w->lists)
        end_members(w, head_at, members.head, count);
    return true;
}

/* Normalizing narrows the heads, and sorts the ordered lists whose members have changed. */
static bool follow(walk *w, kvg_bytes value, kvg_bytes *out)
{
    kvg_as_evaluation *e = w->e;
    const kvg_as_item list = {.type = KVG_AS_LIST};
    if (w->lists)
        begin_members(w, list);
    if (!descend(w, value, 0))
        return false;
    if (w->lists)
        end_members(w, 0, list, w->listed);

    kvg_bytes made;
    kvg_buffer normal = kvg_buffer_in(e->arena);
    e->work_bytes += WORK_PER_BYTE * w->out.size;
    return kvg_buffer_finish(&w->out, &made, e->err) &&
           kvg_as_normalize((kvg_as_normalizer){.arena = e->arena, .repairs = true}, made, &normal,
                            e->err) &&
           kvg_buffer_finish(&normal, out, e->err);
}

bool kvg_as_path_follow(kvg_as_evaluation *e, const kvg_as_path *path, kvg_bytes value,
                        kvg_as_outcome *out)
{
    const bool replaces = path->replacement != NULL;
    walk w = {e, path, .lists = !replaces && path->flags & (KVG_AS_PATH_KEYS | KVG_AS_PATH_VALUES)};
    *out = (kvg_as_outcome){0};
    if (value.size == 0)
        return true;
    if (!can_enter(&path->steps[0].pick, value))
        return pass_over(&w, KVG_AS_INCOMPATIBLE_TYPE, "starts in another type");

    kvg_as_exp_value outer_loop[KVG_AS_LOOP_PARTS];
    memcpy(outer_loop, e->loop, sizeof outer_loop);
    const bool ok = follow(&w, value, replaces ? &out->value : &out->result);
    memcpy(e->loop, outer_loop, sizeof outer_loop);
    kvg_buffer_free(&w.out);
    return ok;
}

bool kvg_as_path_run(const kvg_as_exp *path, const kvg_as_subject *subject, kvg_bytes value,
                     kvg_as_outcome *out, kvg_error *err)
{
    kvg_as_evaluation e;
    if (!kvg_as_evaluation_start(path, subject, &e, err) ||
        !kvg_as_path_follow(&e, path->root->path, value, out))
        return false;
    out->work_bytes = e.work_bytes;
    return true;
}
