#include "protocols/riak/wire/datatype_pb.h"

#include <stdlib.h>

#include "protocols/riak/model/integer.h"
#include "protocols/riak/wire/protobuf.h"

/* Each lists kinds by their number in an enumeration, which is also their field's in DtOp and
 * DtValue, and one less than their field's in MapUpdate and MapEntry. */
enum { KINDS = 5 };
static const kvg_riak_kind OF_DATATYPES[KINDS] = {KVG_RIAK_COUNTER, KVG_RIAK_SET, KVG_RIAK_MAP,
                                                  KVG_RIAK_HLL, KVG_RIAK_GSET};
static const kvg_riak_kind OF_FIELDS[KINDS] = {KVG_RIAK_COUNTER, KVG_RIAK_SET, KVG_RIAK_REGISTER,
                                               KVG_RIAK_FLAG, KVG_RIAK_MAP};

enum { LABEL = 1 };      /* MapUpdate and MapEntry */
enum { NAME = 1, KIND }; /* MapField */
enum { ENABLE = 1, DISABLE };

static unsigned number_of(const kvg_riak_kind kinds[KINDS], kvg_riak_kind kind)
{
    unsigned number = 1;
    while (number < KINDS && kinds[number - 1] != kind)
        number++;
    return number;
}

unsigned kvg_riak_kind_to_pb(kvg_riak_kind kind)
{
    return number_of(OF_DATATYPES, kind);
}

kvg_riak_kind kvg_riak_kind_from_pb(uint64_t number)
{
    return number >= 1 && number <= KINDS ? OF_DATATYPES[number - 1] : KVG_RIAK_NO_DATATYPE;
}

static void put_label(kvg_buffer *out, unsigned field, const kvg_riak_label *label)
{
    const kvg_riak_pb_mark mark = kvg_riak_pb_begin(out, field, 0);
    kvg_riak_pb_put_bytes(out, NAME, label->name);
    kvg_riak_pb_put_number(out, KIND, number_of(OF_FIELDS, label->kind));
    kvg_riak_pb_end(out, mark);
}

static bool read_label(kvg_bytes encoded, kvg_riak_label *out, kvg_error *err)
{
    kvg_riak_pb_message field;
    if (!kvg_riak_pb_read(encoded, "MapField", "BN", &field, err))
        return false;
    const uint64_t number = kvg_riak_pb_number(&field, KIND);
    if (number < 1 || number > KINDS)
        return kvg_fail(err, KVG_INVALID, "a map's field has an unknown type");
    *out = (kvg_riak_label){kvg_riak_pb_bytes(&field, NAME), OF_FIELDS[number - 1]};
    return true;
}

/* ---- Changes ---- */

typedef struct {
    kvg_arena *arena;
    kvg_error *err;
} reading;

static bool read_counter(const reading *r, kvg_bytes encoded, kvg_riak_change *out)
{
    enum { INCREMENT = 1 };
    kvg_riak_pb_message op;
    return kvg_riak_pb_read(encoded, "CounterOp", "n", &op, r->err) &&
           kvg_riak_integer_of(kvg_riak_pb_has(&op, INCREMENT) ? kvg_riak_pb_signed(&op, INCREMENT)
                                                               : 1,
                               r->arena, &out->payload, r->err);
}

static bool read_members(const reading *r, kvg_bytes encoded, kvg_riak_change *out)
{
    enum { ADDS = 1, REMOVES };
    kvg_riak_pb_message op;
    if (!kvg_riak_pb_read(encoded, "SetOp", "bb", &op, r->err))
        return false;
    if (kvg_riak_pb_has(&op, REMOVES) && out->label.kind != KVG_RIAK_SET)
        return kvg_fail(r->err, KVG_INVALID, "nothing can be removed from a `%s`",
                        kvg_riak_kind_name(out->label.kind));
    kvg_riak_label member = {.kind = KVG_RIAK_MEMBER};
    for (unsigned field = ADDS; field <= REMOVES; field++)
        for (kvg_bytes rest = encoded; kvg_riak_pb_next(&rest, field, &member.name);)
            if (kvg_riak_change_add(out, member, field == REMOVES, r->arena, r->err) == NULL)
                return false;
    kvg_riak_change_sort(out);
    return true;
}

static kvg_riak_change *add_field(const reading *r, kvg_bytes encoded, bool remove,
                                  kvg_riak_change *map)
{
    kvg_riak_label label;
    return read_label(encoded, &label, r->err)
               ? kvg_riak_change_add(map, label, remove, r->arena, r->err)
               : NULL;
}

static bool read_change(const reading *r, kvg_bytes encoded, unsigned depth, kvg_riak_change *out);

static bool read_update(const reading *r, kvg_bytes encoded, unsigned depth, kvg_riak_change *map)
{
    kvg_riak_pb_message update;
    if (!kvg_riak_pb_read(encoded, "MapUpdate", "Bbbbnb", &update, r->err))
        return false;
    kvg_riak_change *child = add_field(r, kvg_riak_pb_bytes(&update, LABEL), false, map);
    if (child == NULL || !kvg_riak_change_check_depth(depth, r->err))
        return false;
    const kvg_riak_kind kind = child->label.kind;
    const unsigned field = LABEL + number_of(OF_FIELDS, kind);
    const uint64_t flag = kind == KVG_RIAK_FLAG ? kvg_riak_pb_number(&update, field) : ENABLE;
    if (!kvg_riak_pb_has(&update, field) || (flag != ENABLE && flag != DISABLE))
        return kvg_fail(r->err, KVG_INVALID, "the update of `%.*s` has no operation for a %s",
                        KVG_PRINT(child->label.name), kvg_riak_kind_name(kind));
    if (kind != KVG_RIAK_FLAG)
        return read_change(r, kvg_riak_pb_bytes(&update, field), depth, child);
    return kvg_riak_change_add(child, (kvg_riak_label){.kind = KVG_RIAK_MEMBER}, flag == DISABLE,
                               r->arena, r->err) != NULL;
}

static bool read_map(const reading *r, kvg_bytes encoded, unsigned depth, kvg_riak_change *out)
{
    enum { REMOVES = 1, UPDATES };
    if (!kvg_riak_pb_read(encoded, "MapOp", "bb", &(kvg_riak_pb_message){0}, r->err))
        return false;
    for (kvg_bytes rest = encoded, field; kvg_riak_pb_next(&rest, REMOVES, &field);)
        if (add_field(r, field, true, out) == NULL)
            return false;
    for (kvg_bytes rest = encoded, update; kvg_riak_pb_next(&rest, UPDATES, &update);)
        if (!read_update(r, update, depth + 1, out))
            return false;
    kvg_riak_change_sort(out);
    return true;
}

static bool read_change(const reading *r, kvg_bytes encoded, unsigned depth, kvg_riak_change *out)
{
    switch (out->label.kind) {
    case KVG_RIAK_COUNTER:
        return read_counter(r, encoded, out);
    case KVG_RIAK_REGISTER:
        out->payload = encoded;
        return true;
    case KVG_RIAK_MAP:
        return read_map(r, encoded, depth, out);
    default:
        return read_members(r, encoded, out);
    }
}

bool kvg_riak_change_from_pb(kvg_bytes encoded, kvg_arena *arena, kvg_riak_change *out,
                             kvg_error *err)
{
    kvg_riak_pb_message op;
    if (!kvg_riak_pb_read(encoded, "DtOp", "bbbbb", &op, err))
        return false;
    if (__builtin_popcount(op.present) != 1)
        return kvg_fail(err, KVG_INVALID, "DtOp must have exactly one operation");
    const unsigned field = (unsigned)__builtin_ctz(op.present);
    *out = (kvg_riak_change){.label.kind = OF_DATATYPES[field - 1]};
    return read_change(&(reading){arena, err}, kvg_riak_pb_bytes(&op, field), 0, out);
}

bool kvg_riak_step_to_pb(kvg_bytes digits, int64_t *out, kvg_error *err)
{
    return kvg_riak_integer_narrow(digits, out) ||
           kvg_fail(err, KVG_TOO_LARGE,
                    "a counter's step is beyond the 64 bits that an upstream can be sent");
}

static bool put_change(const kvg_riak_change *change, unsigned field, kvg_buffer *out,
                       kvg_error *err);

static bool put_part(const kvg_riak_change *child, kvg_buffer *out, kvg_error *err)
{
    enum { ADDS = 1, REMOVES };          /* SetOp */
    enum { FIELD_REMOVES = 1, UPDATES }; /* MapOp */
    if (child->label.kind == KVG_RIAK_MEMBER) {
        kvg_riak_pb_put_bytes(out, child->remove ? REMOVES : ADDS, child->label.name);
        return true;
    }
    if (child->remove) {
        put_label(out, FIELD_REMOVES, &child->label);
        return true;
    }
    const kvg_riak_pb_mark update = kvg_riak_pb_begin(out, UPDATES, 0);
    put_label(out, LABEL, &child->label);
    const bool ok = put_change(child, LABEL + number_of(OF_FIELDS, child->label.kind), out, err);
    kvg_riak_pb_end(out, update);
    return ok;
}

static bool put_change(const kvg_riak_change *change, unsigned field, kvg_buffer *out,
                       kvg_error *err)
{
    enum { INCREMENT = 1 };
    const kvg_riak_kind kind = change->label.kind;
    if (kind == KVG_RIAK_FLAG) {
        kvg_riak_pb_put_number(out, field, change->children->remove ? DISABLE : ENABLE);
        return true;
    }
    int64_t step = 0;
    if (kind == KVG_RIAK_COUNTER && !kvg_riak_step_to_pb(change->payload, &step, err))
        return false;
    const kvg_riak_pb_mark mark = kvg_riak_pb_begin(out, field, 0);
    if (kind == KVG_RIAK_COUNTER)
        kvg_riak_pb_put_signed(out, INCREMENT, step);
    if (kind == KVG_RIAK_REGISTER)
        kvg_buffer_put(out, change->payload);
    bool ok = true;
    for (size_t i = 0; ok && i < change->child_count; i++)
        ok = put_part(&change->children[i], out, err);
    kvg_riak_pb_end(out, mark);
    return ok;
}

bool kvg_riak_change_to_pb(const kvg_riak_change *change, unsigned field, kvg_buffer *out,
                           kvg_error *err)
{
    const kvg_riak_pb_mark op = kvg_riak_pb_begin(out, field, 0);
    const bool ok = put_change(change, kvg_riak_kind_to_pb(change->label.kind), out, err);
    kvg_riak_pb_end(out, op);
    return ok;
}

/* ---- Values ---- */

static bool read_node(const reading *r, kvg_bytes encoded, unsigned field, unsigned depth,
                      kvg_riak_node *node);

static bool read_entry(const reading *r, kvg_bytes encoded, unsigned depth, kvg_riak_node *node)
{
    kvg_riak_pb_message entry;
    return kvg_riak_change_check_depth(depth, r->err) &&
           kvg_riak_pb_read(encoded, "MapEntry", "B", &entry, r->err) &&
           read_label(kvg_riak_pb_bytes(&entry, LABEL), &node->label, r->err) &&
           read_node(r, encoded, LABEL + number_of(OF_FIELDS, node->label.kind), depth, node);
}

static bool read_children(const reading *r, kvg_bytes encoded, unsigned field, unsigned depth,
                          kvg_riak_node *node)
{
    for (kvg_bytes rest = encoded, item; kvg_riak_pb_next(&rest, field, &item);)
        node->child_count++;
    kvg_riak_node *children = KVG_NEW(r->arena, kvg_riak_node, node->child_count, r->err);
    if (children == NULL)
        return false;
    kvg_riak_node *next = children;
    for (kvg_bytes rest = encoded, item; kvg_riak_pb_next(&rest, field, &item); next++) {
        next->label = (kvg_riak_label){item, KVG_RIAK_MEMBER};
        if (node->label.kind == KVG_RIAK_MAP && !read_entry(r, item, depth + 1, next))
            return false;
    }
    qsort(children, node->child_count, sizeof *children, kvg_riak_compare_by_label);
    node->children = children;
    return true;
}

static bool read_node(const reading *r, kvg_bytes encoded, unsigned field, unsigned depth,
                      kvg_riak_node *node)
{
    static const kvg_riak_node ENABLED = {.label.kind = KVG_RIAK_MEMBER};
    const kvg_riak_kind kind = node->label.kind;
    if (kind == KVG_RIAK_MAP || kind == KVG_RIAK_SET || kind == KVG_RIAK_GSET)
        return read_children(r, encoded, field, depth, node);
    char shape[] = "--------";
    shape[field - 1] = kind == KVG_RIAK_REGISTER ? 'b' : 'n';
    kvg_riak_pb_message value;
    kvg_riak_mark *mark = KVG_NEW(r->arena, kvg_riak_mark, 1, r->err);
    if (mark == NULL ||
        !kvg_riak_pb_read(encoded, "a value, unless it has a counter beyond 64 bits,", shape,
                          &value, r->err))
        return false;
    *node = (kvg_riak_node){node->label, mark, &ENABLED, .mark_count = 1};
    mark->dot.counter = 1;
    if (kind == KVG_RIAK_REGISTER)
        mark->payload = kvg_riak_pb_bytes(&value, field);
    else if (kind == KVG_RIAK_FLAG)
        node->child_count = kvg_riak_pb_number(&value, field) != 0;
    else
        node->label.kind = KVG_RIAK_COUNTER;
    return node->label.kind != KVG_RIAK_COUNTER ||
           kvg_riak_integer_of(kind == KVG_RIAK_HLL ? (int64_t)kvg_riak_pb_number(&value, field)
                                                    : kvg_riak_pb_signed(&value, field),
                               r->arena, &mark->payload, r->err);
}

bool kvg_riak_value_from_pb(kvg_bytes encoded, kvg_riak_kind kind, unsigned offset,
                            kvg_arena *arena, kvg_riak_node *out, kvg_error *err)
{
    *out = (kvg_riak_node){.label.kind = kind};
    return read_node(&(reading){arena, err}, encoded, offset + kvg_riak_kind_to_pb(kind), 0, out);
}

static bool put_node(const reading *r, const kvg_riak_node *node, unsigned field, kvg_buffer *out);

static bool put_counter(const reading *r, const kvg_riak_node *node, unsigned field,
                        kvg_buffer *out)
{
    kvg_bytes digits;
    int64_t total;
    if (!kvg_riak_counter_value(node, r->arena, &digits, r->err))
        return false;
    if (!kvg_riak_integer_narrow(digits, &total))
        return kvg_fail(r->err, KVG_TOO_LARGE,
                        "a counter is beyond the 64 bits that Protocol Buffers carry; read it over "
                        "HTTP");
    kvg_riak_pb_put_signed(out, field, total);
    return true;
}

static bool put_entry(const reading *r, const kvg_riak_node *node, unsigned field, kvg_buffer *out)
{
    const unsigned kind = number_of(OF_FIELDS, node->label.kind);
    const kvg_riak_pb_mark entry = kvg_riak_pb_begin(out, field, 0);
    put_label(out, LABEL, &node->label);
    const bool ok = put_node(r, node, LABEL + kind, out);
    kvg_riak_pb_end(out, entry);
    return ok;
}

static bool put_node(const reading *r, const kvg_riak_node *node, unsigned field, kvg_buffer *out)
{
    uint64_t estimate;
    switch (node->label.kind) {
    case KVG_RIAK_COUNTER:
        return put_counter(r, node, field, out);
    case KVG_RIAK_HLL:
        if (!kvg_riak_hll_value(node, r->arena, &estimate, r->err))
            return false;
        kvg_riak_pb_put_number(out, field, estimate);
        return true;
    case KVG_RIAK_REGISTER:
        kvg_riak_pb_put_bytes(out, field, kvg_riak_register_value(node));
        return true;
    case KVG_RIAK_FLAG:
        kvg_riak_pb_put_number(out, field, node->child_count > 0);
        return true;
    case KVG_RIAK_MAP:
        for (size_t i = 0; i < node->child_count; i++)
            if (!put_entry(r, &node->children[i], field, out))
                return false;
        return true;
    default:
        for (size_t i = 0; i < node->child_count; i++)
            kvg_riak_pb_put_bytes(out, field, node->children[i].label.name);
        return true;
    }
}

bool kvg_riak_value_to_pb(const kvg_riak_node *node, unsigned offset, kvg_arena *arena,
                          kvg_buffer *out, kvg_error *err)
{
    return put_node(&(reading){arena, err}, node, offset + kvg_riak_kind_to_pb(node->label.kind),
                    out);
}
