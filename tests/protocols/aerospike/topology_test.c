/* What a server says of its cluster and its indexes, in the forms that only real ones use. */
#include "protocols/aerospike/wire/topology.h"

#include "protocols/aerospike/model/index_text.h"
#include "tests/support/check.h"

#define PEERS                                                                                      \
    "7,3000,[[A1,,[10.0.0.1]],[A2,tls.example,[[::1]:4333,db2]],[A3,,[db3:3100]],[A4,,[]]]"

static bool read_all(kvg_bytes text, kvg_error *err)
{
    kvg_as_peers peers;
    bool ok = kvg_as_peers_open(text, &peers, err);
    while (ok && peers.rest.size > 0)
        ok = kvg_as_peers_next(&peers, err);
    return ok;
}

static void each_peer_has_its_first_address(void **state)
{
    static const struct {
        const char *host;
        uint16_t port;
    } WANTED[] = {{"10.0.0.1", 3000}, {"::1", 4333}, {"db3", 3100}, {"", 3000}};
    kvg_as_peers peers;
    assert_ok(kvg_as_peers_open(KVG_LITERAL(PEERS), &peers, &err));
    for (size_t i = 0; i < KVG_COUNT(WANTED); i++) {
        assert_ok(kvg_as_peers_next(&peers, &err));
        assert_bytes_equal(peers.host, kvg_text(WANTED[i].host));
        assert_int_equal(peers.port, WANTED[i].port);
    }
    assert_int_equal(peers.rest.size, 0);
}

static void a_malformed_answer_is_refused(void **state)
{
    for (size_t size = 0; size < sizeof PEERS - 1; size++)
        assert_fails(read_all(kvg_bytes_of(PEERS, size), &err), KVG_INVALID, "peers");
    assert_fails(read_all(KVG_LITERAL("1,3000,[[A,,[h:70000]]]"), &err), KVG_INVALID, "peers");

    kvg_arena arena = {0};
    kvg_as_holdings holdings;
    assert_fails(kvg_as_holdings_next(&KVG_LITERAL("test:0,2,AAAA"), &arena, &holdings, &err),
                 KVG_INVALID, "has 3 bytes");
    kvg_arena_free(&arena);
}

static void null_stands_for_none_but_as_the_name_of_a_bin(void **state)
{
    kvg_arena arena = {0};
    kvg_as_named_index index;
    kvg_as_index_spec spec;
    assert_ok(kvg_as_index_read_listing(
                  KVG_LITERAL("ns=test:indexname=i:set=NULL:bin=null:type=string:indextype=list:"
                              "context=NULL:state=RW"),
                  &arena, &index, &err) &&
              kvg_as_index_spec_decode(index.spec, &spec, &err));
    assert_int_equal(index.set.size + spec.context.size + spec.expression.size, 0);
    assert_bytes_equal(spec.bin, KVG_LITERAL("null"));
    assert_int_equal(spec.parts, KVG_AS_LIST_MEMBERS);
    kvg_arena_free(&arena);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_peer_has_its_first_address),
        cmocka_unit_test(a_malformed_answer_is_refused),
        cmocka_unit_test(null_stands_for_none_but_as_the_name_of_a_bin),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
