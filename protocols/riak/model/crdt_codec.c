/* The stored form of a data type's state, which crdt.h draws. */
#include "protocols/riak/model/crdt.h"

#include "gateway/base/msgpack.h"
#include "protocols/riak/model/hll.h"
#include "protocols/riak/model/integer.h"

enum { NODE_HEAD_ITEMS = 3, MARK_ITEMS = 3, LEAST_NODE_BYTES = 5 };

static void write_node(kvg_buffer *out, kvg_riak_clock clock, const kvg_riak_node *node)
{
    kvg_mp_put_array(out, NODE_HEAD_ITEMS + (size_t)node->child_count);
    kvg_mp_put_uint(out, node->label.kind);
    kvg_mp_put_bin(out, node->label.name);
    kvg_mp_put_array(out, MARK_ITEMS * (size_t)node->mark_count);
    for (size_t i = 0; i < node->mark_count; i++) {
        kvg_riak_dot_write(out, clock, node->marks[i].dot);
        kvg_mp_put_bin(out, node->marks[i].payload);
    }
    for (size_t i = 0; i < node->child_count; i++)
        write_node(out, clock, &node->children[i]);
}

void kvg_riak_crdt_write(kvg_buffer *out, const kvg_riak_crdt *state)
{
    kvg_mp_put_array(out, 2);
    kvg_riak_clock_write(out, state->clock);
    write_node(out, state->clock, &state->root);
}

typedef struct {
    kvg_bytes in;
    kvg_riak_clock clock;
    size_t nodes_left; /* That the input has room for, so that false counts cannot take memory. */
    kvg_arena *arena;
    kvg_error *err;
} reading;

static bool fail_malformed(kvg_error *err)
{
    return kvg_fail(err, KVG_INVALID, "the value is not a data type's state from this server");
}

static bool read_marks(reading *r, kvg_riak_node *node)
{
    uint32_t items;
    if (!kvg_mp_read_array(&r->in, &items) || items % MARK_ITEMS != 0 ||
        items / MARK_ITEMS > r->clock.count)
        return fail_malformed(r->err);
    node->mark_count = items / MARK_ITEMS;
    kvg_riak_mark *marks = KVG_NEW(r->arena, kvg_riak_mark, node->mark_count, r->err);
    if (marks == NULL)
        return false;
    node->marks = marks;
    for (size_t i = 0; i < node->mark_count; i++) {
        if (!kvg_riak_dot_read(&r->in, r->clock, &marks[i].dot) ||
            !kvg_mp_read_bin(&r->in, &marks[i].payload) ||
            (i > 0 && marks[i].dot.actor <= marks[i - 1].dot.actor) ||
            (node->label.kind == KVG_RIAK_HLL && !kvg_riak_sketch_is_valid(marks[i].payload)))
            return fail_malformed(r->err);
        if (node->label.kind == KVG_RIAK_COUNTER &&
            !kvg_riak_integer_read(marks[i].payload, r->arena, &marks[i].payload, r->err))
            return r->err->code == KVG_INVALID && fail_malformed(r->err);
    }
    return true;
}

static bool read_node(reading *r, unsigned depth, kvg_riak_node *node)
{
    uint32_t items;
    uint64_t kind;
    if (depth > KVG_RIAK_MAX_DEPTH || !kvg_mp_read_array(&r->in, &items) ||
        items < NODE_HEAD_ITEMS || items - NODE_HEAD_ITEMS > r->nodes_left ||
        !kvg_mp_read_uint(&r->in, &kind) || kind > KVG_RIAK_MEMBER ||
        !kvg_mp_read_bin(&r->in, &node->label.name))
        return fail_malformed(r->err);
    node->label.kind = (kvg_riak_kind)kind;
    node->child_count = items - NODE_HEAD_ITEMS;
    r->nodes_left -= node->child_count;
    if (!read_marks(r, node))
        return false;
    if (node->child_count == 0)
        return depth == 0 || node->mark_count > 0 || fail_malformed(r->err);

    kvg_riak_node *children = KVG_NEW(r->arena, kvg_riak_node, node->child_count, r->err);
    if (children == NULL)
        return false;
    node->children = children;
    for (size_t i = 0; i < node->child_count; i++) {
        if (!read_node(r, depth + 1, &children[i]))
            return false;
        const kvg_riak_label *label = &children[i].label;
        if (!kvg_riak_kind_may_hold(node->label.kind, label->kind) ||
            (node->label.kind == KVG_RIAK_FLAG && label->name.size > 0) ||
            (i > 0 && kvg_riak_label_compare(&children[i - 1].label, label) >= 0))
            return fail_malformed(r->err);
    }
    return true;
}

bool kvg_riak_crdt_read(kvg_bytes encoded, kvg_riak_kind kind, kvg_arena *arena, kvg_riak_crdt *out,
                        kvg_error *err)
{
    *out = (kvg_riak_crdt){0};
    uint32_t items;
    if (!kvg_mp_read_array(&encoded, &items) || items != 2)
        return fail_malformed(err);
    if (!kvg_riak_clock_read(&encoded, arena, &out->clock, err))
        return err->code == KVG_INVALID && fail_malformed(err);
    reading r = {encoded, out->clock, encoded.size / LEAST_NODE_BYTES, arena, err};
    if (!read_node(&r, 0, &out->root))
        return false;
    return (r.in.size == 0 && out->root.label.kind == kind && out->root.label.name.size == 0) ||
           fail_malformed(err);
}
