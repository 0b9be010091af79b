#include "protocols/fdb/wire/cluster.h"
#include "tests/support/check.h"

static void reads_a_file_as_people_save_it(void **state)
{
    kvg_arena arena = {0};
    kvg_fdb_cluster cluster;
    assert_ok(kvg_fdb_cluster_parse(
        KVG_LITERAL("\xef\xbb\xbf# ours\r\n my_db:A1 @ 10.0.0.1:4500(fromHostname), # first\r\n"
                    "\t[::1]:4501,db-2.internal:65535\r\n"),
        &arena, &cluster, &err));
    assert_bytes_equal(cluster.description, KVG_LITERAL("my_db"));
    assert_bytes_equal(cluster.id, KVG_LITERAL("A1"));
    assert_int_equal(cluster.address_count, 3);
    assert_string_equal(cluster.addresses[0].host, "10.0.0.1");
    assert_string_equal(cluster.addresses[0].port, "4500");
    assert_string_equal(cluster.addresses[1].host, "::1");
    assert_string_equal(cluster.addresses[2].host, "db-2.internal");
    kvg_arena_free(&arena);
}

static void names_what_is_wrong(void **state)
{
    static const char *const cases[][2] = {
        {"", "DESCRIPTION:ID@HOST:PORT"},
        {"127.0.0.1:4500", "DESCRIPTION:ID@HOST:PORT"},
        {"a@h:1", "DESCRIPTION:ID@HOST:PORT"},
        {"a/b:c@h:1", "description"},
        {":c@h:1", "description"},
        {"a:c_d@h:1", "ID"},
        {"a:b@h", "\"h\" is not HOST:PORT"},
        {"a:b@:1", "is not HOST:PORT"},
        {"a:b@h:0", "is not HOST:PORT"},
        {"a:b@h:65536", "is not HOST:PORT"},
        {"a:b@h:1x", "is not HOST:PORT"},
        {"a:b@h:1,", "is not HOST:PORT"},
        {"a:b@::1:4500", "host name"},
        {"a:b@h:1\na:b@h:1", "host name"},
    };
    kvg_arena arena = {0};
    kvg_fdb_cluster cluster;
    for (size_t i = 0; i < KVG_COUNT(cases); i++)
        assert_fails(kvg_fdb_cluster_parse(kvg_text(cases[i][0]), &arena, &cluster, &err),
                     KVG_INVALID, cases[i][1]);
    assert_fails(kvg_fdb_cluster_parse(KVG_LITERAL("\xff\xfex\0:\0"), &arena, &cluster, &err),
                 KVG_INVALID, "UTF-16");
    assert_fails(kvg_fdb_cluster_parse(KVG_LITERAL("a:b@h:tls"), &arena, &cluster, &err),
                 KVG_INVALID, "is not HOST:PORT");
    static const char huge[KVG_FDB_MAX_CLUSTER_FILE_BYTES + 1];
    assert_fails(kvg_fdb_cluster_parse(kvg_bytes_of(huge, sizeof huge), &arena, &cluster, &err),
                 KVG_INVALID, "over 65536 bytes");
    kvg_arena_free(&arena);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(reads_a_file_as_people_save_it),
        cmocka_unit_test(names_what_is_wrong),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
