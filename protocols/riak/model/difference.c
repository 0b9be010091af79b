#include "protocols/riak/model/difference.h"

#include <xxhash.h>

#include "protocols/riak/model/integer.h"

static uint64_t mix(uint64_t digest, kvg_bytes bytes)
{
    return XXH3_64bits_withSeed(bytes.data, bytes.size, digest);
}

kvg_riak_kind kvg_riak_object_kind(const kvg_riak_object *object)
{
    kvg_riak_kind kind = KVG_RIAK_NO_DATATYPE;
    for (size_t i = 0; kind == KVG_RIAK_NO_DATATYPE && i < object->count; i++)
        kind = kvg_riak_content_kind(&object->siblings[i].content);
    return kind;
}

uint64_t kvg_riak_siblings_digest(const kvg_riak_object *object, kvg_riak_kind but)
{
    uint64_t sum = 0;
    for (size_t i = 0; i < object->count; i++) {
        const kvg_riak_content *at = &object->siblings[i].content;
        if (at->deleted || (but != KVG_RIAK_NO_DATATYPE && kvg_riak_content_kind(at) == but))
            continue;
        const kvg_bytes parts[] = {at->value,    at->type,  at->charset, at->encoding,
                                   at->metadata, at->links, at->indexes};
        uint64_t digest = 0;
        for (size_t part = 0; part < KVG_COUNT(parts); part++)
            digest = mix(digest, parts[part]);
        sum += digest;
    }
    return sum;
}

bool kvg_riak_value_digest(const kvg_riak_node *node, kvg_arena *arena, uint64_t *out,
                           kvg_error *err)
{
    const kvg_riak_kind kind = node->label.kind;
    kvg_bytes own = kind == KVG_RIAK_REGISTER ? kvg_riak_register_value(node) : (kvg_bytes){0};
    kvg_riak_sketch sketch;
    if ((kind == KVG_RIAK_COUNTER && !kvg_riak_counter_value(node, arena, &own, err)) ||
        (kind == KVG_RIAK_HLL &&
         !(kvg_riak_hll_sketch(node, KVG_RIAK_MOST_PRECISION, arena, &sketch, err) &&
           kvg_riak_sketch_store(&sketch, arena, &own, err))))
        return false;
    *out = mix(mix(kind, node->label.name), own);
    for (size_t i = 0; i < node->child_count; i++) {
        uint64_t child;
        if (!kvg_riak_value_digest(&node->children[i], arena, &child, err))
            return false;
        *out = mix(*out, kvg_bytes_of(&child, sizeof child));
    }
    return true;
}

/* ---- Changes ---- */

typedef struct {
    kvg_riak_clock from, to;
    bool has_contexts;
    kvg_arena *arena;
    kvg_error *err;
} comparing;

static bool covers_marks(kvg_riak_clock clock, const kvg_riak_node *node)
{
    for (size_t i = 0; i < node->mark_count; i++)
        if (!kvg_riak_clock_covers(clock, node->marks[i].dot))
            return false;
    return true;
}

/* A write gives `from` a dot that `to` has not seen, and then this is false. */
static bool was_added_again(const comparing *c, const kvg_riak_node *from, const kvg_riak_node *to)
{
    return c->has_contexts && covers_marks(c->to, from) && !covers_marks(c->from, to);
}

static bool compare(const comparing *c, const kvg_riak_node *from, const kvg_riak_node *to,
                    kvg_riak_change *out, bool *differs);

static bool add_child(const comparing *c, const kvg_riak_change *child, kvg_riak_change *parent)
{
    kvg_riak_change *added = kvg_riak_change_add(parent, child->label, false, c->arena, c->err);
    if (added != NULL)
        *added = *child;
    return added != NULL;
}

static bool compare_children(const comparing *c, const kvg_riak_node *from, const kvg_riak_node *to,
                             kvg_riak_change *out)
{
    for (size_t i = 0, j = 0; i < from->child_count || j < to->child_count;) {
        const int order = i == from->child_count ? 1
                          : j == to->child_count ? -1
                                                 : kvg_riak_label_compare(&from->children[i].label,
                                                                          &to->children[j].label);
        kvg_riak_change child;
        bool differs = true;
        if (order < 0) {
            child = (kvg_riak_change){.label = from->children[i++].label, .remove = true};
        } else {
            const kvg_riak_node *wanted = &to->children[j++];
            const kvg_riak_node none = {.label = wanted->label};
            const kvg_riak_node *had = order == 0 ? &from->children[i++] : &none;
            if (!compare(c, had, wanted, &child, &differs))
                return false;
            differs = differs || order > 0 || was_added_again(c, had, wanted);
        }
        if (differs && !add_child(c, &child, out))
            return false;
    }
    return true;
}

static bool compare(const comparing *c, const kvg_riak_node *from, const kvg_riak_node *to,
                    kvg_riak_change *out, bool *differs)
{
    *out = (kvg_riak_change){.label = to->label};
    if (to->label.kind == KVG_RIAK_REGISTER) {
        out->payload = kvg_riak_register_value(to);
        *differs = !kvg_bytes_equal(out->payload, kvg_riak_register_value(from));
        return true;
    }
    if (to->label.kind == KVG_RIAK_COUNTER) {
        kvg_bytes had, wanted;
        if (!kvg_riak_counter_value(from, c->arena, &had, c->err) ||
            !kvg_riak_counter_value(to, c->arena, &wanted, c->err))
            return false;
        *differs = !kvg_bytes_equal(had, wanted);
        return kvg_riak_integer_negate(had, c->arena, &had, c->err) &&
               kvg_riak_integer_add(wanted, had, c->arena, &out->payload, c->err);
    }
    if (!compare_children(c, from, to, out))
        return false;
    *differs = out->child_count > 0;
    /* A flag's change always says which way it goes. */
    const kvg_riak_change way = {.label.kind = KVG_RIAK_MEMBER, .remove = to->child_count == 0};
    return to->label.kind != KVG_RIAK_FLAG || *differs || add_child(c, &way, out);
}

bool kvg_riak_crdt_difference(const kvg_riak_crdt *from, const kvg_riak_crdt *to, kvg_arena *arena,
                              kvg_riak_difference *out, kvg_error *err)
{
    const comparing c = {from->clock, to->clock, kvg_riak_kind_has_context(to->root.label.kind),
                         arena, err};
    out->removes = false;
    if (!compare(&c, &from->root, &to->root, &out->change, &out->differs))
        return false;
    for (size_t i = 0; i < out->change.child_count; i++)
        out->removes |= out->change.children[i].remove;
    return true;
}
