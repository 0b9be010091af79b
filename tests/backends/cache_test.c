/* The cache, in front of a real PostgreSQL server. A spy between them shows what gets through. */
#include "backends/cache/cache.h"
#include "tests/backends/conformance.h"
#include "tests/backends/spy_store.h"
#include "tests/support/postgres_stores.h"

#define KEY KVG_LITERAL("key")

static spy_store *spy;
static kvg_store *cache;
static kvg_table *table, *behind; /* The same table, through the cache and past it. */

static void open_cache(const char *yaml, bool empty)
{
    spy = spy_on(postgres_open("kvgate", empty, "durability: none\ntimeout: 1m"));
    cache = store_open(&kvg_cache_store_type, yaml, &(kvg_store *){&spy->front.base});
}

static void close_cache(kvg_store *store)
{
    store_close(store);
    store_close(&spy->front.base);
}

static void begin(const char *yaml)
{
    open_cache(yaml, true);
    store_make_ready(cache, 1);
    table = store_table(cache, 7);
    behind = store_table(spy->real, 7);
}

/* Reads KEY, which must hold `text`, and returns how many gets reached the member. */
static size_t misses_reading(const char *text, uint64_t epoch)
{
    const size_t before = spy->gets;
    assert_bytes_equal(store_get(table, KEY, epoch).value, kvg_text(text));
    return spy->gets - before;
}

static void records_absences_and_own_writes_are_hits(void *unused)
{
    begin("store: a");
    assert_int_equal(misses_reading("", 1), 1);
    assert_int_equal(misses_reading("", 1), 0);
    store_put(table, KEY, "one", 1);
    assert_int_equal(misses_reading("one", 1), 0);
    assert_int_equal(store_get(store_table(cache, 8), KEY, 1).version, 0);

    kvg_write write = store_put_of(table, KEY, KVG_LITERAL("refused"));
    write.expected_version = 0;
    assert_fails(store_commit(&write, 1, 1, &err), KVG_OTHER_VERSION, "");
    kvg_record header;
    assert_ok(cache->calls->get(table, KEY, (kvg_get_request){.epoch = 1}, kvg_fiber_arena(),
                                &header, &err));
    assert_int_equal(misses_reading("one", 1), 1);
    write = (kvg_write){KVG_WRITE_DELETE, table, KEY, header.version, .terms = NULL};
    assert_ok(store_commit(&write, 1, 1, &err));
    assert_int_equal(misses_reading("", 1), 0);

    table = store_table(cache, 0);
    store_put(table, KEY, "lease", 1);
    assert_int_equal(misses_reading("lease", 1) + misses_reading("lease", 1), 2);
    close_cache(cache);
}

static void a_fence_empties_it(void *unused)
{
    begin("store: a");
    store_put(table, KEY, "mine", 1);
    assert_ok(spy->real->calls->fence(spy->real, 2, &err));
    store_put(behind, KEY, "another holder's", 2);
    assert_int_equal(misses_reading("another holder's", 0), 1);
    assert_ok(cache->calls->fence(cache, 3, &err));
    assert_int_equal(misses_reading("another holder's", 3), 1);
    assert_int_equal(misses_reading("another holder's", 3), 0);
    close_cache(cache);
}

static void a_commit_of_unknown_outcome_is_seen_however_late_it_lands(void *unused)
{
    begin("store: a");
    store_put(table, KEY, "old", 1);
    kvg_write write = store_put_of(table, KEY, KVG_LITERAL("late"));
    spy->loses_commits = true;
    assert_fails(store_commit(&write, 1, 1, &err), KVG_OUTCOME_UNKNOWN, "");
    spy->loses_commits = false;
    assert_ok(cache->calls->fence(cache, 1, &err));
    misses_reading("old", 1);
    store_put(table, KEY, "newer", 1);
    store_put(behind, KEY, "late", 1);
    misses_reading("late", 1);

    assert_ok(cache->calls->fence(cache, 2, &err));
    assert_int_equal(misses_reading("late", 2) + misses_reading("late", 2), 1);
    close_cache(cache);
}

/* ---- Calls that overlap ---- */

enum { CROWD = 40 };

static _Atomic size_t arrived;

static void do_nothing(void *unused)
{
}

static void miss_together(void *position)
{
    if (*(size_t *)position == CROWD) {
        spy_await_held(spy, 1);
        while (arrived < CROWD)
            kvg_fiber_sleep(1000);
        on_fiber(store_loops[1], do_nothing, NULL); /* By then its last arrival has parked. */
        spy->holds_gets = false;
        return;
    }
    kvg_record record;
    arrived++;
    if (spy->refuses_gets)
        assert_fails(cache->calls->get(table, KEY, (kvg_get_request){true, false, 1},
                                       kvg_fiber_arena(), &record, &err),
                     KVG_UNAVAILABLE, "the spy refuses");
    else
        misses_reading("v", 1);
}

static void misses_on_two_workers_share_one_read_and_its_failure(void *unused)
{
    begin("store: a");
    store_put(behind, KEY, "v", 1);
    for (size_t attempt = 1; attempt <= 2; attempt++) {
        arrived = 0;
        spy->refuses_gets = attempt == 1;
        spy->holds_gets = true;
        side_by_side(miss_together, CROWD + 1, 2);
        assert_int_equal(spy->gets, attempt);
    }
    close_cache(cache);
}

static void overtake_a_miss(void *position)
{
    if (*(size_t *)position == 0) {
        misses_reading("old", 1);
        return;
    }
    spy_await_held(spy, 1);
    if (arrived == 0) {
        store_put(table, KEY, "new", 1);
    } else {
        store_put(behind, KEY, "new", 1);
        assert_ok(cache->calls->fence(cache, 1, &err));
    }
    spy->holds_gets = false;
}

static void a_miss_overtaken_by_a_commit_or_a_fence_is_not_kept(void *unused)
{
    for (arrived = 0; arrived < 2; arrived++) {
        begin("store: a");
        store_put(behind, KEY, "old", 1);
        spy->holds_gets = true;
        side_by_side(overtake_a_miss, 2, 1);
        misses_reading("new", 1);
        close_cache(cache);
    }
}

static void overtake_a_commit(void *position)
{
    if (*(size_t *)position == 0) {
        store_put(table, KEY, "first", 1);
        return;
    }
    spy_await_held(spy, 1);
    misses_reading("first", 1);
    store_put(table, KEY, "second", 1);
    spy->holds_a_commit = false;
}

static void of_two_commits_the_last_to_return_is_not_taken_for_the_last(void *unused)
{
    begin("store: a");
    store_put(table, KEY, "old", 1);
    spy->holds_a_commit = true;
    side_by_side(overtake_a_commit, 2, 1);
    misses_reading("second", 1);
    close_cache(cache);
}

enum { HOT_KEYS = 3, WRITES = 300 };

static _Atomic uint32_t acknowledged[HOT_KEYS];

static void count_up_or_watch(void *position)
{
    const size_t number = *(size_t *)position, slot = number % HOT_KEYS;
    const kvg_bytes key = store_key(slot);
    for (uint32_t least; (least = acknowledged[slot]) < WRITES; kvg_fiber_yield()) {
        const kvg_record record = store_get(table, key, 1);
        assert_in_range(record.generation, least, UINT32_MAX);
        if (number >= 2 * HOT_KEYS)
            continue;
        kvg_write write = store_put_of(table, key, key);
        write.expected_version = record.version;
        write.record.generation = record.generation + 1;
        kvg_error err;
        if (store_commit(&write, 1, 1, &err))
            acknowledged[slot]++;
        else
            assert_int_equal(err.code, KVG_OTHER_VERSION);
    }
}

static void no_read_is_older_than_an_acknowledged_write(void *unused)
{
    begin("store: a");
    side_by_side(count_up_or_watch, 4 * HOT_KEYS, 2);
    for (size_t i = 0; i < HOT_KEYS; i++)
        assert_int_equal(store_get(behind, store_key(i), 1).generation, acknowledged[i]);
    close_cache(cache);
}

/* ---- Memory ---- */

enum { VALUE_BYTES = 1000, ROOM = 128 * 1024 / VALUE_BYTES };

static size_t misses_among(size_t first, size_t count)
{
    const size_t before = spy->gets;
    for (size_t i = first; i < first + count; i++)
        store_get(table, store_key(i), 1);
    return spy->gets - before;
}

/* Failed reads are not kept, so this disturbs nothing. */
static size_t count_kept(size_t count)
{
    size_t kept = 0;
    kvg_record record;
    kvg_error err;
    spy->refuses_gets = true;
    for (size_t i = 0; i < count; i++)
        kept += cache->calls->get(table, store_key(i), (kvg_get_request){true, false, 1},
                                  kvg_fiber_arena(), &record, &err);
    spy->refuses_gets = false;
    return kept;
}

static void it_keeps_within_its_memory_and_keeps_what_is_hot(void *unused)
{
    static const uint8_t ZEROES[20 * VALUE_BYTES];
    begin("{store: a, max_memory: 128KiB}");
    kvg_write writes[5 * ROOM];
    for (size_t i = 0; i < KVG_COUNT(writes); i++)
        writes[i] = store_put_of(behind, store_key(i), kvg_bytes_of(ZEROES, VALUE_BYTES));
    assert_ok(store_commit(writes, KVG_COUNT(writes), 1, &err));

    assert_int_equal(misses_among(0, 20) + misses_among(0, 20), 20);
    assert_int_equal(misses_among(20, KVG_COUNT(writes) - 20), KVG_COUNT(writes) - 20);
    assert_int_equal(misses_among(0, 20), 0);
    assert_in_range(count_kept(KVG_COUNT(writes)), ROOM * 2 / 3, ROOM);

    writes[0] = store_put_of(table, store_key(0), kvg_bytes_of(ZEROES, sizeof ZEROES));
    assert_ok(store_commit(writes, 1, 1, &err));
    assert_int_equal(misses_among(0, 1) + misses_among(0, 1), 2);

    const void *settings;
    assert_ok(store_configure(&kvg_cache_store_type, "{store: a, max_memory: 64KiB}",
                              kvg_fiber_arena(), &settings, &err));
    assert_ok(cache->calls->accepts(cache, settings, &err));
    cache->calls->reconfigure(cache, settings);
    assert_in_range(count_kept(KVG_COUNT(writes)), ROOM / 3, ROOM / 2);
    assert_ok(
        store_configure(&kvg_cache_store_type, "store: b", kvg_fiber_arena(), &settings, &err));
    assert_fails(cache->calls->accepts(cache, settings, &err), KVG_INVALID, "`store`");
    close_cache(cache);
}

static void mistakes_in_the_section_are_named(void *unused)
{
    static const char *const MISTAKES[][2] = {
        {"type: cache", "needs `store`"},
        {"{store: a, max_memory: 256}", "a bare number is bytes"},
        {"{store: a, sharing: shared}", "cannot be shared"},
    };
    const void *settings;
    for (size_t i = 0; i < KVG_COUNT(MISTAKES); i++)
        assert_fails(store_configure(&kvg_cache_store_type, MISTAKES[i][0], kvg_fiber_arena(),
                                     &settings, &err),
                     KVG_INVALID, MISTAKES[i][1]);
}

/* So small that it evicts throughout. */
static kvg_store *open_subject(kvg_gate *gate, bool empty)
{
    open_cache("{store: a, max_memory: 64KiB}", empty);
    return cache;
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        STORE_TEST(records_absences_and_own_writes_are_hits),
        STORE_TEST(a_fence_empties_it),
        STORE_TEST(a_commit_of_unknown_outcome_is_seen_however_late_it_lands),
        STORE_TEST(misses_on_two_workers_share_one_read_and_its_failure),
        STORE_TEST(a_miss_overtaken_by_a_commit_or_a_fence_is_not_kept),
        STORE_TEST(of_two_commits_the_last_to_return_is_not_taken_for_the_last),
        STORE_TEST(no_read_is_older_than_an_acknowledged_write),
        STORE_TEST(it_keeps_within_its_memory_and_keeps_what_is_hot),
        STORE_TEST(mistakes_in_the_section_are_named),
    };
    postgres_start();
    const int failures =
        cmocka_run_group_tests(tests, NULL, NULL) +
        conformance_run(&(conformance_subject){"cache", open_subject, close_cache, NULL});
    postgres_stop();
    return failures;
}
