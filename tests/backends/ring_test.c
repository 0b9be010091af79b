/* The ring, over schemas of a real PostgreSQL server. */

#include "backends/ring/ring.h"
#include "gateway/ir/key.h"
#include "tests/backends/conformance.h"
#include "tests/backends/spy_store.h"
#include "tests/support/postgres_stores.h"

enum { MOST_STORES = 8, RECORDS = 4000 };

#define QUICK "durability: none\ntimeout: 1m"
#define ABC "members: [a, b, c]"

typedef struct {
    kvg_store *ring;
    kvg_table *table;
    spy_store *spies[MOST_STORES];
} rig;

static rig tested;

/* `schemas` has a letter for each store, in the order of the traits; a capital is emptied first. */
static rig open_rig(const char *yaml, const char *schemas)
{
    rig made = {0};
    kvg_store *stores[MOST_STORES];
    for (size_t i = 0; schemas[i] != 0; i++) {
        const char name[] = {(char)(schemas[i] | ' '), 0};
        made.spies[i] = spy_on(postgres_open(name, schemas[i] != *name, QUICK));
        stores[i] = &made.spies[i]->front.base;
    }
    made.ring = store_open(&kvg_ring_store_type, yaml, stores);
    made.table = store_table(made.ring, 7);
    return made;
}

static void close_rig(rig *closed)
{
    store_close(closed->ring);
    for (size_t i = 0; i < MOST_STORES && closed->spies[i] != NULL; i++)
        store_close(&closed->spies[i]->front.base);
}

static void begin(const char *yaml, const char *schemas)
{
    tested = open_rig(yaml, schemas);
    store_make_ready(tested.ring, 1);
}

static void put_some(void *position)
{
    for (size_t i = *(size_t *)position; i < RECORDS; i += 200)
        store_put(tested.table, store_key(i), "0123456789", 1);
}

static int64_t count_in(char schema)
{
    return postgres_sql(NULL, "SELECT count(*) FROM %c.records WHERE table_id = 7", schema);
}

/* ---- Placement ---- */

static void shares_are_even_and_another_member_takes_only_its_own(void *unused)
{
    begin(ABC, "ABC");
    side_by_side(put_some, 200, 1);
    /* Where keys live is stored state, so these must never change. */
    assert_int_equal(count_in('a'), 1374);
    assert_int_equal(count_in('b'), 1281);
    close_rig(&tested);
    begin("members: [d, c, b, a]", "EFGH");
    side_by_side(put_some, 200, 1);
    for (char i = 0; i < 4; i++)
        assert_in_range(count_in((char)('e' + i)), 0.22 * RECORDS, 0.28 * RECORDS);
    for (char i = 0; i < 3; i++)
        assert_int_equal(postgres_sql(NULL,
                                      "SELECT count(*) FROM (SELECT head FROM %c.records EXCEPT "
                                      "SELECT head FROM %c.records) AS strays",
                                      'e' + i, 'a' + i),
                         0);
    close_rig(&tested);
}

static void check_scan_cost(size_t max_rows, size_t max_bytes, size_t rows_wanted,
                            double most_waste)
{
    kvg_page_request request = {0, KVG_WHOLE_RANGE, false, true, max_rows, max_bytes, 1};
    size_t seen = 0, fetched = 0;
    for (kvg_page page = {.more = true}; page.more && seen < rows_wanted;) {
        assert_ok(tested.ring->calls->scan(tested.table, &request, kvg_fiber_arena(), &page, &err));
        for (size_t i = 0; i < page.count; i++)
            assert_bytes_equal(page.rows[i].key, store_key(seen++));
        if (page.more)
            assert_ok(kvg_range_resume(&request.range, false, page.rows[page.count - 1].position,
                                       kvg_fiber_arena(), &err));
    }
    for (size_t i = 0; i < MOST_STORES; i++)
        fetched += atomic_exchange(&tested.spies[i]->rows_scanned, 0);
    assert_in_range(seen, rows_wanted, RECORDS);
    assert_in_range(fetched, seen, seen * most_waste);
}

static void a_scan_of_eight_members_fetches_far_less_than_eight_pages(void *unused)
{
    begin("members: [a, b, c, d, e, f, g, h]", "ABCDEFGH");
    side_by_side(put_some, 200, 1);
    check_scan_cost(500, SIZE_MAX, RECORDS, 1.5);
    check_scan_cost(SIZE_MAX, 18 * 200, RECORDS, 2);
    check_scan_cost(SIZE_MAX, 18 * 8, 200, 4);
    close_rig(&tested);
}

static void what_spans_members_is_refused(void *unused)
{
    begin(ABC, "ABC");
    kvg_write writes[] = {store_put_of(tested.table, store_key(1), KVG_LITERAL("")),
                          store_put_of(tested.table, store_key(2), KVG_LITERAL(""))};
    assert_int_equal(tested.ring->abilities, KVG_CAN_SCAN | KVG_CAN_INDEX);
    const kvg_store_calls *calls = tested.ring->calls;
    for (size_t i = 2; calls->shard_of(tested.table, writes[0].key) ==
                       calls->shard_of(tested.table, writes[1].key);
         i++)
        writes[1].key = store_key(i);
    assert_fails(store_commit(writes, 2, 1, &err), KVG_UNSUPPORTED, "several records");
    writes->terms = &(kvg_term){KVG_FIRST_INDEX, true, KVG_LITERAL("t")};
    writes->term_count = 1;
    assert_fails(store_commit(writes, 1, 1, &err), KVG_UNSUPPORTED, "unique");

    kvg_store *outer = store_open(&kvg_ring_store_type, "members: inner", &tested.ring);
    assert_fails(outer->calls->probe(outer, &err), KVG_INVALID, "member of a ring");
    store_close(outer);
    close_rig(&tested);
}

/* ---- Membership ---- */

static void check_refused(const char *yaml, const char *schemas, const char *complaint)
{
    rig other = open_rig(yaml, schemas);
    assert_fails(other.ring->calls->probe(other.ring, &err), KVG_INVALID, complaint);
    close_rig(&other);
}

static void other_members_are_refused_and_another_order_is_not(void *unused)
{
    begin(ABC, "EFG");
    close_rig(&tested);
    begin(ABC, "ABC");
    store_put(tested.table, store_key(1), "kept", 1);
    close_rig(&tested);

    check_refused("members: [a, b, c, d]", "abcD", "`members: [a, b, c]`");
    check_refused("members: [a, b]", "ab", "`members: [a, b, c]`");
    check_refused(ABC, "acb", "'b' holds the records of 'c'");
    check_refused(ABC, "abb", "'c' holds the records of 'b'");
    check_refused(ABC, "abg", "different rings");
    check_refused(ABC, "abd", "'c' has been emptied");
    check_refused(ABC, "dbc", "'a' has been emptied");

    begin("members: [c, a, b]", "abc");
    assert_bytes_equal(store_get(tested.table, store_key(1), 1).value, KVG_LITERAL("kept"));
    static const char *const RELOADS[][2] = {
        {"members: [b, c, a]", NULL},
        {"members: [a, b]", "would hide records"},
        {"members: [a, b, d]", "would hide records"},
        {"members: [a, b, {store: c, replicas: d}]", "`replicas` takes a restart"}};
    for (size_t i = 0; i < KVG_COUNT(RELOADS); i++) {
        const void *settings;
        assert_ok(store_configure(&kvg_ring_store_type, RELOADS[i][0], kvg_fiber_arena(), &settings,
                                  &err));
        if (RELOADS[i][1] == NULL)
            assert_ok(tested.ring->calls->accepts(tested.ring, settings, &err));
        else
            assert_fails(tested.ring->calls->accepts(tested.ring, settings, &err), KVG_INVALID,
                         RELOADS[i][1]);
    }
    close_rig(&tested);
}

static void a_store_with_records_cannot_join(void *unused)
{
    kvg_store *used = postgres_open("b", true, QUICK);
    store_make_ready(used, 1);
    store_put(store_table(used, 7), store_key(1), "v", 1);
    store_close(used);
    check_refused("members: [a, b]", "Ab", "'b' has records of its own");
    assert_int_equal(postgres_sql(NULL, "SELECT count(*) FROM a.records"), 0);
}

static rig rivals[4];

static void probe_own_ring(void *position)
{
    store_make_ready(rivals[*(size_t *)position].ring, 1);
}

static void several_gateways_finish_forming_a_ring_that_one_began(void *unused)
{
    for (int began = 0; began < 2; began++) {
        tested = open_rig(ABC, "ABC");
        tested.spies[2]->loses_commits = true;
        if (began)
            assert_fails(tested.ring->calls->probe(tested.ring, &err), KVG_UNAVAILABLE, "lost it");
        close_rig(&tested);
        for (size_t i = 0; i < KVG_COUNT(rivals); i++)
            rivals[i] = open_rig(ABC, "abc");
        side_by_side(probe_own_ring, KVG_COUNT(rivals), 2);
        for (size_t i = 0; i < KVG_COUNT(rivals); i++)
            close_rig(&rivals[i]);
    }
}

/* ---- Replicas. Here a second store on the member's schema stands for one. ---- */

static void read_stale(void *unused)
{
    kvg_record record;
    assert_ok(tested.ring->calls->get(tested.table, store_key(1), (kvg_get_request){true, true, 1},
                                      kvg_fiber_arena(), &record, &err));
    assert_bytes_equal(record.value, KVG_LITERAL("v"));
}

static void check_who_answers(size_t member, size_t first, size_t second)
{
    for (size_t i = 0; i < 3; i++)
        tested.spies[i]->gets = 0;
    for (size_t i = 0; i < 10; i++)
        read_stale(NULL);
    assert_int_equal(tested.spies[0]->gets, member);
    assert_in_range(tested.spies[1]->gets, first, first + 1);
    assert_in_range(tested.spies[2]->gets, second, second + 1);
}

static void stall_first_replica(void *position)
{
    static _Atomic size_t answered;
    spy_store *slow = tested.spies[1];
    if (*(size_t *)position < 2) {
        slow->holds_gets = true;
        read_stale(NULL);
        answered++;
        return;
    }
    spy_await_held(slow, 1);
    while (answered == 0)
        kvg_fiber_sleep(1000);
    check_who_answers(0, 0, 10);
    slow->holds_gets = false;
}

static void stale_reads_go_to_the_least_busy_replica_that_is_up(void *unused)
{
    begin("members: [{store: a, replicas: [r1, r2]}]", "Aaa");
    store_put(tested.table, store_key(1), "v", 1);
    store_get(tested.table, store_key(1), 1);
    assert_int_equal(tested.spies[1]->gets + tested.spies[2]->gets, 0);
    check_who_answers(0, 5, 5);
    side_by_side(stall_first_replica, 3, 1);
    tested.spies[2]->refuses_gets = true;
    check_who_answers(0, 10, 0);
    tested.spies[1]->refuses_gets = true;
    check_who_answers(10, 0, 0);
    tested.spies[1]->refuses_gets = tested.spies[2]->refuses_gets = false;
    kvg_fiber_sleep(600 * 1000);
    check_who_answers(0, 5, 5);
    assert_int_equal(tested.spies[1]->commits + tested.spies[2]->commits, 0);
    close_rig(&tested);
}

static void a_replica_of_something_else_is_not_read(void *unused)
{
    begin("members: a", "B");
    store_put(tested.table, store_key(1), "another ring's", 1);
    close_rig(&tested);
    begin("members: [{store: a, replicas: [r1, r2]}]", "AbC");
    store_put(tested.table, store_key(1), "v", 1);
    read_stale(NULL);
    close_rig(&tested);
}

static void mistakes_in_the_section_are_named(void *unused)
{
    static const char *const MISTAKES[][2] = {
        {"type: ring", "needs `members`"},
        {"members: [a, {store: b, replicas: a}]", "'a' is in this ring already"},
        {"members: [{replicas: a}]", "needs `store`"},
        {"members: [{store: a, replicas: [b, c, d, e, f, g, h, i, j]}]", "at most 8"},
    };
    const void *settings;
    for (size_t i = 0; i < KVG_COUNT(MISTAKES); i++)
        assert_fails(store_configure(&kvg_ring_store_type, MISTAKES[i][0], kvg_fiber_arena(),
                                     &settings, &err),
                     KVG_INVALID, MISTAKES[i][1]);
}

static kvg_store *open_subject(kvg_gate *gate, bool empty)
{
    tested = open_rig(ABC, empty ? "ABC" : "abc");
    return tested.ring;
}

static void close_subject(kvg_store *ring)
{
    close_rig(&tested);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        STORE_TEST(shares_are_even_and_another_member_takes_only_its_own),
        STORE_TEST(a_scan_of_eight_members_fetches_far_less_than_eight_pages),
        STORE_TEST(what_spans_members_is_refused),
        STORE_TEST(other_members_are_refused_and_another_order_is_not),
        STORE_TEST(a_store_with_records_cannot_join),
        STORE_TEST(several_gateways_finish_forming_a_ring_that_one_began),
        STORE_TEST(stale_reads_go_to_the_least_busy_replica_that_is_up),
        STORE_TEST(a_replica_of_something_else_is_not_read),
        STORE_TEST(mistakes_in_the_section_are_named),
    };
    postgres_start();
    const int failures =
        cmocka_run_group_tests(tests, NULL, NULL) +
        conformance_run(&(conformance_subject){"ring", open_subject, close_subject, NULL});
    postgres_stop();
    return failures;
}
