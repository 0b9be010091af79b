/* The catalog's table behaves as any other while its records are packed, and takes less memory. */
#include <stdio.h>

#include "backends/local/local.h"
#include "gateway/ir/key.h"
#include "gateway/journal/entry.h"
#include "tests/support/check.h"
#include "tests/support/fake_fs.h"

enum { KEYS = 6000, LARGE_BYTES = 600 };

static struct {
    fake_fs *fs;
    kvg_gate gate;
    kvg_local *local;
    kvg_store *store;
    kvg_table *table;
    kvg_arena arena;
    uint64_t versions[KEYS]; /* The model. 0 is absent. */
} rig;

static void open_rig(void)
{
    rig.gate = (kvg_gate)KVG_GATE_INITIALIZER;
    assert_ok(kvg_local_open(&(kvg_local_options){"d", &rig.fs->base, .gate = &rig.gate},
                             &rig.local, &err));
    rig.store = kvg_local_home(rig.local);
    assert_ok(rig.store->calls->open_table(rig.store, 0, &rig.table, &err));
}

static void reopen_rig(void)
{
    assert_ok(kvg_local_close(rig.local, &err));
    open_rig();
}

/* Each odd key is the one before it and a zero, which is where a walk resumes. */
static kvg_bytes key_at(size_t n)
{
    uint8_t *key = kvg_arena_alloc(&rig.arena, 5, NULL);
    kvg_store_be32(key, n / 2);
    key[4] = 0;
    return kvg_bytes_of(key, 4 + n % 2);
}

static size_t number_of(kvg_bytes key)
{
    return (size_t)kvg_load_be32(key.data) * 2 + key.size - 4;
}

static kvg_bytes value_at(uint64_t version)
{
    kvg_buffer value = kvg_buffer_in(&rig.arena);
    kvg_buffer_printf(&value, "riak/default/bucket-%*d", version % 997 == 0 ? LARGE_BYTES : 1,
                      (int)version);
    return kvg_buffer_bytes(&value);
}

static void check_record(size_t n, const kvg_record *record)
{
    assert_int_equal(record->version, rig.versions[n]);
    if (record->version != 0)
        assert_bytes_equal(record->value, value_at(record->version));
}

/* Puts or deletes the first key, and puts the second, each guarded by its version. */
static void write_pair(size_t first, bool deletes, size_t second)
{
    const uint64_t version = kvg_local_last_version(rig.local) + 1;
    const kvg_record record = {version, 0, 1, value_at(version)};
    const kvg_write writes[] = {
        {deletes ? KVG_WRITE_DELETE : KVG_WRITE_PUT, rig.table, key_at(first), rig.versions[first],
         .record = record},
        {KVG_WRITE_PUT, rig.table, key_at(second), rig.versions[second], .record = record}};
    kvg_commit commit = {
        .version = version, .writes = writes, .write_count = 1 + (first != second)};
    assert_ok(rig.store->calls->commit(rig.store, &commit, &rig.arena, &err));
    rig.versions[second] = version;
    rig.versions[first] = deletes ? 0 : version;
}

static void check_page(size_t begin, size_t end, bool reverse, size_t rows)
{
    const kvg_page_request request = {
        KVG_PRIMARY_INDEX, {key_at(begin), key_at(end), false}, reverse, true, rows, SIZE_MAX, 0};
    kvg_page page;
    assert_ok(rig.store->calls->scan(rig.table, &request, &rig.arena, &page, &err));
    size_t present = 0;
    for (size_t i = begin; i < end; i++) {
        const size_t n = reverse ? end - 1 - (i - begin) : i;
        if (rig.versions[n] == 0 || present++ >= rows)
            continue;
        require(present <= page.count);
        assert_int_equal(number_of(page.rows[present - 1].key), n);
        check_record(n, &page.rows[present - 1].record);
    }
    assert_int_equal(page.count, KVG_MIN(present, rows));
    assert_int_equal(page.more, present > rows);
}

/* Packing goes on between the steps, and must make the walk neither miss nor repeat a record. */
static void check_walk(void)
{
    const kvg_dataset data = kvg_local_dataset(rig.local);
    kvg_walk walk = {0};
    kvg_buffer entries = {0};
    while (!walk.done) {
        assert_ok(data.walk(data.records, &walk, &entries, &err));
        const size_t reached =
            walk.next_key.size == 0
                ? 0
                : number_of(kvg_bytes_after(kvg_buffer_bytes(&walk.next_key), 1));
        for (size_t n = reached; n < KVG_MIN(reached + 600, (size_t)KEYS); n += 200)
            check_page(n, KEYS, false, 150);
    }
    kvg_bytes rest = kvg_buffer_bytes(&entries);
    kvg_table_size expected = {0}, measured;
    for (size_t n = 0; n < KEYS; n++) {
        kvg_entry entry;
        if (rig.versions[n] == 0)
            continue;
        assert_ok(kvg_entry_decode(&rest, &(uint64_t){0}, &rig.arena, &entry, &err));
        assert_int_equal(number_of(entry.key), n);
        check_record(n, &entry.record);
        expected.records++;
        expected.bytes += entry.key.size + entry.record.value.size;
    }
    assert_int_equal(rest.size, 0);
    assert_int_equal(walk.records, expected.records);
    assert_ok(rig.store->calls->measure(rig.table, &measured, &err));
    assert_memory_equal(&measured, &expected, sizeof expected);
    kvg_buffer_free(&entries);
    kvg_buffer_free(&walk.next_key);
}

static void check_is_packed(void)
{
    enum { MOST_BYTES_A_RECORD = 30 }; /* A loose one takes 96. */
    kvg_store_report report;
    kvg_upkeep_report upkeep;
    rig.store->calls->report(rig.store, &report, &upkeep);
    require(report.memory_bytes < (uint64_t)KEYS / 2 * MOST_BYTES_A_RECORD);
}

static void take_random_step(test_random *random)
{
    kvg_arena_reset(&rig.arena);
    const size_t n = test_random_below(random, KEYS), other = test_random_below(random, KEYS);
    const uint64_t choice = test_random_below(random, 8);
    kvg_record record;
    if (choice < 4) {
        write_pair(n, choice < 3, choice == 0 ? n : other);
    } else if (choice < 6) {
        assert_ok(rig.store->calls->get(rig.table, key_at(n), (kvg_get_request){.with_value = true},
                                        &rig.arena, &record, &err));
        check_record(n, &record);
    } else {
        check_page(n, KVG_MIN(n + 1 + other % 200, (size_t)KEYS), choice == 6,
                   1 + test_random_below(random, 70));
    }
}

static void packed_records_agree_with_a_model(void **state)
{

    test_random random = test_random_seeded(24);
    rig.fs = fake_fs_new();
    open_rig();
    for (size_t n = 0; n < KEYS; n += 2)
        write_pair(n, false, n);
    check_is_packed();
    reopen_rig();
    check_is_packed();
    for (size_t n = 0; n < KEYS; n += 200)
        check_page(n, KEYS, false, 100);
    check_is_packed();

    for (int round = 1; round <= 40; round++) {
        for (int step = 0; step < 60; step++)
            take_random_step(&random);
        check_walk();
        if (round % 3 == 0)
            assert_ok(kvg_local_maintain(rig.local, &err));
        if (round % 4 == 0)
            reopen_rig();
    }
    assert_ok(kvg_local_close(rig.local, &err));
    kvg_arena_free(&rig.arena);
    fake_fs_free(rig.fs);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(packed_records_agree_with_a_model)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
