#include "gateway/base/buffer.h"
#include "gateway/config/document.h"
#include "tests/support/check.h"
#include "tests/support/random.h"

static kvg_arena arena;
static const kvg_setting *root;

static bool parse(const char *text, kvg_error *err)
{
    return kvg_document_parse("k.yaml", kvg_text(text), &arena, &root, err);
}

#define assert_refused(text, message) assert_fails(parse(text, &err), KVG_INVALID, message)

static const char *text_at(const kvg_setting *map, const char *key)
{
    const kvg_setting *member = kvg_setting_find(map, key);
    require(member != NULL && member->kind == KVG_SETTING_SCALAR);
    return member->text;
}

static int free_arena(void **state)
{
    kvg_arena_free(&arena);
    return 0;
}

static void knows_where_each_value_was_written(void **state)
{
    assert_ok(parse("# note\nlist:\n  - one\n  - 'null'\n  - null\nnothing:\n", &err));
    const kvg_setting *list = kvg_setting_find(root, "list");
    require(list != NULL && list->kind == KVG_SETTING_LIST && list->count == 3);
    assert_int_equal(list->key->line, 2);
    assert_int_equal(list->items[1].line, 4);
    assert_int_equal(list->items[1].column, 5);
    assert_true(list->items[1].quoted && !list->items[0].quoted);
    assert_string_equal(list->items[1].text, "null");
    assert_int_equal(list->items[2].kind, KVG_SETTING_EMPTY);
    assert_int_equal(root->items[1].kind, KVG_SETTING_EMPTY);
}

static void merges_let_own_keys_and_then_earlier_maps_win(void **state)
{
    assert_ok(parse("a: &a { x: a, y: a }\n"
                    "b: &b { <<: *a, y: b, z: b }\n"
                    "c: { x: c, <<: [*a, *b] }\n"
                    "d: &a again\n"
                    "e: *a\n",
                    &err));
    const kvg_setting *merged = kvg_setting_find(root, "c");
    assert_int_equal(kvg_setting_find(root, "b")->count, 3);
    assert_string_equal(text_at(kvg_setting_find(root, "b"), "y"), "b");
    assert_string_equal(text_at(merged, "x"), "c");
    assert_string_equal(text_at(merged, "y"), "a");
    assert_string_equal(text_at(merged, "z"), "b");
    assert_string_equal(text_at(root, "e"), "again");
    assert_refused("a: { <<: text }", "k.yaml:1:6: << merges a map");
}

static void expands_variables_once_and_never_as_yaml(void **state)
{
    setenv("KVG_SECRET", "a: [*b] #${KVG_SECRET}", 1);
    setenv("KVG_BLANK", "", 1);
    unsetenv("KVG_UNSET");
    assert_ok(parse("a: ${KVG_SECRET}\n"
                    "b: '<${KVG_UNSET:-one two}${KVG_BLANK:-!}${KVG_BLANK}>'\n"
                    "c: $${KVG_UNSET} costs $5 or $$6\n"
                    "${KVG_UNSET:-d}: key\n",
                    &err));
    assert_string_equal(text_at(root, "a"), "a: [*b] #${KVG_SECRET}");
    assert_string_equal(text_at(root, "b"), "<one two!>");
    assert_string_equal(text_at(root, "c"), "${KVG_UNSET} costs $5 or $$6");
    assert_string_equal(text_at(root, "d"), "key");
    assert_refused("a: x${KVG_UNSET}", "k.yaml:1:4: the environment variable KVG_UNSET is not set");
    assert_refused("a: ${KVG_SECRET", "write $${");
    assert_refused("a: ${KVG_UNSET:-${KVG_SECRET}}", "${NAME:-default}");
}

static void explains_the_usual_mistakes(void **state)
{
    assert_refused("a: 1\nb: 2\n\"a\": 3", "k.yaml:3:1: duplicate key \"a\"; it is also on line 1");
    assert_refused("match: *\n", "k.yaml:1:9: ");
    assert_refused("match: *\n", "put a pattern in quotes");
    assert_refused("- { match: */images }", "put a pattern in quotes");
    assert_refused("match: *images", "put a pattern in quotes");
    assert_refused("a: &self [*self]", "k.yaml:1:11: this alias names no anchor");
    assert_refused("a:\n\tb: 1\n", "k.yaml:2:1: ");
    assert_refused("a:\n\tb: 1\n", "use spaces");
    assert_refused("a:\n  b: 1\n\tc: 2\n", "use spaces");
    assert_refused("a:\n  b: 1\n  \tc: 2\n", "use spaces");
    assert_refused("a:\n-\tb\n", "use spaces");
    assert_refused("a: { b: ${HOME} }", "put quotes around a value that has ${NAME}");
    assert_refused("a: [::1]:3301", "IPv6");
    assert_refused("a: \"C:\\data\"", "use single ones");
    assert_refused("a: \"open\nb: 2\n", "closing quote");
    assert_refused("a:\n    b: 1\n  c: 2\n", "indentation");
    assert_refused("a: !secret", "starts with !");
    assert_refused("a: @secret", "starts with @");
    assert_refused("a: \"x\\0y\"", "NUL");
    assert_refused("a: 1\n# caf\xe9 au lait\n", "k.yaml:2:");
    assert_refused("a: 1\n# caf\xe9 au lait\n", "in UTF-8");
    assert_refused("a: 1\n---\nb: 2\n", "k.yaml:2:1: a second YAML document");
    assert_refused("```yaml\na: 1\n```\n", "Markdown");
    assert_refused("a:\u00a01\n\nb:\n  c: 2\n", "k.yaml:1:1: this has a no-break space");
    assert_refused("a:\u00a01 # note\nb: 2\n", "k.yaml:1:1: this has a no-break space");
    assert_refused("a:\n\u00a0\u00a0b: 1\n", "k.yaml:2:1: this has a no-break space");
    assert_refused("a: \u201csecret\u201d", "k.yaml:1:4: this has a curly quote");
    assert_refused("a: '\u00a0' # \u201cnote\u201d\nb: *\n", "put a pattern in quotes");
    assert_ok(parse("---\na: 1\n---\n", &err));
    assert_string_equal(text_at(root, "a"), "1");
}

/* `count` copies of `piece`, between `head` and `tail`. */
static const char *repeated(const char *head, const char *piece, size_t count, const char *tail)
{
    kvg_buffer text = kvg_buffer_in(&arena);
    kvg_buffer_put(&text, kvg_text(head));
    for (size_t i = 0; i < count; i++)
        kvg_buffer_put(&text, kvg_text(piece));
    kvg_buffer_printf(&text, "%s", tail);
    return (const char *)text.data;
}

static void bounds_depth_also_through_aliases(void **state)
{
    assert_ok(parse(repeated("", "- ", KVG_DOCUMENT_MAX_DEPTH, "x"), &err));
    assert_refused(repeated("", "- ", KVG_DOCUMENT_MAX_DEPTH + 1, "x"), "more than 64 deep");
    assert_refused(repeated("", "[", 1000000, ""), "more than 64 deep");
    assert_ok(parse(repeated("- &a [[x]]\n", "- ", KVG_DOCUMENT_MAX_DEPTH - 2, "*a"), &err));
    assert_refused(repeated("- &a [[x]]\n", "- ", KVG_DOCUMENT_MAX_DEPTH - 1, "*a"), "64 deep");
}

static void bounds_what_aliases_and_variables_grow_to(void **state)
{
    assert_refused(repeated("- &a x\n", "- &a [*a, *a, *a, *a]\n", 40, ""), "500000 values");
    const char *kilobyte = repeated("", "x", 1024, "");
    assert_refused(repeated(repeated("[&a ", kilobyte, 1024, ""), ", *a", 16, "]"), "16 MiB");
    setenv("KVG_LARGE", kilobyte, 1);
    assert_refused(repeated("", "${KVG_LARGE}", 20000, ""), "with its variables written out");
    assert_fails(kvg_document_read("/dev/zero", &arena, &root, &err), KVG_TOO_LARGE, "4 MiB");
}

static void any_damage_gives_a_tree_or_a_placed_message(void **state)
{
    static const char SAMPLE[] =
        "x-a: &a { t: [1, '2', \"3\"] }\nb:\n  - <<: *a\n    c: ${KVG_UNSET:-4}\n  - |\n    text\n";
    static const char TYPED[] = "&*!|>'\"%@`#:-?[]{},$ \t\n\r\\\xff";
    test_random random = test_random_seeded(1);
    size_t refusals = 0;
    for (int round = 0; round < 5000; round++) {
        char text[sizeof SAMPLE];
        memcpy(text, SAMPLE, sizeof text);
        for (uint64_t edits = 1 + test_random_below(&random, 3); edits > 0; edits--)
            text[test_random_below(&random, sizeof text - 1)] =
                TYPED[test_random_below(&random, sizeof TYPED)];
        kvg_error err;
        if (!parse(text, &err)) {
            refusals++;
            assert_int_equal(err.code, KVG_INVALID);
            assert_true(kvg_bytes_start_with(kvg_text(err.message), KVG_LITERAL("k.yaml:")));
        }
        kvg_arena_reset(&arena);
    }
    assert_in_range(refusals, 1, 4999);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(knows_where_each_value_was_written),
        cmocka_unit_test(merges_let_own_keys_and_then_earlier_maps_win),
        cmocka_unit_test(expands_variables_once_and_never_as_yaml),
        cmocka_unit_test(explains_the_usual_mistakes),
        cmocka_unit_test(bounds_depth_also_through_aliases),
        cmocka_unit_test(bounds_what_aliases_and_variables_grow_to),
        cmocka_unit_test(any_damage_gives_a_tree_or_a_placed_message),
    };
    return cmocka_run_group_tests(tests, NULL, free_arena);
}
