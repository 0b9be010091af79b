#include "protocols/riak/wire/native_state.h"

#include <stdlib.h>

#include "gateway/base/text.h"
#include "protocols/riak/model/integer.h"
#include "protocols/riak/wire/native_clock.h"
#include "protocols/riak/wire/term_codec.h"

enum {
    STATE_TAG = 69,
    OLD_COUNTER = 1,
    NAMED = 2,
    HEAD_BYTES = 2, /* A tag and a version. */
    REGISTER_BITS = 6,
    TIME_BYTES = sizeof(uint64_t),
};

#define HLL_MODULE "riak_kv_hll"

typedef struct {
    kvg_arena *arena;
    kvg_error *err;
    size_t most_bytes;
} reading;

static bool fail_malformed(const reading *r)
{
    return kvg_fail(r->err, KVG_INVALID, "the value is not a data type's state");
}

static bool split(const reading *r, kvg_riak_term term, kvg_riak_term *parts, size_t count)
{
    return kvg_riak_term_split(term, parts, count) == count || fail_malformed(r);
}

static bool read_count(const reading *r, kvg_riak_term term, uint64_t *out)
{
    return (term.kind == KVG_RIAK_INTEGER && kvg_text_read_number(term.body, out)) ||
           fail_malformed(r);
}

static bool items_of(const reading *r, kvg_riak_term list, kvg_bytes *out)
{
    *out = list.body;
    return kvg_riak_term_has_parts(list) || fail_malformed(r);
}

static size_t length_of(kvg_bytes run)
{
    size_t count = 0;
    for (kvg_riak_term item; kvg_riak_term_next(&run, &item);)
        count++;
    return count;
}

/* Makes a run of a table's entries. Each is a tuple or a list that starts with its key. */
static bool entries_of(const reading *r, kvg_riak_term table, kvg_bytes *out)
{
    enum { DICT_PARTS = 9 };
    kvg_riak_term parts[DICT_PARTS], segment, slot;
    kvg_bytes segments, slots, entries;
    if (table.kind == KVG_RIAK_LIST)
        return items_of(r, table, out);
    if (!split(r, table, parts, DICT_PARTS) || !items_of(r, parts[DICT_PARTS - 1], &segments))
        return false;
    kvg_buffer all = kvg_buffer_in(r->arena);
    kvg_buffer_reserve(&all, segments.size);
    while (kvg_riak_term_next(&segments, &segment)) {
        if (!items_of(r, segment, &slots))
            return false;
        while (kvg_riak_term_next(&slots, &slot)) {
            if (!items_of(r, slot, &entries))
                return false;
            kvg_buffer_put(&all, entries);
        }
    }
    return kvg_buffer_finish(&all, out, r->err);
}

/* ---- Nodes ---- */

static bool read_clock(const reading *r, kvg_riak_term list, kvg_riak_clock *out)
{
    kvg_bytes dots;
    return items_of(r, list, &dots) && kvg_riak_native_clock(dots, r->arena, out, r->err);
}

static bool mark_with(const reading *r, kvg_riak_clock dots, kvg_bytes payload, kvg_riak_node *node)
{
    kvg_riak_mark *marks = KVG_NEW(r->arena, kvg_riak_mark, dots.count, r->err);
    for (size_t i = 0; marks != NULL && i < dots.count; i++)
        marks[i] = (kvg_riak_mark){dots.dots[i], payload};
    node->marks = marks;
    node->mark_count = (uint32_t)dots.count;
    return marks != NULL;
}

/* For a state that has no dots. States that differ get different actors, so they merge. */
static bool make_up_clock(const reading *r, kvg_riak_term state, kvg_riak_clock *out)
{
    return kvg_riak_clock_tick(out, kvg_riak_native_actor(state), 0, r->arena, &(kvg_riak_dot){0},
                               r->err);
}

typedef bool child_reader(const reading *r, kvg_riak_term entry, unsigned depth,
                          kvg_riak_node *child);

static bool read_children(const reading *r, kvg_riak_term table, child_reader *read, unsigned depth,
                          kvg_riak_node *node)
{
    kvg_bytes entries;
    if (!entries_of(r, table, &entries))
        return false;
    kvg_riak_node *children = KVG_NEW(r->arena, kvg_riak_node, length_of(entries), r->err);
    if (children == NULL)
        return false;
    for (kvg_riak_term entry; kvg_riak_term_next(&entries, &entry);)
        if (!read(r, entry, depth + 1, &children[node->child_count++]))
            return false;
    qsort(children, node->child_count, sizeof *children, kvg_riak_compare_by_label);
    node->children = children;
    return true;
}

static bool read_name(const reading *r, kvg_riak_term name, unsigned depth, kvg_riak_node *member)
{
    member->label = (kvg_riak_label){name.body, KVG_RIAK_MEMBER};
    return name.kind == KVG_RIAK_BINARY || fail_malformed(r);
}

static bool read_member(const reading *r, kvg_riak_term entry, unsigned depth,
                        kvg_riak_node *member)
{
    kvg_riak_term name, dots;
    if (!kvg_riak_term_has_parts(entry) || !kvg_riak_term_next(&entry.body, &name))
        return fail_malformed(r);
    /* In a dict the dots are the rest of the entry. */
    dots = entry;
    kvg_riak_clock clock;
    return (entry.kind == KVG_RIAK_LIST || split(r, entry, &dots, 1)) &&
           read_name(r, name, depth, member) && read_clock(r, dots, &clock) &&
           mark_with(r, clock, (kvg_bytes){0}, member);
}

static bool read_flag(const reading *r, kvg_riak_term dots, kvg_riak_node *flag)
{
    kvg_riak_clock clock;
    kvg_riak_node *member = KVG_NEW(r->arena, kvg_riak_node, 1, r->err);
    if (member == NULL || !read_clock(r, dots, &clock))
        return false;
    member->label.kind = KVG_RIAK_MEMBER;
    flag->children = member;
    flag->child_count = clock.count > 0;
    return mark_with(r, clock, (kvg_bytes){0}, member);
}

/* ---- Counters ---- */

static bool read_total(const reading *r, const kvg_riak_term up_and_down[2], kvg_bytes *out)
{
    kvg_bytes down;
    return ((up_and_down[0].kind == KVG_RIAK_INTEGER && up_and_down[1].kind == KVG_RIAK_INTEGER) ||
            fail_malformed(r)) &&
           kvg_riak_integer_negate(up_and_down[1].body, r->arena, &down, r->err) &&
           kvg_riak_integer_add(up_and_down[0].body, down, r->arena, out, r->err);
}

static bool read_tally(const reading *r, kvg_riak_term entry, bool in_map, kvg_riak_mark *out)
{
    kvg_riak_term parts[3];
    uint64_t up = 0, down = 0;
    if (!split(r, entry, parts, in_map ? 2 : 3))
        return false;
    out->dot.actor = kvg_riak_native_actor(parts[0]);
    if (in_map ? !split(r, parts[1], parts, 3) || !read_count(r, parts[0], &up)
               : !read_count(r, parts[1], &up) || !read_count(r, parts[2], &down))
        return false;
    /* Outside a map there are no dots, but both sums only rise. */
    const uint64_t most = INT64_MAX / 2;
    out->dot.counter = KVG_MAX(KVG_MIN(up, most) + KVG_MIN(down, most), UINT64_C(1));
    return read_total(r, parts + 1, &out->payload);
}

static bool read_counter(const reading *r, kvg_riak_term list, bool in_map, kvg_riak_node *node)
{
    kvg_bytes entries;
    if (!items_of(r, list, &entries))
        return false;
    const size_t count = length_of(entries);
    if (count > KVG_RIAK_MAX_ACTORS)
        return fail_malformed(r);
    kvg_riak_mark *marks = KVG_NEW(r->arena, kvg_riak_mark, count, r->err);
    if (marks == NULL)
        return false;
    for (kvg_riak_term entry; kvg_riak_term_next(&entries, &entry);)
        if (!read_tally(r, entry, in_map, &marks[node->mark_count++]))
            return false;
    qsort(marks, count, sizeof *marks, kvg_riak_dot_compare_actors);
    node->marks = marks;
    return true;
}

/* Each half is a size, a tag, a version and [{Actor, Sum} ...]: of what went up, then down. */
static bool read_old_counter(const reading *r, kvg_bytes in, kvg_riak_term *out)
{
    const kvg_riak_term zero = {KVG_RIAK_INTEGER, KVG_LITERAL("0")};
    kvg_buffer list = kvg_buffer_in(r->arena);
    const size_t start = kvg_riak_term_begin(&list, KVG_RIAK_LIST);
    for (uint8_t half = 0; half < 2; half++) {
        const size_t size = in.size >= sizeof(uint32_t) ? kvg_load_be32(in.data) : 0;
        if (size < HEAD_BYTES || size > in.size - sizeof(uint32_t))
            return fail_malformed(r);
        kvg_riak_term sums, entry, parts[2];
        kvg_bytes entries;
        in = kvg_bytes_after(in, sizeof(uint32_t));
        if (!kvg_riak_term_from_native(kvg_bytes_of(in.data + HEAD_BYTES, size - HEAD_BYTES),
                                       r->most_bytes, r->arena, &sums, r->err) ||
            !items_of(r, sums, &entries))
            return false;
        in = kvg_bytes_after(in, size);
        while (kvg_riak_term_next(&entries, &entry)) {
            if (!split(r, entry, parts, 2))
                return false;
            const size_t tally = kvg_riak_term_begin(&list, KVG_RIAK_TUPLE);
            kvg_riak_term_put_pair(&list, parts[0], kvg_riak_text_of(kvg_bytes_of(&half, 1)));
            kvg_riak_term_put(&list, half == 0 ? parts[1] : zero);
            kvg_riak_term_put(&list, half == 0 ? zero : parts[1]);
            kvg_riak_term_end(&list, tally);
        }
    }
    kvg_riak_term_end(&list, start);
    return kvg_riak_term_finish(&list, out, r->err);
}

/* ---- Maps ---- */

static child_reader read_field;

/* For a kind that has a clock. */
static bool read_state(const reading *r, kvg_riak_term term, unsigned depth, kvg_riak_crdt *out)
{
    const kvg_riak_kind kind = out->root.label.kind;
    kvg_riak_term parts[3];
    if (!split(r, term, parts, kind == KVG_RIAK_COUNTER ? 2 : 3) ||
        !read_clock(r, parts[0], &out->clock))
        return false;
    if (kind == KVG_RIAK_COUNTER)
        return read_counter(r, parts[1], true, &out->root);
    if (kind == KVG_RIAK_FLAG)
        return read_flag(r, parts[1], &out->root);
    return read_children(r, parts[1], kind == KVG_RIAK_SET ? read_member : read_field, depth,
                         &out->root);
}

static bool merge_in(const reading *r, kvg_riak_term term, unsigned depth, kvg_riak_crdt *into)
{
    kvg_riak_crdt state = {.root.label = into->root.label};
    return read_state(r, term, depth, &state) &&
           kvg_riak_crdt_merge(into, &state, r->arena, into, r->err);
}

/* Riak picks among a register's values by time and then by bytes, so until `settle` has picked, a
 * payload starts with its time. */
static bool keep_later(const reading *r, kvg_riak_term assigned, kvg_bytes *latest)
{
    kvg_riak_term parts[2];
    uint64_t time_us;
    kvg_bytes stamped;
    if (!split(r, assigned, parts, 2) || !read_count(r, parts[1], &time_us))
        return false;
    kvg_buffer out = kvg_buffer_in(r->arena);
    kvg_buffer_put_be64(&out, time_us);
    kvg_buffer_put(&out, parts[0].body);
    if (!kvg_buffer_finish(&out, &stamped, r->err))
        return false;
    *latest = kvg_bytes_compare(stamped, *latest) > 0 ? stamped : *latest;
    return true;
}

static bool read_label(const reading *r, kvg_riak_term key, kvg_riak_label *out)
{
    kvg_riak_term parts[2];
    if (!split(r, key, parts, 2))
        return false;
    for (*out = (kvg_riak_label){parts[0].body, KVG_RIAK_COUNTER}; out->kind < KVG_RIAK_MEMBER;
         out->kind++)
        if (kvg_riak_kind_may_hold(KVG_RIAK_MAP, out->kind) &&
            kvg_riak_term_is(parts[1], kvg_riak_field_module(out->kind)))
            return true;
    return fail_malformed(r);
}

static bool read_field(const reading *r, kvg_riak_term entry, unsigned depth, kvg_riak_node *field)
{
    kvg_riak_term pair[2], held[2], version;
    kvg_riak_crdt merged = {0};
    kvg_bytes versions, latest = {0};
    if (!kvg_riak_change_check_depth(depth, r->err) || !split(r, entry, pair, 2) ||
        !read_label(r, pair[0], &merged.root.label) || !split(r, pair[1], held, 2) ||
        !entries_of(r, held[0], &versions))
        return false;
    const size_t count = length_of(versions);
    if (count == 0 || count > KVG_RIAK_MAX_ACTORS)
        return fail_malformed(r);
    const kvg_riak_kind kind = merged.root.label.kind;
    kvg_riak_clock dots = {0};
    for (kvg_riak_dot dot; kvg_riak_term_next(&versions, &version);)
        if (!split(r, version, pair, 2) || !kvg_riak_native_dot(pair[0], &dot, r->err) ||
            !kvg_riak_clock_join(dots, (kvg_riak_clock){&dot, 1}, r->arena, &dots, r->err) ||
            !(kind == KVG_RIAK_REGISTER ? keep_later(r, pair[1], &latest)
                                        : merge_in(r, pair[1], depth, &merged)))
            return false;
    if (kind != KVG_RIAK_REGISTER && !merge_in(r, held[1], depth, &merged))
        return false;
    *field = merged.root;
    if (kind == KVG_RIAK_COUNTER)
        return field->mark_count > 0 || mark_with(r, dots, KVG_LITERAL("0"), field);
    return mark_with(r, dots, latest, field);
}

/* Picks each register's value, and checks that the clock covers every mark. */
static bool settle(const reading *r, kvg_riak_clock clock, const kvg_riak_node *node)
{
    kvg_bytes latest = {0};
    for (size_t i = 0; i < node->mark_count; i++) {
        if (!kvg_riak_clock_covers(clock, node->marks[i].dot))
            return fail_malformed(r);
        if (kvg_bytes_compare(node->marks[i].payload, latest) > 0)
            latest = node->marks[i].payload;
    }
    /* These marks were all made here, and no other node has them. */
    for (size_t i = 0; node->label.kind == KVG_RIAK_REGISTER && i < node->mark_count; i++)
        ((kvg_riak_mark *)node->marks)[i].payload = kvg_bytes_after(latest, TIME_BYTES);
    for (size_t i = 0; i < node->child_count; i++)
        if (!settle(r, clock, &node->children[i]))
            return false;
    return true;
}

/* ---- HyperLogLogs: {dense, six bits a register, pending, _, _} or {buffer, pending, _, _, _} ---
 */

static void raise_register(kvg_riak_sketch *sketch, size_t number, uint64_t value)
{
    value = KVG_MIN(value, (uint64_t)kvg_riak_sketch_highest(sketch->precision));
    sketch->registers[number] = KVG_MAX(sketch->registers[number], (uint8_t)value);
}

static bool read_registers(const reading *r, const kvg_riak_term form[3], kvg_riak_sketch *sketch)
{
    const size_t count = (size_t)1 << sketch->precision;
    const bool dense = kvg_riak_term_is(form[0], "dense");
    if (dense && form[1].body.size * 8 != count * REGISTER_BITS)
        return fail_malformed(r);
    for (size_t i = 0; dense && i < count; i++) {
        unsigned value = 0;
        for (size_t bit = i * REGISTER_BITS; bit < (i + 1) * REGISTER_BITS; bit++)
            value = value << 1 | (form[1].body.data[bit / 8] >> (7 - bit % 8) & 1);
        raise_register(sketch, i, value);
    }
    kvg_bytes pending;
    if (!items_of(r, form[dense ? 2 : 1], &pending))
        return false;
    for (kvg_riak_term entry, pair[2]; kvg_riak_term_next(&pending, &entry);) {
        uint64_t number, value;
        if (!split(r, entry, pair, 2) || !read_count(r, pair[0], &number) ||
            !read_count(r, pair[1], &value) || number >= count)
            return fail_malformed(r);
        raise_register(sketch, number, value);
    }
    return true;
}

static bool read_hll(const reading *r, kvg_riak_term term, kvg_riak_crdt *out)
{
    kvg_riak_term parts[3], held[2], form[5];
    uint64_t precision;
    kvg_riak_sketch sketch;
    kvg_bytes stored;
    if (!split(r, term, parts, 3) || !read_count(r, parts[1], &precision) ||
        precision < KVG_RIAK_LEAST_PRECISION || precision > KVG_RIAK_MOST_PRECISION)
        return fail_malformed(r);
    return split(r, parts[2], held, 2) && split(r, held[1], form, 5) &&
           kvg_riak_sketch_open((unsigned)precision, r->arena, &sketch, r->err) &&
           read_registers(r, form, &sketch) &&
           kvg_riak_sketch_store(&sketch, r->arena, &stored, r->err) &&
           make_up_clock(r, kvg_riak_text_of(stored), &out->clock) &&
           mark_with(r, out->clock, stored, &out->root);
}

static void put_count(kvg_buffer *out, size_t count)
{
    const size_t start = kvg_riak_term_begin(out, KVG_RIAK_INTEGER);
    kvg_buffer_printf(out, "%zu", count);
    kvg_riak_term_end(out, start);
}

static void put_dense(kvg_buffer *out, const kvg_riak_sketch *sketch)
{
    const size_t count = (size_t)1 << sketch->precision;
    const size_t dense = kvg_riak_term_begin(out, KVG_RIAK_TUPLE);
    kvg_riak_term_put(out, KVG_RIAK_ATOM_OF("dense"));
    const size_t registers = kvg_riak_term_begin(out, KVG_RIAK_BINARY);
    for (const uint8_t *four = sketch->registers; four < sketch->registers + count; four += 4) {
        kvg_buffer_put_byte(out, (uint8_t)(four[0] << 2 | four[1] >> 4));
        kvg_buffer_put_byte(out, (uint8_t)(four[1] << 4 | four[2] >> 2));
        kvg_buffer_put_byte(out, (uint8_t)(four[2] << 6 | four[3]));
    }
    kvg_riak_term_end(out, registers);
    kvg_riak_term_put(out, (kvg_riak_term){.kind = KVG_RIAK_LIST});
    put_count(out, 0);
    put_count(out, KVG_MAX(count / 20, (size_t)16)); /* How many may be pending. */
    kvg_riak_term_end(out, dense);
}

bool kvg_riak_hll_to_native(const kvg_riak_node *hll, kvg_arena *arena, kvg_bytes *out,
                            kvg_error *err)
{
    enum { HLL_TAG = 86, HLL_VERSION = 1 };
    kvg_riak_sketch sketch;
    if (!kvg_riak_hll_sketch(hll, KVG_RIAK_MOST_PRECISION, arena, &sketch, err))
        return false;
    kvg_buffer built = kvg_buffer_in(arena);
    const size_t whole = kvg_riak_term_begin(&built, KVG_RIAK_TUPLE);
    kvg_riak_term_put(&built, KVG_RIAK_ATOM_OF("hyper"));
    put_count(&built, sketch.precision);
    const size_t held = kvg_riak_term_begin(&built, KVG_RIAK_TUPLE);
    kvg_riak_term_put(&built, KVG_RIAK_ATOM_OF("hyper_binary"));
    put_dense(&built, &sketch);
    kvg_riak_term_end(&built, held);
    kvg_riak_term_end(&built, whole);
    kvg_riak_term term;
    if (!kvg_riak_term_finish(&built, &term, err))
        return false;
    kvg_buffer value = kvg_buffer_in(arena);
    kvg_buffer_put_be16(&value, STATE_TAG << 8 | NAMED);
    kvg_buffer_put_be32(&value, strlen(HLL_MODULE));
    kvg_buffer_put(&value, KVG_LITERAL(HLL_MODULE));
    kvg_buffer_put_be16(&value, HLL_TAG << 8 | HLL_VERSION);
    kvg_riak_term_to_erlang(&value, term);
    return kvg_buffer_finish(&value, out, err);
}

/* ---- The whole ---- */

static bool read_plain_counter(const reading *r, kvg_riak_term list, kvg_riak_crdt *out)
{
    if (!read_counter(r, list, false, &out->root))
        return false;
    kvg_riak_dot *dots = KVG_NEW(r->arena, kvg_riak_dot, out->root.mark_count, r->err);
    for (size_t i = 0; dots != NULL && i < out->root.mark_count; i++)
        dots[i] = out->root.marks[i].dot;
    out->clock = (kvg_riak_clock){dots, out->root.mark_count};
    return dots != NULL;
}

static bool read_gset(const reading *r, kvg_riak_term list, kvg_riak_crdt *out)
{
    if (!make_up_clock(r, list, &out->clock) || !read_children(r, list, read_name, 0, &out->root))
        return false;
    for (size_t i = 0; i < out->root.child_count; i++)
        if (!mark_with(r, out->clock, (kvg_bytes){0}, (kvg_riak_node *)&out->root.children[i]))
            return false;
    return true;
}

static bool read_term(const reading *r, kvg_bytes value, kvg_riak_kind kind, kvg_riak_term *out)
{
    size_t at = HEAD_BYTES;
    if (value.data[1] == NAMED && value.size >= at + sizeof(uint32_t))
        at += sizeof(uint32_t) + kvg_load_be32(value.data + at);
    if (value.size < at + HEAD_BYTES)
        return fail_malformed(r);
    const kvg_bytes rest = kvg_bytes_after(value, at + HEAD_BYTES);
    return kind == KVG_RIAK_COUNTER && value.data[at + 1] == OLD_COUNTER
               ? read_old_counter(r, rest, out)
               : kvg_riak_term_from_native(rest, r->most_bytes, r->arena, out, r->err);
}

static bool read_whole(const reading *r, kvg_riak_term term, kvg_riak_crdt *out)
{
    switch (out->root.label.kind) {
    case KVG_RIAK_COUNTER:
        return read_plain_counter(r, term, out);
    case KVG_RIAK_GSET:
        return read_gset(r, term, out);
    case KVG_RIAK_HLL:
        return read_hll(r, term, out);
    default:
        return read_state(r, term, 0, out) && settle(r, out->clock, &out->root);
    }
}

bool kvg_riak_content_adopt(kvg_riak_content *content, size_t most_bytes, kvg_arena *arena,
                            kvg_error *err)
{
    if (content->value.size < HEAD_BYTES || content->value.data[0] != STATE_TAG)
        return true;
    const kvg_riak_kind kind = kvg_riak_content_kind(content);
    if (kind == KVG_RIAK_NO_DATATYPE)
        return true;
    if (content->value.size > most_bytes)
        return kvg_fail(err, KVG_TOO_LARGE, "a state in Riak's own format may have %zu bytes",
                        most_bytes);
    const reading r = {arena, err, most_bytes};
    kvg_riak_term term;
    kvg_riak_crdt state = {.root.label.kind = kind};
    if (!read_term(&r, content->value, kind, &term) || !read_whole(&r, term, &state))
        return false;
    kvg_buffer ours = kvg_buffer_in(arena);
    kvg_riak_crdt_write(&ours, &state);
    /* Reading it back refuses repeated members, and whatever else no state has. */
    return kvg_buffer_finish(&ours, &content->value, err) &&
           kvg_riak_crdt_read(content->value, kind, arena, &state, err);
}

bool kvg_riak_object_adopt(kvg_riak_object *object, kvg_arena *arena, kvg_error *err)
{
    for (size_t i = 0; i < object->count; i++)
        if (!kvg_riak_content_adopt(&object->siblings[i].content,
                                    4 * (size_t)KVG_RIAK_MAX_VALUE_BYTES, arena, err))
            return false;
    return true;
}
