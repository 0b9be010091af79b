/* Regular expressions against the C library's, cells against their shapes, what arbitrary
 * expressions and operations leave behind, and the memory that a large map's operations take. */
#include <math.h>
#include <regex.h>

#include "protocols/aerospike/model/bit_field.h"
#include "protocols/aerospike/model/exp/exp.h"
#include "protocols/aerospike/model/exp/regex.h"
#include "protocols/aerospike/model/geo/cells.h"
#include "protocols/aerospike/model/key.h"
#include "protocols/aerospike/model/normalize.h"
#include "protocols/aerospike/model/sketch.h"
#include "tests/support/check.h"
#include "tests/support/random.h"

#define PICK(random, choices) (choices)[test_random_below(random, KVG_COUNT(choices))]

static const char *join(test_random *random, const char *const *pieces, size_t piece_count,
                        uint64_t most, kvg_arena *arena)
{
    kvg_buffer text = kvg_buffer_in(arena);
    kvg_buffer_printf(&text, "%s", "");
    for (uint64_t count = test_random_below(random, most + 1); count > 0; count--)
        kvg_buffer_printf(&text, "%s", pieces[test_random_below(random, piece_count)]);
    return (const char *)text.data;
}

static void patterns_agree_with_the_c_librarys(void **state)
{
    static const char *const BASIC[] = {"a",
                                        "b",
                                        "A",
                                        ".",
                                        "a*",
                                        ".*",
                                        "b\\+",
                                        "a\\?",
                                        "\\(a\\|b\\)",
                                        "\\(ab*\\)*",
                                        "\\|",
                                        "a\\{2\\}",
                                        "b\\{0,2\\}",
                                        "\\(a\\|\\)\\{1,\\}",
                                        "[^a]",
                                        "[]a-c]",
                                        "[[:upper:]_]",
                                        "\\w",
                                        "\\.",
                                        "+",
                                        "(",
                                        "|",
                                        "\\<",
                                        "\\>",
                                        "\\(^a\\)",
                                        "\\(b$\\)",
                                        "[",
                                        "\\("};
    static const char *const EXTENDED[] = {
        "a",     "b",   "A",   ".",     "*",       "+",    "?",    "(a|b)",
        "(ab*)", "|",   "{2}", "{0,2}", "{1,}",    "[^a]", "[a-]", "[[:space:]]",
        "\\W",   "\\+", "()",  "(",     "(^a|b)a", "(b$)|"};
    static const char *const LETTERS[] = {"a", "a", "b", "b", "A", " ", ".", "+", "_", "]"};
    test_random random = test_random_seeded(8);
    kvg_arena arena = {0};
    unsigned matches = 0;
    for (int round = 0; round < 6000; round++, kvg_arena_reset(&arena)) {
        const uint64_t flags = test_random_below(&random, 4);
        const char *pattern = flags & KVG_AS_REGEX_EXTENDED
                                  ? join(&random, EXTENDED, KVG_COUNT(EXTENDED), 5, &arena)
                                  : join(&random, BASIC, KVG_COUNT(BASIC), 5, &arena);
        kvg_error refusal;
        pattern = kvg_arena_printf(&arena, &refusal, round % 2 ? "^%s$" : "%s", pattern);
        regex_t theirs;
        const kvg_as_regex *ours;
        const bool valid = regcomp(&theirs, pattern, (int)flags | REG_NOSUB) == 0;
        if (valid !=
            kvg_as_regex_compile(kvg_text(pattern), flags, &arena, &ours, &(size_t){0}, &refusal))
            fail_msg("only one takes /%s/ with the flags %d", pattern, (int)flags);
        for (int i = 0; valid && i < 8; i++) {
            const char *text = join(&random, LETTERS, KVG_COUNT(LETTERS), 5, &arena);
            bool found;
            assert_ok(
                kvg_as_regex_search(ours, kvg_text(text), &arena, &(size_t){0}, &found, &err));
            if (found != (regexec(&theirs, text, 0, NULL, 0) == 0))
                fail_msg("/%s/ with the flags %d differs on '%s'", pattern, (int)flags, text);
            matches += found;
        }
        if (valid)
            regfree(&theirs);
    }
    assert_in_range(matches, 4000, 30000);
    kvg_arena_free(&arena);
}

static double random_within(test_random *random, double bound)
{
    return bound * ((double)test_random_below(random, 2000001) / 1e6 - 1);
}

static void a_regions_cells_hold_its_points(void **state)
{
    test_random random = test_random_seeded(9);
    kvg_arena arena = {0};
    unsigned inside = 0;
    for (int round = 0; round < 3000; round++, kvg_arena_reset(&arena)) {
        /* The axes are where the largest cells meet. */
        const double size = pow(10, random_within(&random, 3) - 1.5);
        const double x = round % 2 ? random_within(&random, 140) : 90;
        const double y = round % 4 ? random_within(&random, 50) : 0;
        kvg_buffer region_text = kvg_buffer_in(&arena), point_text = kvg_buffer_in(&arena);
        kvg_buffer_printf(
            &region_text,
            "{\"type\":\"Polygon\",\"coordinates\":[[[%.9f,%.9f],[%.9f,%.9f],[%.9f,%.9f]]]}",
            x - size, y - size, x + size, y - size, x, y + size);
        kvg_buffer_printf(&point_text, "{\"type\":\"Point\",\"coordinates\":[%.9f,%.9f]}",
                          x + random_within(&random, size), y + random_within(&random, size));
        kvg_as_shape region, point;
        assert_ok(kvg_as_shape_read(kvg_buffer_bytes(&region_text), &arena, &region, &err) &&
                  kvg_as_shape_read(kvg_buffer_bytes(&point_text), &arena, &point, &err));
        if (!kvg_as_shapes_meet(&region, &point))
            continue;
        inside++;
        int64_t cells[KVG_AS_MAX_COVER_CELLS], own;
        const size_t count = kvg_as_cells_cover(&region, 8 + round % 25, cells);
        assert_int_equal(kvg_as_cells_cover(&point, 8, &own), 1);
        unsigned around = 0, above = 0;
        for (size_t i = 0; i < count; i++) {
            around += llabs(own - cells[i]) <= kvg_as_cell_spread(cells[i]);
            for (unsigned levels = 0; levels <= KVG_AS_CELL_LEVELS; levels++)
                above += kvg_as_cell_above(own, levels) == cells[i];
        }
        assert_int_equal(around, 1);
        assert_int_equal(above, 1);
    }
    assert_in_range(inside, 1300, 1700); /* A triangle is half of its box. */
    kvg_arena_free(&arena);
}

/* ---- Arbitrary expressions ---- */

/* By their types in expressions. */
static const char BIN_NAMES[] = "nbitlmxfgh";

static void put_expression(test_random *random, unsigned depth, kvg_buffer *out);

static void put_operands(test_random *random, uint64_t count, unsigned depth, kvg_buffer *out)
{
    while (count-- > 0)
        put_expression(random, depth, out);
}

static void put_bin(uint64_t type, kvg_buffer *out)
{
    kvg_buffer_put(out, KVG_LITERAL("\x93\x51"));
    kvg_mp_put_uint(out, type);
    kvg_mp_put_str(out, kvg_bytes_of(&BIN_NAMES[type], 1));
}

static void put_call(test_random *random, unsigned depth, kvg_buffer *out)
{
    const uint64_t family = test_random_below(random, 4), count = test_random_below(random, 6);
    const bool modifies = test_random_below(random, 2), is_path = family == 3;
    const uint64_t type = family == 1 ? 6 : family == 2 ? 9 : 4 + test_random_below(random, 2);
    kvg_buffer_put(out, KVG_LITERAL("\x95\x7f"));
    kvg_mp_put_uint(out, modifies || count % 2 ? type : 2);
    kvg_mp_put_uint(out, family % 3 | (modifies ? 0x40 : 0));
    if (is_path) {
        kvg_mp_put_array(out, 3 + modifies);
        kvg_mp_put_uint(out, KVG_AS_PATH_CODE);
        kvg_mp_put_array(out, 2 + count / 3 * 2);
        for (uint64_t i = 0; i <= count / 3; i++)
            kvg_buffer_put(out, test_random_below(random, 3) ? KVG_LITERAL("\x04\xc3")
                                                             : KVG_LITERAL("\x11\xff"));
        kvg_mp_put_uint(out, (test_random_next(random) & 0x13) | (modifies ? 4 : 0));
        put_operands(random, modifies, depth, out);
    } else {
        kvg_mp_put_array(out, 1 + count);
        kvg_mp_put_uint(out, family == 0 ? test_random_below(random, 111)
                                         : test_random_below(random, 13) + (modifies ? 0 : 50));
        put_operands(random, count, depth + 1, out);
    }
    put_bin(type, out);
}

static void put_expression(test_random *random, unsigned depth, kvg_buffer *out)
{
    static const int64_t NUMBERS[] = {0, 0, 1, 1, 2, 4, 5, 8, 12, 64, -1, -9, INT64_MIN, INT64_MAX};
    const uint64_t kind = test_random_below(random, depth == 0 ? 8 : depth < 3 ? 16 : 8);
    const uint64_t count = test_random_below(random, 4);
    if (depth > 0 && kind < 6) {
        kvg_mp_put_int(out, PICK(random, NUMBERS));
    } else if (depth > 0 && kind < 8) {
        put_bin(test_random_below(random, sizeof BIN_NAMES - 1), out);
    } else if (kind % 2 == 0) {
        put_call(random, depth + 1, out);
    } else {
        kvg_mp_put_array(out, 1 + count);
        kvg_mp_put_uint(out, test_random_below(random, kind % 4 == 1 ? 42 : 128));
        put_operands(random, count, depth + 1, out);
    }
}

static void fill_record(kvg_as_record *record, kvg_arena *arena)
{
    kvg_bytes values[] = {
        {0},
        KVG_LITERAL("\xc3"),
        KVG_LITERAL("\xfd"),
        KVG_LITERAL("\xa3\x03hi"),
        KVG_LITERAL("\x94\xc7\x00\x01\x01\x92\x03\x02\x81\x01\x02"),
        KVG_LITERAL("\x82\x01\x91\x07\xa2\x03k\x80"),
        KVG_LITERAL("\xac\x04twelve byte"),
        KVG_LITERAL("\xcb\x40\x04\0\0\0\0\0\0"),
        KVG_LITERAL("\xa3\x17{}"),
        {0},
    };
    assert_ok(kvg_as_record_open((kvg_bytes){0}, arena, record, &err) &&
              kvg_as_sketch_make((kvg_as_sketch_shape){5, 4}, arena, &(kvg_as_sketch){0},
                                 &values[KVG_AS_EXP_HLL], &err));
    for (size_t i = 0; i < KVG_COUNT(values); i++)
        assert_ok(kvg_as_record_set(record, kvg_bytes_of(&BIN_NAMES[i], 1), values[i], &err));
}

static void any_expression_gives_a_normal_value_or_none(void **state)
{
    test_random random = test_random_seeded(10);
    kvg_arena arena = {0};
    unsigned known = 0;
    for (int round = 0; round < 150000; round++, kvg_arena_reset(&arena)) {
        kvg_buffer source = kvg_buffer_in(&arena), normal = kvg_buffer_in(&arena);
        put_expression(&random, 0, &source);
        if (round % 8 == 0)
            source.data[test_random_below(&random, source.size)] =
                (uint8_t)test_random_next(&random);

        kvg_as_record record;
        kvg_as_exp exp;
        kvg_as_outcome outcome;
        kvg_error refusal;
        const uint8_t key[KVG_AS_KEY_BYTES] = {0};
        if (!kvg_as_exp_compile(kvg_buffer_bytes(&source), &arena, &exp, &refusal))
            continue;
        fill_record(&record, &arena);
        if (!kvg_as_exp_evaluate(&exp, &(kvg_as_subject){.record = &record, .key = key}, true,
                                 &outcome, &refusal) ||
            outcome.result.size == 0)
            continue;
        known++;
        assert_ok(
            kvg_as_normalize((kvg_as_normalizer){.arena = &arena}, outcome.result, &normal, &err));
        assert_int_equal(kvg_as_compare(kvg_buffer_bytes(&normal), outcome.result), 0);
    }
    assert_true(known > 5000);
    kvg_arena_free(&arena);
}

/* ---- Sketches ---- */

static void members_are_hashed_by_murmurhash3(void **state)
{
    /* Its usual sample, which spans three blocks, has the halves e34bbc7bbc071b6c and 7a43...47. */
    kvg_arena arena = {0};
    kvg_as_sketch sketch;
    assert_ok(
        kvg_as_sketch_make((kvg_as_sketch_shape){16, 48}, &arena, &sketch, &(kvg_bytes){0}, &err));
    assert_true(kvg_as_sketch_offer(
        &sketch, KVG_LITERAL("The quick brown fox jumps over the lazy dog"), true));
    assert_int_equal(kvg_as_bits_get(sketch.registers, 0x1b6c * 54, 54), 0x1e34bbc7bbc07);
    kvg_arena_free(&arena);
}

/* ---- A large map ---- */

/* A tree would take tens of bytes for each entry. */
static void one_operation_on_a_large_map_takes_four_bytes_an_entry(void **state)
{
#ifdef KVG_SANITIZE_ADDRESS
    skip(); /* Its arenas have no chunk to measure the use of. */
#endif
    enum { ENTRIES = 100000, ROOM_BYTES = 64 * 1024 * 1024, SLACK_BYTES = 4096 };
    const struct {
        kvg_bytes request;
        bool modifies;
    } OPERATIONS[] = {
        {KVG_LITERAL("\x93\x61\x07\xcd\x30\x39"), false}, /* The value of the key 12345. */
        {KVG_LITERAL("\x94\x6a\x06\xfd\x03"), false},    /* The keys of the three highest values. */
        {KVG_LITERAL("\x93\x43\xcd\x30\x39\x01"), true}, /* A put. */
    };
    kvg_buffer map = {0};
    kvg_mp_put_map(&map, ENTRIES);
    for (int64_t key = 0; key < ENTRIES; key++) {
        kvg_mp_put_int(&map, key);
        kvg_mp_put_int(&map, key * 7919 % ENTRIES);
    }
    for (size_t i = 0; i < KVG_COUNT(OPERATIONS); i++) {
        kvg_arena arena = {0};
        kvg_as_outcome outcome;
        require(kvg_arena_alloc(&arena, ROOM_BYTES, NULL) != NULL);
        arena.used_bytes = 0;
        assert_ok(kvg_as_cdt_run(OPERATIONS[i].request, OPERATIONS[i].modifies,
                                 kvg_buffer_bytes(&map), &arena, &outcome, &err));
        assert_true(outcome.result.size > 0 && arena.capacity_bytes == ROOM_BYTES);
        assert_in_range(arena.used_bytes - outcome.value.size, 4 * ENTRIES,
                        4 * ENTRIES + SLACK_BYTES);
        kvg_arena_free(&arena);
    }
    kvg_buffer_free(&map);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(patterns_agree_with_the_c_librarys),
        cmocka_unit_test(a_regions_cells_hold_its_points),
        cmocka_unit_test(any_expression_gives_a_normal_value_or_none),
        cmocka_unit_test(members_are_hashed_by_murmurhash3),
        cmocka_unit_test(one_operation_on_a_large_map_takes_four_bytes_an_entry),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
