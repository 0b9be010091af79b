/* Replicas update and gossip at random. Their states must obey the laws of a merge, and agree with
 * a plain model of what each has seen. */
#include "protocols/riak/model/crdt.h"

#include "protocols/riak/model/hll.h"
#include "tests/support/check.h"
#include "tests/support/random.h"

enum { REPLICAS = 3, STEPS = 60, ROUNDS = 40, NAMES = 3, MOST_CHILDREN = 3 };

typedef struct {
    test_random random;
    kvg_arena arena;
} world;

static size_t pick(world *w, size_t bound)
{
    return test_random_below(&w->random, bound);
}

static kvg_bytes name_at(size_t index)
{
    return kvg_bytes_of(&"abc"[index], 1);
}

static kvg_bytes encode(world *w, kvg_riak_crdt state)
{
    kvg_buffer out = kvg_buffer_in(&w->arena);
    kvg_riak_crdt_write(&out, &state);
    return kvg_buffer_bytes(&out);
}

/* Through the stored form, so that the two sides share no memory. */
static kvg_riak_crdt merge(world *w, kvg_riak_crdt a, kvg_riak_crdt b)
{
    assert_ok(kvg_riak_crdt_read(encode(w, b), b.root.label.kind, &w->arena, &b, &err));
    assert_ok(kvg_riak_crdt_merge(&a, &b, &w->arena, &a, &err));
    return a;
}

static void fill_change(world *w, kvg_riak_change *change, unsigned depth)
{
    static const kvg_riak_kind fields[] = {KVG_RIAK_COUNTER, KVG_RIAK_SET, KVG_RIAK_REGISTER,
                                           KVG_RIAK_FLAG, KVG_RIAK_MAP};
    const kvg_riak_kind kind = change->label.kind;
    if (kind == KVG_RIAK_COUNTER || kind == KVG_RIAK_REGISTER)
        change->payload = kvg_text(kvg_arena_printf(&w->arena, NULL, "%d", (int)pick(w, 19) - 9));
    change->precision = KVG_RIAK_LEAST_PRECISION + (unsigned)pick(w, 4);
    if (change->remove || change->payload.size > 0 || kind == KVG_RIAK_MEMBER)
        return;
    change->child_count = kind == KVG_RIAK_FLAG ? 1 : 1 + pick(w, MOST_CHILDREN);
    change->children = KVG_NEW(&w->arena, kvg_riak_change, change->child_count, NULL);
    for (size_t i = 0; i < change->child_count; i++) {
        kvg_riak_change *child = &change->children[i];
        child->label.name = kind == KVG_RIAK_FLAG ? (kvg_bytes){0} : name_at(pick(w, NAMES));
        child->label.kind = kind == KVG_RIAK_MAP ? fields[pick(w, KVG_COUNT(fields) - (depth > 1))]
                                                 : KVG_RIAK_MEMBER;
        child->remove = kind != KVG_RIAK_GSET && kind != KVG_RIAK_HLL && pick(w, 3) == 0;
        fill_change(w, child, depth + 1);
    }
    kvg_riak_change_sort(change);
}

static void check_laws_on_one_history(world *w, kvg_riak_kind kind)
{
    kvg_riak_crdt replicas[REPLICAS];
    kvg_riak_crdt history[STEPS];
    for (size_t i = 0; i < REPLICAS; i++)
        replicas[i] = (kvg_riak_crdt){.root.label.kind = kind};
    for (size_t step = 0; step < STEPS; step++) {
        const size_t at = pick(w, REPLICAS);
        if (pick(w, 3) == 0) {
            replicas[at] = merge(w, replicas[at], replicas[pick(w, REPLICAS)]);
        } else {
            kvg_riak_change change = {.label.kind = kind};
            fill_change(w, &change, 0);
            const kvg_riak_crdt before = replicas[at];
            const kvg_riak_clock context = step > 0 ? history[pick(w, step)].clock : before.clock;
            assert_ok(kvg_riak_crdt_update(&replicas[at], &change, &context, at, pick(w, STEPS),
                                           &w->arena, &err));
            /* An update only moves a state up. */
            assert_bytes_equal(encode(w, merge(w, before, replicas[at])), encode(w, replicas[at]));
        }
        assert_true(replicas[at].clock.count <= REPLICAS);
        history[step] = replicas[at];
    }
    for (size_t trial = 0; trial < STEPS; trial++) {
        const kvg_riak_crdt a = history[pick(w, STEPS)];
        const kvg_riak_crdt b = history[pick(w, STEPS)];
        const kvg_riak_crdt c = history[pick(w, STEPS)];
        assert_bytes_equal(encode(w, merge(w, a, a)), encode(w, a));
        assert_bytes_equal(encode(w, merge(w, a, b)), encode(w, merge(w, b, a)));
        assert_bytes_equal(encode(w, merge(w, merge(w, a, b), c)),
                           encode(w, merge(w, a, merge(w, b, c))));
    }
}

static void merges_are_idempotent_commutative_and_associative(void **state)
{
    world w = {.random = test_random_seeded(1)};
    for (size_t round = 0; round < ROUNDS; round++) {
        for (kvg_riak_kind kind = KVG_RIAK_COUNTER; kind <= KVG_RIAK_HLL; kind++)
            check_laws_on_one_history(&w, kind);
        kvg_arena_free(&w.arena);
    }
}

/* A set and a counter, beside the textbook forms that never forget: one bit for each step. */
typedef struct {
    kvg_riak_crdt set, counter;
    uint64_t seen;
    uint64_t added[NAMES], removed[NAMES];
} replica;

static void gossip(world *w, replica *to, const replica *from)
{
    to->set = merge(w, to->set, from->set);
    to->counter = merge(w, to->counter, from->counter);
    to->seen |= from->seen;
    for (size_t i = 0; i < NAMES; i++) {
        to->added[i] |= from->added[i];
        to->removed[i] |= from->removed[i];
    }
}

static void assert_agrees(world *w, const replica *r)
{
    size_t members = 0;
    for (size_t i = 0; i < NAMES; i++) {
        if ((r->added[i] & ~r->removed[i]) == 0)
            continue;
        require(members < r->set.root.child_count);
        assert_bytes_equal(r->set.root.children[members++].label.name, name_at(i));
    }
    assert_int_equal(members, r->set.root.child_count);
    int sum = 0;
    for (int step = 0; step < STEPS; step++)
        sum += (r->seen >> step & 1) != 0 ? step - STEPS / 2 : 0;
    kvg_bytes value;
    assert_ok(kvg_riak_counter_value(&r->counter.root, &w->arena, &value, &err));
    assert_bytes_equal(value, kvg_text(kvg_arena_printf(&w->arena, NULL, "%d", sum)));
}

static void write_at(world *w, replica *r, size_t actor, int step, const replica *read)
{
    const size_t name = pick(w, NAMES);
    kvg_riak_change member = {.label = {name_at(name), KVG_RIAK_MEMBER}, .remove = pick(w, 2)};
    const kvg_riak_change set = {.label.kind = KVG_RIAK_SET, .children = &member, .child_count = 1};
    const kvg_riak_change counter = {
        .label.kind = KVG_RIAK_COUNTER,
        .payload = kvg_text(kvg_arena_printf(&w->arena, NULL, "%d", step - STEPS / 2))};
    assert_ok(kvg_riak_crdt_update(&r->set, &set, &read->set.clock, actor, 0, &w->arena, &err));
    assert_ok(kvg_riak_crdt_update(&r->counter, &counter, NULL, actor, 0, &w->arena, &err));
    r->seen |= UINT64_C(1) << step;
    if (member.remove) {
        r->removed[name] |= read->added[name];
    } else {
        r->removed[name] |= r->added[name];
        r->added[name] |= UINT64_C(1) << step;
    }
}

static void a_set_and_a_counter_agree_with_their_textbook_forms(void **state)
{
    world w = {.random = test_random_seeded(2)};
    for (size_t round = 0; round < 5 * ROUNDS; round++) {
        replica now[REPLICAS];
        replica read[REPLICAS]; /* What a client of each last saw. */
        for (size_t i = 0; i < REPLICAS; i++)
            now[i] = read[i] = (replica){.set.root.label.kind = KVG_RIAK_SET,
                                         .counter.root.label.kind = KVG_RIAK_COUNTER};
        for (int step = 0; step < STEPS; step++) {
            const size_t at = pick(&w, REPLICAS);
            if (pick(&w, 3) == 0)
                read[at] = now[at];
            if (pick(&w, 3) == 0)
                gossip(&w, &now[at], &now[pick(&w, REPLICAS)]);
            else
                write_at(&w, &now[at], at, step, &read[at]);
            assert_agrees(&w, &now[at]);
        }
        kvg_arena_free(&w.arena);
    }
}

static uint64_t estimate(world *w, kvg_riak_crdt hll)
{
    uint64_t members;
    assert_ok(kvg_riak_hll_value(&hll.root, &w->arena, &members, &err));
    return members;
}

static void add_numbers(world *w, kvg_riak_crdt *hll, size_t actor, unsigned precision,
                        size_t first, size_t count)
{
    kvg_riak_change change = {.label.kind = KVG_RIAK_HLL, .precision = precision};
    for (size_t i = first; i < first + count; i++) {
        const kvg_bytes name = kvg_text(kvg_arena_printf(&w->arena, NULL, "%zu", i));
        assert_ok(kvg_riak_change_add(&change, (kvg_riak_label){name, KVG_RIAK_MEMBER}, false,
                                      &w->arena, &err) != NULL);
    }
    assert_ok(kvg_riak_crdt_update(hll, &change, NULL, actor, 0, &w->arena, &err));
}

static void merged_hyperloglogs_count_as_one_that_saw_everything(void **state)
{
    world w = {.random = test_random_seeded(4)};
    for (size_t round = 0; round < ROUNDS; round++) {
        const kvg_riak_crdt empty = {.root.label.kind = KVG_RIAK_HLL};
        kvg_riak_crdt merged = empty, whole = empty;
        const size_t share = 1 + pick(&w, (size_t)1 << pick(&w, 12));
        unsigned lowest = KVG_RIAK_MOST_PRECISION;
        for (size_t actor = 0; actor < REPLICAS; actor++) {
            const unsigned precision = KVG_RIAK_MOST_PRECISION - (unsigned)pick(&w, 13);
            kvg_riak_crdt part = empty;
            add_numbers(&w, &part, actor, precision, actor * share, 2 * share);
            merged = merge(&w, merged, part);
            lowest = KVG_MIN(lowest, precision);
        }
        add_numbers(&w, &whole, 0, lowest, 0, (REPLICAS + 1) * share);
        assert_int_equal(estimate(&w, merged), estimate(&w, whole));
        kvg_arena_free(&w.arena);
    }
}

static void a_hyperloglog_is_within_three_standard_errors(void **state)
{
    world w = {0};
    kvg_riak_crdt hll = {.root.label.kind = KVG_RIAK_HLL};
    assert_int_equal(estimate(&w, hll), 0);
    for (size_t count = 1; count < 200000; count *= 2) {
        add_numbers(&w, &hll, 1, KVG_RIAK_USUAL_PRECISION, count / 2, count - count / 2);
        assert_in_range(estimate(&w, hll), count - count / 40, count + count / 40);
        assert_true(encode(&w, hll).size < 100 + KVG_MIN(3 * count, (size_t)1 << 14));
    }
    kvg_arena_free(&w.arena);
}

static void removing_what_is_absent_needs_a_context(void **state)
{
    kvg_arena arena = {0};
    kvg_riak_crdt set = {.root.label.kind = KVG_RIAK_SET};
    kvg_riak_change member = {.label = {name_at(0), KVG_RIAK_MEMBER}, .remove = true};
    const kvg_riak_change change = {.label = set.root.label, .children = &member, .child_count = 1};
    assert_fails(kvg_riak_crdt_update(&set, &change, NULL, 1, 1, &arena, &err), KVG_PROTOCOL,
                 "not_present");
    assert_int_equal(set.clock.count, 0);
    assert_ok(kvg_riak_crdt_update(&set, &change, &(kvg_riak_clock){0}, 1, 1, &arena, &err));
    kvg_arena_free(&arena);
}

/* Whatever a client uploads is refused, or is a state that can be merged, updated and stored. */
static void damaged_states_are_refused_or_sound(void **state)
{
    world w = {.random = test_random_seeded(3)};
    size_t refused = 0;
    enum { TRIALS = 3000 };
    for (size_t trial = 0; trial < TRIALS; trial++) {
        const kvg_riak_kind kind = trial % 4 == 0 ? KVG_RIAK_HLL : KVG_RIAK_MAP;
        kvg_riak_crdt whole = {.root.label.kind = kind};
        kvg_riak_change change = {.label = whole.root.label};
        fill_change(&w, &change, 0);
        assert_ok(kvg_riak_crdt_update(&whole, &change, &whole.clock, 1, 1, &w.arena, &err));
        const kvg_bytes encoded = encode(&w, whole);
        ((uint8_t *)encoded.data)[pick(&w, encoded.size)] ^= (uint8_t)(1 << pick(&w, 8));
        kvg_riak_crdt damaged;
        kvg_error why;
        if (kvg_riak_crdt_read(encoded, kind, &w.arena, &damaged, &why)) {
            assert_ok(kvg_riak_crdt_update(&damaged, &change, &whole.clock, 2, 1, &w.arena, &err));
            assert_bytes_equal(encode(&w, merge(&w, whole, damaged)),
                               encode(&w, merge(&w, damaged, whole)));
        } else {
            assert_int_equal(why.code, KVG_INVALID);
            refused++;
        }
        kvg_arena_free(&w.arena);
    }
    assert_in_range(refused, 1, TRIALS - 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(merges_are_idempotent_commutative_and_associative),
        cmocka_unit_test(a_set_and_a_counter_agree_with_their_textbook_forms),
        cmocka_unit_test(merged_hyperloglogs_count_as_one_that_saw_everything),
        cmocka_unit_test(a_hyperloglog_is_within_three_standard_errors),
        cmocka_unit_test(removing_what_is_absent_needs_a_context),
        cmocka_unit_test(damaged_states_are_refused_or_sound),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
