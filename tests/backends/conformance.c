#include "tests/backends/conformance.h"

#include "gateway/ir/key.h"
#include "tests/support/on_fiber.h"
#include "tests/support/random.h"

enum { PLAIN_INDEX = KVG_FIRST_INDEX, UNIQUE_INDEX = 300, TABLES = 2 };

static const conformance_subject *subject;
static kvg_gate gate;
static kvg_loop *loop, *other_loop;
static kvg_store *store;
static kvg_table *tables[TABLES];
static uint64_t version, epoch;

static bool is_remote(void)
{
    return !(store->abilities & KVG_CAN_COMMIT_INLINE);
}

static void open_on_fiber(void *empty)
{
    store = subject->open(&gate, *(bool *)empty);
    if (is_remote()) {
        assert_ok(store->calls->probe(store, &err));
        assert_ok(store->calls->fence(store, ++epoch, &err));
    }
    /* Ids whose encodings differ in length. */
    for (size_t i = 0; i < TABLES; i++)
        assert_ok(store->calls->open_table(store, 223 + i, &tables[i], &err));
}

static void open_store(bool empty)
{
    gate = (kvg_gate)KVG_GATE_INITIALIZER;
    assert_ok(kvg_loop_open("test", &gate, &loop, &err));
    assert_ok(kvg_loop_open("other", &gate, &other_loop, &err));
    on_fiber(loop, open_on_fiber, &empty);
}

static int set_up(void **state)
{
    epoch = 0;
    open_store(true);
    return 0;
}

static void close_on_fiber(void *unused)
{
    subject->close(store);
}

static int tear_down(void **state)
{
    on_fiber(loop, close_on_fiber, NULL);
    kvg_loop_close(loop);
    kvg_loop_close(other_loop);
    return 0;
}

static void reopen(void)
{
    tear_down(NULL);
    open_store(false);
}

static bool can(uint32_t abilities)
{
    return (store->abilities & abilities) == abilities;
}

static bool commit_writes(kvg_write *writes, size_t count, kvg_commit *commit, kvg_error *err)
{
    version++;
    for (size_t i = 0; i < count; i++)
        writes[i].record.version = version;
    *commit = (kvg_commit){
        .version = version, .epoch = epoch, .now_us = 1000, .writes = writes, .write_count = count};
    return store->calls->commit(store, commit, kvg_fiber_arena(), err);
}

static kvg_record get(kvg_table *table, kvg_bytes key)
{
    kvg_record record;
    assert_ok(store->calls->get(table, key, (kvg_get_request){true, false, epoch},
                                kvg_fiber_arena(), &record, &err));
    return record;
}

static kvg_write put_of(kvg_bytes key, kvg_bytes value)
{
    return (kvg_write){.table = tables[0],
                       .key = key,
                       .expected_version = KVG_ANY_VERSION,
                       .record = {.generation = 1, .value = value}};
}

/* ---- Sizes ---- */

static const struct {
    size_t key_bytes, value_bytes;
} SIZES[] = {{0, 0},         {1, 1},
             {255, 65536},   {10000, 16 << 20},
             {10001, 70000}, {KVG_MAX_KEY_BYTES, KVG_MAX_VALUE_BYTES}};

static kvg_bytes noise(size_t size)
{
    uint8_t *bytes = kvg_arena_alloc(kvg_fiber_arena(), size, NULL);
    test_random_fill(&(test_random){size}, bytes, size);
    return kvg_bytes_of(bytes, size);
}

static void write_sizes(void *unused)
{
    kvg_commit commit;
    for (size_t i = 0; i < KVG_COUNT(SIZES); i++) {
        kvg_write write = put_of(noise(SIZES[i].key_bytes), noise(SIZES[i].value_bytes));
        const kvg_term term = {PLAIN_INDEX, false, noise(KVG_MAX_TERM_BYTES)};
        write.terms = &term;
        write.term_count = can(KVG_CAN_INDEX);
        assert_ok(commit_writes(&write, 1, &commit, &err));
    }
    kvg_write write = put_of(noise(KVG_MAX_KEY_BYTES + 1), noise(1));
    assert_fails(commit_writes(&write, 1, &commit, &err), KVG_TOO_LARGE, "key");
    write = put_of(noise(2), noise(KVG_MAX_VALUE_BYTES + 1));
    assert_fails(commit_writes(&write, 1, &commit, &err), KVG_TOO_LARGE, "value");
}

static void read_sizes(void *unused)
{
    for (size_t i = 0; i < KVG_COUNT(SIZES); i++) {
        const kvg_record record = get(tables[0], noise(SIZES[i].key_bytes));
        assert_int_not_equal(record.version, 0);
        assert_bytes_equal(record.value, noise(SIZES[i].value_bytes));
    }
    assert_int_equal(get(tables[0], noise(2)).version, 0);
    assert_int_equal(get(tables[0], noise(KVG_MAX_KEY_BYTES * 3)).version, 0);
    for (uint32_t index = 0; index <= PLAIN_INDEX * can(KVG_CAN_INDEX); index += PLAIN_INDEX) {
        kvg_page_request request = {index, KVG_WHOLE_RANGE, false, false, 2, SIZE_MAX, epoch};
        kvg_bytes previous = {0};
        size_t count = 0;
        for (kvg_page page = {.more = true}; page.more;) {
            assert_ok(store->calls->scan(tables[0], &request, kvg_fiber_arena(), &page, &err));
            for (size_t i = 0; i < page.count; previous = page.rows[i++].key) {
                assert_bytes_equal(page.rows[i].key, noise(page.rows[i].key.size));
                require(count++ == 0 || kvg_bytes_compare(previous, page.rows[i].key) < 0);
                assert_ok(kvg_range_resume(&request.range, false, page.rows[i].position,
                                           kvg_fiber_arena(), &err));
            }
        }
        assert_int_equal(count, KVG_COUNT(SIZES));
    }
}

static void keys_and_values_of_every_size_last(void **state)
{
    on_fiber(loop, write_sizes, NULL);
    on_fiber(loop, read_sizes, NULL);
    reopen();
    on_fiber(loop, read_sizes, NULL);
}

/* ---- Random commits and scans against a model ---- */

enum { KEYS = 400, TERMS = 500, MOST_WRITES = 5, MOST_VALUE_BYTES = 300, ROUNDS = 8, STEPS = 500 };

typedef struct {
    kvg_record record; /* Version 0 if absent. Its value is noise of its size. */
    int terms[3];      /* Two plain, in order, and one unique; -1 for none. */
} modelled;

static struct {
    modelled records[TABLES][KEYS];
} model;
static test_random random_;

/* In order by number. Among them are the empty key, zero and 0xff bytes, and prefixes of others. */
static kvg_bytes key_of(size_t number)
{
    const uint8_t bytes[] = {number >= KEYS - 2 ? 0xff : number / 2, 0};
    kvg_bytes key;
    assert_ok(kvg_arena_copy(kvg_fiber_arena(), kvg_bytes_of(bytes, number ? 1 + number % 2 : 0),
                             &key, &err));
    return key;
}

static kvg_bytes term_bytes(int term, kvg_bytes then)
{
    kvg_buffer bytes = kvg_buffer_in(kvg_fiber_arena());
    kvg_key_put_uint(&bytes, (uint64_t)term);
    kvg_buffer_put(&bytes, then);
    return kvg_buffer_bytes(&bytes);
}

static uint64_t below(uint64_t bound)
{
    return test_random_below(&random_, bound);
}

static void choose_terms(modelled *record, kvg_write *write)
{
    kvg_term *terms = KVG_NEW(kvg_fiber_arena(), kvg_term, 3, NULL);
    write->terms = terms;
    for (size_t i = 0; i < 3; i++) {
        const bool unique = i == 2;
        if (below(3) == 0 || record->record.version == 0)
            record->terms[i] = unique ? (int)below(TERMS) : (int)(below(10) + 10 * i);
        if (below(4) == 0 || !can(unique ? KVG_CAN_UNIQUE : KVG_CAN_INDEX))
            record->terms[i] = -1;
        if (record->terms[i] >= 0)
            terms[write->term_count++] = (kvg_term){unique ? UNIQUE_INDEX : PLAIN_INDEX, unique,
                                                    term_bytes(record->terms[i], (kvg_bytes){0})};
    }
}

static bool holds_unique(const modelled *record, int term)
{
    return record->record.version != 0 && record->terms[2] == term &&
           !kvg_record_expired(&record->record, 1000);
}

static void random_commit(void)
{
    static __typeof__(model) next;
    next = model;
    kvg_write writes[MOST_WRITES];
    const size_t count = can(KVG_CAN_COMMIT_MANY) ? 1 + below(MOST_WRITES) : 1, first = below(KEYS);
    kvg_code expected = KVG_OK;
    for (size_t i = 0; i < count; i++) {
        const size_t table = below(TABLES), number = (first + i) % KEYS;
        modelled *record = &next.records[table][number];
        kvg_write *write = &writes[i];
        *write =
            (kvg_write){.kind = below(4)   ? KVG_WRITE_PUT
                                : below(2) ? KVG_WRITE_DELETE
                                           : KVG_WRITE_REINDEX,
                        .table = tables[table],
                        .key = key_of(number),
                        .expected_version = below(2) ? KVG_ANY_VERSION : record->record.version};
        if (below(40) == 0) {
            write->expected_version = record->record.version == 0 ? 1 : below(2) * (version + 9);
            expected = KVG_OTHER_VERSION;
        }
        if (write->kind != KVG_WRITE_DELETE)
            choose_terms(record, write);
        if (write->kind == KVG_WRITE_PUT) {
            write->record =
                (kvg_record){version + 1, below(3) ? 0 : 2000 + below(1000),
                             (uint32_t)test_random_next(&random_), noise(below(MOST_VALUE_BYTES))};
            record->record = write->record;
        } else if (write->kind == KVG_WRITE_DELETE) {
            record->record.version = 0;
        }
    }
    for (size_t table = 0; expected == KVG_OK && table < TABLES; table++) {
        bool held[TERMS] = {0};
        for (const modelled *at = next.records[table]; at < next.records[table] + KEYS; at++) {
            if (at->terms[2] >= 0 && holds_unique(at, at->terms[2])) {
                expected = held[at->terms[2]] ? KVG_DUPLICATE : expected;
                held[at->terms[2]] = true;
            }
        }
    }
    kvg_commit commit;
    kvg_error err = {0};
    assert_int_equal(commit_writes(writes, count, &commit, &err) ? KVG_OK : err.code, expected);
    if (expected == KVG_DUPLICATE) {
        assert_int_equal(commit.duplicate_index, UNIQUE_INDEX);
        assert_false(kvg_bytes_equal(commit.duplicate_key, writes[commit.refused_write].key));
    }
    if (expected == KVG_OK) {
        model = next;
        require(writes[0].table->changed_at >= version || writes[0].kind != KVG_WRITE_PUT ||
                is_remote());
    }
}

static void check_record(const kvg_record *actual, const kvg_record *expected, bool with_value)
{
    assert_int_equal(actual->version, expected->version);
    if (expected->version == 0)
        return;
    assert_int_equal(actual->generation, expected->generation);
    assert_int_equal(actual->expires_at_us, expected->expires_at_us);
    assert_bytes_equal(actual->value, noise(with_value ? expected->value.size : 0));
}

static int by_position(const void *a, const void *b)
{
    return kvg_bytes_compare(((const kvg_row *)a)->position, ((const kvg_row *)b)->position);
}

static size_t modelled_rows(size_t table, const kvg_page_request *request, kvg_row *rows)
{
    size_t count = 0;
    for (size_t number = 0; number < KEYS; number++) {
        const modelled *record = &model.records[table][number];
        for (size_t i = 0; record->record.version != 0 && i < 3; i++) {
            const bool primary = request->index == KVG_PRIMARY_INDEX;
            if (primary ? i > 0
                        : record->terms[i] < 0 || (i == 2) != (request->index == UNIQUE_INDEX))
                continue;
            const kvg_bytes key = key_of(number);
            rows[count] =
                (kvg_row){primary ? key : term_bytes(record->terms[i], key), key, record->record};
            count += kvg_range_contains(&request->range, rows[count].position);
        }
    }
    qsort(rows, count, sizeof *rows, by_position);
    return count;
}

static void check_scan(size_t table, kvg_page_request request)
{
    static kvg_row expected[2 * KEYS + 1];
    const size_t count = modelled_rows(table, &request, expected);
    size_t seen = 0;
    for (kvg_page page = {.more = true}; page.more;) {
        assert_ok(store->calls->scan(tables[table], &request, kvg_fiber_arena(), &page, &err));
        require(page.count <= request.max_rows && (page.count > 0 || !page.more));
        size_t bytes = 0;
        for (const kvg_row *row = page.rows; row < page.rows + page.count; row++, seen++) {
            require(seen < count && bytes < request.max_bytes);
            const kvg_row *wanted = &expected[request.reverse ? count - 1 - seen : seen];
            assert_bytes_equal(row->position, wanted->position);
            assert_bytes_equal(row->key, wanted->key);
            check_record(&row->record, &wanted->record, request.with_values);
            bytes += row->position.size + row->record.value.size;
            assert_ok(kvg_range_resume(&request.range, request.reverse, row->position,
                                       kvg_fiber_arena(), &err));
        }
    }
    assert_int_equal(seen, count);
}

static kvg_bytes random_bound(uint32_t index)
{
    const kvg_bytes key = key_of(below(KEYS));
    return index == KVG_PRIMARY_INDEX ? key
                                      : term_bytes((int)below(index == PLAIN_INDEX ? 20 : TERMS),
                                                   below(2) ? key : key_of(0));
}

static void check_everything(void *unused)
{
    for (size_t table = 0; table < TABLES; table++) {
        kvg_table_size expected = {0}, measured;
        for (size_t number = 0; number < KEYS; number++) {
            const kvg_record actual = get(tables[table], key_of(number));
            check_record(&actual, &model.records[table][number].record, true);
            expected.records += actual.version != 0;
            expected.bytes += actual.version != 0 ? key_of(number).size + actual.value.size : 0;
        }
        assert_ok(store->calls->measure(tables[table], &measured, &err));
        assert_memory_equal(&measured, &expected, sizeof expected);
        if (can(KVG_CAN_SCAN))
            check_scan(table,
                       (kvg_page_request){0, KVG_WHOLE_RANGE, false, true, 1000, SIZE_MAX, epoch});
    }
}

static void random_steps(void *unused)
{
    static const uint32_t INDEXES[] = {KVG_PRIMARY_INDEX, PLAIN_INDEX, UNIQUE_INDEX};
    for (size_t step = 0; step < STEPS; step++, kvg_arena_reset(kvg_fiber_arena())) {
        random_commit();
        const size_t table = below(TABLES), number = below(KEYS);
        const kvg_lookup hint = {tables[table], key_of(number)};
        const bool with_value = below(2);
        kvg_record record;
        if (store->calls->prefetch != NULL)
            store->calls->prefetch(store, &hint, 1);
        if (below(2))
            random_commit();
        assert_ok(store->calls->get(hint.table, hint.key,
                                    (kvg_get_request){with_value, false, epoch}, kvg_fiber_arena(),
                                    &record, &err));
        check_record(&record, &model.records[table][number].record, with_value);
        if (step % 5 != 0 || !can(KVG_CAN_SCAN))
            continue;
        const uint32_t index = INDEXES[below(3)];
        check_scan(table,
                   (kvg_page_request){index,
                                      {random_bound(index), random_bound(index), below(4) == 0},
                                      below(2),
                                      below(2),
                                      1 + below(60),
                                      below(2) ? SIZE_MAX : 1 + below(3000),
                                      epoch});
    }
}

static void random_commits_agree_with_a_model(void **state)
{
    random_ = test_random_seeded(11);
    memset(&model, 0, sizeof model);
    for (size_t round = 0; round < ROUNDS; round++) {
        on_fiber(loop, random_steps, NULL);
        if (round % 3 == 1 && subject->maintain != NULL)
            subject->maintain();
        if (round % 2 == 1)
            reopen();
        on_fiber(loop, check_everything, NULL);
    }
}

/* ---- Unique terms ---- */

static void contest_terms(void *unused)
{
    const kvg_term x = {UNIQUE_INDEX, true, KVG_LITERAL("x")},
                   y = {UNIQUE_INDEX, true, KVG_LITERAL("y")};
    kvg_write pair[] = {put_of(KVG_LITERAL("a"), noise(1)), put_of(KVG_LITERAL("b"), noise(1))};
    kvg_commit commit;
    pair[0].term_count = pair[1].term_count = 1;
    pair[0].terms = pair[1].terms = &x;
    assert_fails(commit_writes(pair, 2, &commit, &err), KVG_DUPLICATE, "");
    assert_int_equal(get(tables[0], pair[0].key).version, 0);
    pair[1].terms = &y;
    assert_ok(commit_writes(pair, 2, &commit, &err));

    pair[0].terms = &y;
    assert_fails(commit_writes(pair, 1, &commit, &err), KVG_DUPLICATE, "");
    assert_bytes_equal(commit.duplicate_key, pair[1].key);
    pair[1].terms = &x;
    pair[1].record.expires_at_us = 999;
    assert_ok(commit_writes(pair, 2, &commit, &err));

    /* `b` has expired, so `a` may take its term, and `b` may not come back with it. */
    pair[0].terms = &x;
    assert_ok(commit_writes(pair, 1, &commit, &err));
    pair[1].record.expires_at_us = 0;
    assert_fails(commit_writes(pair + 1, 1, &commit, &err), KVG_DUPLICATE, "");
}

static void unique_terms_can_be_swapped_and_lapse_on_expiry(void **state)
{
    if (!can(KVG_CAN_UNIQUE | KVG_CAN_COMMIT_MANY))
        skip();
    on_fiber(loop, contest_terms, NULL);
}

/* ---- Dropping ---- */

static void fill_and_drop(void *unused)
{
    kvg_commit commit;
    for (size_t i = 0; i < (size_t)TABLES * KEYS; i++) {
        kvg_write write = put_of(key_of(i / TABLES), noise(9));
        write.table = tables[i % TABLES];
        assert_ok(commit_writes(&write, 1, &commit, &err));
    }
    const uint64_t dropped = tables[0]->id;
    store->calls->drop_table(tables[0]);
    for (bool listed = true; listed; kvg_fiber_sleep(1000)) {
        kvg_table **found;
        size_t count;
        assert_ok(store->calls->list_tables(store, kvg_fiber_arena(), &found, &count, &err));
        require(count >= 1);
        listed = count > 1 || found[0]->id == dropped;
    }
}

static void count_both(void *unused)
{
    for (size_t i = 0; i < TABLES; i++) {
        kvg_table_size size;
        assert_ok(store->calls->measure(tables[i], &size, &err));
        assert_int_equal(size.records, i * KEYS);
        assert_int_equal(get(tables[i], key_of(7)).version != 0, i);
    }
}

static void a_dropped_table_goes_and_its_neighbour_stays(void **state)
{
    on_fiber(loop, fill_and_drop, NULL);
    reopen();
    on_fiber(loop, count_both, NULL);
}

/* ---- Readers beside a writer ---- */

enum { GROUP = 20, GROUP_COMMITS = 1500 };

static atomic_bool writer_done;

static void write_groups(void *unused)
{
    for (size_t round = 0; round < GROUP_COMMITS; round++, kvg_arena_reset(kvg_fiber_arena())) {
        kvg_write writes[GROUP];
        for (size_t i = 0; i < GROUP; i++)
            writes[i] = put_of(key_of(i), noise((version + 1) % MOST_VALUE_BYTES));
        kvg_commit commit;
        assert_ok(commit_writes(writes, GROUP, &commit, &err));
    }
    writer_done = true;
}

static void read_groups(void *unused)
{
    for (; !writer_done; kvg_arena_reset(kvg_fiber_arena())) {
        const kvg_record first = get(tables[0], key_of(0)),
                         last = get(tables[0], key_of(GROUP - 1));
        require(last.version >= first.version);
        assert_bytes_equal(last.value, noise(last.version % MOST_VALUE_BYTES));
        kvg_page page;
        const kvg_page_request all = {0, KVG_WHOLE_RANGE, false, true, GROUP, SIZE_MAX, epoch};
        assert_ok(store->calls->scan(tables[0], &all, kvg_fiber_arena(), &page, &err));
        for (size_t i = 0; i < page.count; i++)
            assert_int_equal(page.rows[i].record.version, page.rows[0].record.version);
    }
}

static void readers_never_see_part_of_a_commit(void **state)
{
    if (!can(KVG_CAN_COMMIT_MANY | KVG_CAN_SCAN))
        skip();
    writer_done = false;
    on_loops((kvg_loop *[]){loop, other_loop}, (kvg_fiber_body *[]){write_groups, read_groups}, 2);
    assert_true(writer_done);
}

/* ---- What only a remote store has ---- */

static void outlive_an_epoch(void *unused)
{
    kvg_arena *arena = kvg_fiber_arena();
    kvg_commit commit;
    kvg_record record;
    kvg_page page;
    for (size_t i = 0; i < KEYS; i++) {
        kvg_write write = put_of(key_of(i), noise(1));
        assert_ok(commit_writes(&write, 1, &commit, &err));
    }
    assert_ok(store->calls->fence(store, epoch + 5, &err));
    assert_ok(store->calls->fence(store, epoch, &err));
    for (size_t i = 0; i < KEYS; i++) {
        kvg_write write = put_of(key_of(i), noise(2));
        assert_fails(commit_writes(&write, 1, &commit, &err), KVG_FENCED, "");
        assert_fails(store->calls->get(tables[0], write.key, (kvg_get_request){.epoch = epoch},
                                       arena, &record, &err),
                     KVG_FENCED, "");
    }
    const kvg_page_request all = {0, KVG_WHOLE_RANGE, false, false, 1, SIZE_MAX, epoch};
    assert_fails(store->calls->scan(tables[1], &all, arena, &page, &err), KVG_FENCED, "");
    epoch = 0;
    assert_int_equal(get(tables[0], key_of(3)).value.size, 1);
}

static void an_old_epoch_can_neither_read_nor_write(void **state)
{
    if (!is_remote())
        skip();
    on_fiber(loop, outlive_an_epoch, NULL);
}

static void use_table_zero(void *unused)
{
    assert_ok(store->calls->open_table(store, 0, &tables[0], &err));
    const kvg_term term = {PLAIN_INDEX, false, KVG_LITERAL("t")};
    kvg_write writes[GROUP];
    for (size_t i = 0; i < GROUP; i++) {
        writes[i] = put_of(key_of(i), noise(1));
        writes[i].terms = &term;
        writes[i].term_count = 1;
    }
    kvg_commit commit;
    kvg_page page;
    const kvg_page_request all = {PLAIN_INDEX, KVG_WHOLE_RANGE, false, true, GROUP, SIZE_MAX, 0};
    writes[GROUP - 1].expected_version = 1;
    assert_fails(commit_writes(writes, GROUP, &commit, &err), KVG_OTHER_VERSION, "");
    assert_ok(store->calls->scan(tables[0], &all, kvg_fiber_arena(), &page, &err));
    assert_int_equal(page.count, 0);
    assert_ok(commit_writes(writes, GROUP - 1, &commit, &err));
    assert_ok(store->calls->scan(tables[0], &all, kvg_fiber_arena(), &page, &err));
    assert_int_equal(page.count, GROUP - 1);
}

static void table_zero_has_every_ability(void **state)
{
    if (!is_remote())
        skip();
    on_fiber(loop, use_table_zero, NULL);
}

enum { RACERS = 16, WINS = 20 };

static _Atomic uint64_t race_version = UINT64_C(1) << 52;

static void race(void *unused)
{
    for (int wins = 0; wins < WINS;) {
        const kvg_record old = get(tables[0], key_of(wins % 3));
        kvg_write write = put_of(key_of(wins % 3), noise(5));
        write.expected_version = old.version;
        write.record.generation = old.generation + 1;
        write.record.version = ++race_version;
        kvg_commit commit = {
            .version = write.record.version, .epoch = epoch, .writes = &write, .write_count = 1};
        kvg_error err;
        const bool won = store->calls->commit(store, &commit, kvg_fiber_arena(), &err);
        require(won || err.code == KVG_OTHER_VERSION);
        wins += won;
    }
}

static void count_wins(void *unused)
{
    uint32_t wins = 0;
    for (size_t i = 0; i < 3; i++)
        wins += get(tables[0], key_of(i)).generation;
    assert_int_equal(wins, RACERS * WINS);
}

static void of_commits_side_by_side_one_wins(void **state)
{
    if (!is_remote())
        skip();
    kvg_loop *loops[RACERS];
    kvg_fiber_body *bodies[RACERS];
    for (size_t i = 0; i < RACERS; i++) {
        loops[i] = i % 2 ? loop : other_loop;
        bodies[i] = race;
    }
    on_loops(loops, bodies, RACERS);
    on_fiber(loop, count_wins, NULL);
}

int conformance_run(const conformance_subject *tested)
{
    subject = tested;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(keys_and_values_of_every_size_last, set_up, tear_down),
        cmocka_unit_test_setup_teardown(random_commits_agree_with_a_model, set_up, tear_down),
        cmocka_unit_test_setup_teardown(unique_terms_can_be_swapped_and_lapse_on_expiry, set_up,
                                        tear_down),
        cmocka_unit_test_setup_teardown(a_dropped_table_goes_and_its_neighbour_stays, set_up,
                                        tear_down),
        cmocka_unit_test_setup_teardown(readers_never_see_part_of_a_commit, set_up, tear_down),
        cmocka_unit_test_setup_teardown(an_old_epoch_can_neither_read_nor_write, set_up, tear_down),
        cmocka_unit_test_setup_teardown(table_zero_has_every_ability, set_up, tear_down),
        cmocka_unit_test_setup_teardown(of_commits_side_by_side_one_wins, set_up, tear_down),
    };
    return cmocka_run_group_tests_name(subject->name, tests, NULL, NULL);
}
