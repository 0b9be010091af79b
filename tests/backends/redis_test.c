/* The `redis` store on real servers: what only it has to get right, then the conformance suite,
 * standalone, in one slot of a cluster, and spread over it. */
#include <hiredis/hiredis.h>
#include <stdio.h>

#include "backends/redis/client.h"
#include "backends/redis/redis.h"
#include "gateway/ir/key.h"
#include "tests/backends/conformance.h"
#include "tests/support/keeper.h"
#include "tests/support/postgres_stores.h"

enum { EPOCH = 5, TABLE = 7 };

static char server_port[16], node_port[16];
static redisContext *admin;
static unsigned prefix;
static kvg_store *store;
static kvg_table *table;

/* Runs a command on the standalone server. Returns an integer reply, or the number that follows
 * `label` in a text. */
static int64_t redis(const char *label, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    redisReply *reply = redisvCommand(admin, format, arguments);
    va_end(arguments);
    require(reply != NULL && reply->type != REDIS_REPLY_ERROR);
    const char *found = label != NULL ? strstr(reply->str, label) : NULL;
    const int64_t number =
        found != NULL ? strtoll(found + strlen(label), NULL, 10) : reply->integer;
    freeReplyObject(reply);
    return number;
}

static kvg_store *open_at(const char *port, const char *more)
{
    char yaml[256];
    snprintf(yaml, sizeof yaml, "{address: %s, prefix: p%u, durability: none, timeout: 60s, %s}",
             port, prefix, more);
    return store_open(&kvg_redis_store_type, yaml, NULL);
}

static void begin(void)
{
    prefix++;
    store = open_at(server_port, "");
    store_make_ready(store, EPOCH);
    table = store_table(store, TABLE);
    store_put(table, KVG_LITERAL("first"), "loads the script", EPOCH);
    redis(NULL, "CONFIG RESETSTAT");
}

/* ---- Sharing commands ---- */

enum { CROWD = 1000 };

/* Every third is refused, which must touch none of its neighbours. */
static void put_own(void *position)
{
    const size_t number = *(size_t *)position;
    kvg_write write = store_put_of(table, store_key(number), store_key(3 * number));
    write.expected_version = number % 3 == 0;
    kvg_error err = {0};
    assert_int_equal(store_commit(&write, 1, EPOCH, &err) ? KVG_OK : err.code,
                     number % 3 == 0 ? KVG_OTHER_VERSION : KVG_OK);
}

static void get_own(void *position)
{
    const size_t number = *(size_t *)position;
    assert_bytes_equal(store_get(table, store_key(number), EPOCH).value,
                       number % 3 == 0 ? (kvg_bytes){0} : store_key(3 * number));
}

static void calls_of_one_turn_share_commands_and_keep_their_own_answers(void *unused)
{
    begin();
    side_by_side(put_own, CROWD, 1);
    assert_in_range(redis("cmdstat_evalsha:calls=", "INFO commandstats"), 2, CROWD / 100);
    redis(NULL, "CONFIG RESETSTAT");
    side_by_side(get_own, CROWD, 1);
    assert_in_range(redis("cmdstat_hmget:calls=", "INFO commandstats"), 2, CROWD / 100);
    store_close(store);
}

static void a_flushed_script_is_loaded_again(void *unused)
{
    begin();
    redis(NULL, "SCRIPT FLUSH");
    side_by_side(put_own, CROWD, 2);
    side_by_side(get_own, CROWD, 2);
    store_close(store);
}

#ifndef KVG_SANITIZE_THREAD /* It cannot follow so many fibers. */
static _Atomic size_t turned_away;

static void get_or_be_turned_away(void *position)
{
    kvg_record record;
    kvg_error err;
    if (store->calls->get(table, KVG_LITERAL("first"), (kvg_get_request){0}, kvg_fiber_arena(),
                          &record, &err))
        return;
    require(err.code == KVG_UNAVAILABLE && strstr(err.message, "waiting for Redis") != NULL);
    turned_away++;
}

static void the_queue_has_a_limit(void *unused)
{
    enum { BEYOND = 100, SLACK = 64 };
    begin();
    side_by_side(get_or_be_turned_away, KVG_REDIS_MAX_CALLS + BEYOND, 1);
    assert_in_range(turned_away, BEYOND - SLACK, BEYOND);
    assert_int_not_equal(store_get(table, KVG_LITERAL("first"), EPOCH).version, 0);
    store_close(store);
}
#endif

/* ---- What Lua could get wrong ---- */

static void numbers_keep_all_their_bits(void *unused)
{
    const uint64_t large = UINT64_C(0xfedcba9876543210);
    begin();
    assert_ok(store->calls->fence(store, large, &err));
    assert_ok(store->calls->fence(store, large + 1, &err));
    assert_ok(store->calls->fence(store, large - 1, &err));
    kvg_write write = store_put_of(store_table(store, UINT64_MAX), store_key(1), store_key(1));
    assert_fails(store_commit(&write, 1, large, &err), KVG_FENCED, "");
    write.record.version = large;
    kvg_commit commit = {.epoch = large + 1, .writes = &write, .write_count = 1};
    assert_ok(store->calls->commit(store, &commit, kvg_fiber_arena(), &err));
    write.expected_version = large + 1;
    assert_fails(store_commit(&write, 1, large + 1, &err), KVG_OTHER_VERSION, "");
    write.expected_version = large;
    assert_ok(store_commit(&write, 1, large + 1, &err));
    store_close(store);
}

static size_t count_rows(uint32_t index)
{
    kvg_page_request request = {index, KVG_WHOLE_RANGE, false, false, SIZE_MAX, SIZE_MAX, EPOCH};
    size_t count = 0;
    for (kvg_page page = {.more = true}; page.more; count += page.count) {
        assert_ok(store->calls->scan(table, &request, kvg_fiber_arena(), &page, &err));
        if (page.more)
            assert_ok(kvg_range_resume(&request.range, false, page.rows[page.count - 1].position,
                                       kvg_fiber_arena(), &err));
    }
    return count;
}

static void a_commit_may_be_longer_than_the_stack_of_lua(void *unused)
{
    enum { WRITES = 20000 };
    begin();
    kvg_write *writes = KVG_NEW(kvg_fiber_arena(), kvg_write, WRITES, NULL);
    kvg_term *terms = KVG_NEW(kvg_fiber_arena(), kvg_term, KVG_MAX_TERMS, NULL);
    for (size_t i = 0; i < KVG_MAX_TERMS; i++)
        terms[i] = (kvg_term){KVG_FIRST_INDEX, true, store_key(i)};
    for (size_t i = 0; i < WRITES; i++)
        writes[i] = store_put_of(table, store_key(i), store_key(i));
    writes[0].terms = terms;
    writes[0].term_count = KVG_MAX_TERMS;
    assert_ok(store_commit(writes, WRITES, EPOCH, &err));
    assert_int_equal(count_rows(KVG_FIRST_INDEX), KVG_MAX_TERMS);
    assert_int_equal(count_rows(KVG_PRIMARY_INDEX), WRITES + 1);

    /* Once it is dropped, only the epoch and the format are left. */
    store->calls->drop_table(table);
    while (redis(NULL, "HLEN p%u:{p%u}:records", prefix, prefix) > 2)
        kvg_fiber_sleep(1000);
    assert_int_equal(redis(NULL, "ZCARD p%u:{p%u}:order", prefix, prefix), 1);
    assert_true(redis("cmdstat_evalsha:calls=", "INFO commandstats") > WRITES / 256);
    store_close(store);
}

static void a_commit_whose_postings_redis_could_not_take_is_refused(void *unused)
{
    begin();
    kvg_term *terms = KVG_NEW(kvg_fiber_arena(), kvg_term, KVG_MAX_TERMS, NULL);
    for (size_t i = 0; i < KVG_MAX_TERMS; i++)
        terms[i] = (kvg_term){KVG_FIRST_INDEX, false, store_key(i)};
    static uint8_t key[KVG_MAX_KEY_BYTES];
    kvg_write write =
        store_put_of(table, kvg_bytes_of(memset(key, 'k', sizeof key), sizeof key), store_key(0));
    write.terms = terms;
    write.term_count = KVG_MAX_TERMS;
    assert_fails(store_commit(&write, 1, EPOCH, &err), KVG_TOO_LARGE, "index entries");
    assert_int_equal(count_rows(KVG_PRIMARY_INDEX), 1);
    store_close(store);
}

static void a_unique_term_is_found_behind_many_expired_holders(void *unused)
{
    enum { EXPIRED = 30 };
    begin();
    const kvg_term term = {KVG_FIRST_INDEX, true, KVG_LITERAL("\0\xff\0")};
    for (size_t i = 0; i <= EXPIRED + 1; i++) {
        const uint8_t key[] = {0, 0xff, (uint8_t)i, 0};
        kvg_write write = store_put_of(table, kvg_bytes_of(key, sizeof key), store_key(i));
        write.terms = &term;
        write.term_count = 1;
        write.record.version = 1 + i;
        write.record.expires_at_us = i < EXPIRED ? 999 : 0;
        kvg_commit commit = {.now_us = 1000, .writes = &write, .write_count = 1};
        kvg_error err;
        assert_int_equal(store->calls->commit(store, &commit, kvg_fiber_arena(), &err),
                         i <= EXPIRED);
        if (i > EXPIRED)
            assert_bytes_equal(commit.duplicate_key, KVG_LITERAL("\0\xff\x1e\0"));
    }
    store_close(store);
}

static void a_page_of_the_largest_values_holds_one(void *unused)
{
    begin();
    const kvg_bytes value = {KVG_NEW(kvg_fiber_arena(), uint8_t, KVG_MAX_VALUE_BYTES, NULL),
                             KVG_MAX_VALUE_BYTES};
    kvg_write writes[] = {store_put_of(table, store_key(0), value),
                          store_put_of(table, store_key(1), value)};
    assert_ok(store_commit(writes, KVG_COUNT(writes), EPOCH, &err));
    for (int with_values = 0; with_values <= 1; with_values++) {
        const kvg_page_request request = {0, KVG_WHOLE_RANGE, false, with_values, 100, 1 << 20, 0};
        kvg_page page;
        assert_ok(store->calls->scan(table, &request, kvg_fiber_arena(), &page, &err));
        require(page.count == 1 && page.more);
        assert_int_equal(page.rows[0].record.value.size, with_values ? value.size : 0);
    }
    store_close(store);
}

static void more_tables_than_a_page_are_listed(void *unused)
{
    enum { TABLES = 2500, FIRST = 100 };
    begin();
    kvg_write *writes = KVG_NEW(kvg_fiber_arena(), kvg_write, TABLES, NULL);
    for (size_t i = 0; i < TABLES; i++)
        writes[i] = store_put_of(store_table(store, FIRST + i), store_key(0), store_key(0));
    assert_ok(store_commit(writes, TABLES, EPOCH, &err));
    kvg_table **found;
    size_t count;
    assert_ok(store->calls->list_tables(store, kvg_fiber_arena(), &found, &count, &err));
    assert_int_equal(count, 1 + TABLES);
    for (size_t i = 0; i < TABLES; i++)
        assert_ptr_equal(found[1 + i], writes[i].table);
    store_close(store);
}

/* ---- A server in trouble ---- */

static void a_full_server_takes_deletes_and_table_zero_and_no_part_of_the_rest(void *unused)
{
    begin();
    redis(NULL, "CONFIG SET maxmemory 1");
    kvg_write writes[] = {store_put_of(table, KVG_LITERAL("first"), (kvg_bytes){0}),
                          store_put_of(table, store_key(1), store_key(1))};
    writes[0].kind = KVG_WRITE_DELETE;
    assert_fails(store_commit(writes, 2, EPOCH, &err), KVG_FULL, "maxmemory");
    assert_int_equal(count_rows(KVG_PRIMARY_INDEX), 1);
    assert_int_not_equal(store_get(table, writes[0].key, EPOCH).version, 0);
    assert_ok(store_commit(writes, 1, EPOCH, &err));
    assert_int_equal(count_rows(KVG_PRIMARY_INDEX), 0);
    store_put(store_table(store, 0), KVG_LITERAL("lease"), "mine", EPOCH);
    store_close(store);
    store = open_at(server_port, "");
    store_make_ready(store, EPOCH + 1);
    redis(NULL, "CONFIG SET maxmemory 0");
    store_put(store_table(store, TABLE), store_key(1), "fits", EPOCH + 1);
    store_close(store);
}

static void a_server_that_takes_no_writes_is_known_to_have_made_none(void *unused)
{
    begin();
    kvg_write write = store_put_of(table, store_key(1), store_key(1));
    redis(NULL, "CONFIG SET min-replicas-to-write 1");
    assert_fails(store_commit(&write, 1, EPOCH, &err), KVG_UNAVAILABLE, "NOREPLICAS");
    redis(NULL, "CONFIG SET min-replicas-to-write 0");

    /* A replica of itself, which is never served, so it keeps its data. */
    redis(NULL, "REPLICAOF 127.0.0.1 %s", server_port);
    assert_fails(store_commit(&write, 1, EPOCH, &err), KVG_UNAVAILABLE, "is a replica");
    kvg_store *reader = open_at(server_port, "");
    kvg_record record;
    assert_ok(reader->calls->get(store_table(reader, TABLE), KVG_LITERAL("first"),
                                 (kvg_get_request){true, true, EPOCH}, kvg_fiber_arena(), &record,
                                 &err));
    assert_bytes_equal(record.value, KVG_LITERAL("loads the script"));
    store_close(reader);

    redis(NULL, "REPLICAOF NO ONE");
    for (kvg_error err; !store->calls->probe(store, &err);)
        kvg_fiber_sleep(1000);
    assert_int_equal(store_get(table, write.key, EPOCH).version, 0);
    store_close(store);
}

static void lost_keys_are_never_taken_for_absent_records(void *unused)
{
    begin();
    redis(NULL, "RENAME p%u:{p%u}:order aside", prefix, prefix);
    assert_fails(store->calls->probe(store, &err), KVG_INVALID, ":order is gone");
    const kvg_page_request all = {0, KVG_WHOLE_RANGE, false, false, 1, SIZE_MAX, EPOCH};
    kvg_page page;
    kvg_write write = store_put_of(table, store_key(1), store_key(1));
    assert_fails(store->calls->scan(table, &all, kvg_fiber_arena(), &page, &err), KVG_UNAVAILABLE,
                 "is gone");
    assert_fails(store_commit(&write, 1, EPOCH, &err), KVG_UNAVAILABLE, "is gone");
    redis(NULL, "RENAME aside p%u:{p%u}:order", prefix, prefix);
    redis(NULL, "DEL p%u:{p%u}:records", prefix, prefix);
    assert_fails(store->calls->probe(store, &err), KVG_INVALID, ":records is gone");
    redis(NULL, "DEL p%u:{p%u}:order", prefix, prefix);
    kvg_record record;
    assert_fails(store->calls->get(table, write.key, (kvg_get_request){.epoch = EPOCH},
                                   kvg_fiber_arena(), &record, &err),
                 KVG_FENCED, "lost");
    assert_fails(store_commit(&write, 1, EPOCH, &err), KVG_FENCED, "lost");
    redis(NULL, "SET p%u:{p%u}:records text", prefix, prefix);
    assert_fails(store->calls->probe(store, &err), KVG_INVALID, "WRONGTYPE");
    store_close(store);
}

/* ---- Conformance ---- */

static const char *tested_port, *tested_settings;

static kvg_store *open_tested(kvg_gate *gate, bool empty)
{
    prefix += empty;
    return open_at(tested_port, tested_settings);
}

static int conforms(const char *port, const char *settings)
{
    tested_port = port;
    tested_settings = settings;
    return conformance_run(&(conformance_subject){settings, open_tested, store_close, NULL});
}

int main(void)
{
    static kvg_gate gate = KVG_GATE_INITIALIZER;
    const char *ports = keeper_start("tests/support/redis_servers.py");
    require(sscanf(ports, "%15s %15s", server_port, node_port) == 2);
    admin = redisConnect("127.0.0.1", (int)strtol(server_port, NULL, 10));
    for (size_t i = 0; i < KVG_COUNT(store_loops); i++)
        assert_ok(kvg_loop_open("test", &gate, &store_loops[i], &err));
    const struct CMUnitTest tests[] = {
        STORE_TEST(calls_of_one_turn_share_commands_and_keep_their_own_answers),
        STORE_TEST(a_flushed_script_is_loaded_again),
#ifndef KVG_SANITIZE_THREAD
        STORE_TEST(the_queue_has_a_limit),
#endif
        STORE_TEST(numbers_keep_all_their_bits),
        STORE_TEST(a_commit_may_be_longer_than_the_stack_of_lua),
        STORE_TEST(a_commit_whose_postings_redis_could_not_take_is_refused),
        STORE_TEST(a_unique_term_is_found_behind_many_expired_holders),
        STORE_TEST(a_page_of_the_largest_values_holds_one),
        STORE_TEST(more_tables_than_a_page_are_listed),
        STORE_TEST(a_full_server_takes_deletes_and_table_zero_and_no_part_of_the_rest),
        STORE_TEST(a_server_that_takes_no_writes_is_known_to_have_made_none),
        STORE_TEST(lost_keys_are_never_taken_for_absent_records),
    };
    const int failures =
        cmocka_run_group_tests(tests, NULL, NULL) + conforms(server_port, "mode: standalone") +
        conforms(node_port, "mode: cluster") + conforms(node_port, "mode: cluster, spread: true");
    for (size_t i = 0; i < KVG_COUNT(store_loops); i++)
        kvg_loop_close(store_loops[i]);
    redisFree(admin);
    keeper_stop();
    return failures;
}
