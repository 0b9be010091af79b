/* Writers that hold clocks of any age put and delete one key, against a model of what each saw. */
#include "protocols/riak/model/edit.h"

#include "tests/support/check.h"
#include "tests/support/random.h"

enum { WRITERS = 4, STEPS = 64, ROUNDS = 200 };

typedef struct {
    kvg_arena arena;
    kvg_record record; /* Version 0 while there is none. */
    kvg_riak_object object;
    uint64_t now_us;
} slot;

static bool put(slot *key, kvg_riak_put write, kvg_error *err)
{
    write.edit = kvg_riak_put_edit;
    kvg_edit_call call = {.key = KVG_LITERAL("k"),
                          .old = key->record.version != 0 ? &key->record : NULL,
                          .now_us = key->now_us,
                          .arena = &key->arena};
    if (!write.edit.apply(&write.edit, &call, err))
        return false;
    key->record = (kvg_record){.version = 1, .expires_at_us = call.expiry, .value = call.value};
    return kvg_riak_object_read(call.value, &key->arena, &key->object, err);
}

/* Sets of writes, as one bit for each step. */
static uint64_t kept_by(kvg_riak_policy policy, uint64_t present, uint64_t seen)
{
    if (policy == KVG_RIAK_KEEP_NONE)
        return 0;
    return policy == KVG_RIAK_KEEP_UNSEEN || (present & ~seen) == 0 ? present & ~seen : present;
}

static void check_one_history(test_random *random, kvg_riak_policy policy)
{
    slot key = {.now_us = 1};
    kvg_riak_clock clocks[WRITERS] = {0};
    uint64_t seen[WRITERS] = {0};
    kvg_riak_dot dots[STEPS] = {0};
    uint64_t present = 0;
    uint64_t live = 0;
    for (size_t step = 0; step < STEPS; step++) {
        /* Time mostly stands still, and now and then passes a tombstone's life. */
        key.now_us += test_random_below(random, 4) == 0 ? KVG_RIAK_TOMBSTONE_US : 0;
        if (kvg_record_expired(&key.record, key.now_us)) {
            key = (slot){.arena = key.arena, .now_us = key.now_us};
            present = 0;
        }
        const size_t writer = test_random_below(random, WRITERS);
        if (test_random_below(random, 2) == 0) {
            clocks[writer] = key.object.clock;
            seen[writer] = present;
        }
        const bool deletes = (present & live) != 0 && test_random_below(random, 3) == 0;
        assert_ok(put(
            &key,
            (kvg_riak_put){.content.deleted = deletes, .seen = &clocks[writer], .policy = policy},
            &err));
        present = kept_by(policy, present, seen[writer]) | UINT64_C(1) << step;
        live |= (uint64_t)!deletes << step;

        dots[step] = key.object.siblings[key.object.count - 1].dot;
        size_t at = 0;
        for (size_t old = 0; old <= step; old++) {
            if (old < step)
                assert_memory_not_equal(&dots[old], &dots[step], sizeof *dots);
            if ((present >> old & 1) != 0)
                assert_memory_equal(&key.object.siblings[at++].dot, &dots[old], sizeof *dots);
        }
        assert_int_equal(at, key.object.count);
        assert_int_equal(key.object.clock.count, 1);
        assert_int_equal(key.record.expires_at_us != KVG_EXPIRY_DEFAULT, (present & live) == 0);
    }
    kvg_arena_free(&key.arena);
}

static void writes_replace_what_they_saw_with_new_dots_and_a_bounded_clock(void **state)
{
    test_random random = test_random_seeded(1);
    for (size_t round = 0; round < ROUNDS; round++)
        for (kvg_riak_policy policy = KVG_RIAK_KEEP_NONE; policy <= KVG_RIAK_KEEP_ALL; policy++)
            check_one_history(&random, policy);
}

static void a_clock_that_saw_a_lost_write_covers_no_later_one(void **state)
{
    const kvg_riak_put blind = {.policy = KVG_RIAK_KEEP_UNSEEN};
    slot key = {.now_us = 100};
    assert_ok(put(&key, blind, &err));
    const kvg_record on_disk = key.record;
    assert_ok(put(&key, blind, &err));
    const kvg_riak_clock lost = key.object.clock;

    key.record = on_disk;
    key.now_us = 200;
    assert_ok(put(&key, blind, &err));
    assert_ok(put(&key, (kvg_riak_put){.seen = &lost, .policy = KVG_RIAK_KEEP_UNSEEN}, &err));
    assert_int_equal(key.object.count, 2);
    kvg_arena_free(&key.arena);
}

static void the_stored_form_is_fixed(void **state)
{
    const kvg_bytes stored =
        KVG_LITERAL("\x93\x92\x07\x05\x94\x00\x02\xc4\x01u\x02\x94\x00\x00\xc4\x01v\xc4\x03t/p");
    slot key = {.record = {.version = 1, .value = stored}, .now_us = 9};
    assert_ok(put(&key,
                  (kvg_riak_put){.content.deleted = true,
                                 .seen = &(kvg_riak_clock){0},
                                 .policy = KVG_RIAK_KEEP_UNSEEN},
                  &err));
    assert_bytes_equal(key.record.value,
                       KVG_LITERAL("\x94\x92\x07\x09\x94\x00\x06\xc4\x01u\x02"
                                   "\x94\x00\x04\xc4\x01v\xc4\x03t/p\x93\x00\x00\xc0"));
    assert_ok(kvg_riak_object_read(stored, &key.arena, &key.object, &err));
    assert_bytes_equal(key.object.siblings[0].content.type, KVG_LITERAL("text/plain"));
    for (size_t size = 0; size < stored.size; size++)
        assert_fails(
            kvg_riak_object_read(kvg_bytes_of(stored.data, size), &key.arena, &key.object, &err),
            KVG_CORRUPT, "not a Riak object");
    kvg_arena_free(&key.arena);
}

static void a_clock_has_a_limit_of_actors(void **state)
{
    kvg_arena arena = {0};
    kvg_riak_clock clock = {0};
    kvg_riak_dot dot;
    for (uint64_t actor = 0; actor < KVG_RIAK_MAX_ACTORS; actor++)
        assert_ok(kvg_riak_clock_tick(&clock, actor, 1, &arena, &dot, &err));
    assert_fails(kvg_riak_clock_tick(&clock, UINT64_MAX, 1, &arena, &dot, &err), KVG_TOO_LARGE,
                 "1024 actors");
    kvg_arena_free(&arena);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(writes_replace_what_they_saw_with_new_dots_and_a_bounded_clock),
        cmocka_unit_test(a_clock_that_saw_a_lost_write_covers_no_later_one),
        cmocka_unit_test(the_stored_form_is_fixed),
        cmocka_unit_test(a_clock_has_a_limit_of_actors),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
