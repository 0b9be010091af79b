#include "protocols/riak/mapreduce/filter.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>

#include "gateway/net/fiber.h"
#include "gateway/net/http_text.h"
#include "protocols/riak/model/integer.h"
#include "protocols/riak/pattern.h"

typedef enum {
    /* Transforms */
    INT_TO_STRING,
    STRING_TO_INT,
    FLOAT_TO_STRING,
    STRING_TO_FLOAT,
    TO_UPPER,
    TO_LOWER,
    TOKENIZE,
    URLDECODE,
    /* Tests */
    GREATER_THAN,
    LESS_THAN,
    GREATER_THAN_EQ,
    LESS_THAN_EQ,
    BETWEEN,
    EQ,
    NEQ,
    SET_MEMBER,
    MATCHES,
    SIMILAR_TO,
    STARTS_WITH,
    ENDS_WITH,
    /* Tests whose arguments are filters */
    AND,
    OR,
    NOT,
    OPERATIONS,
} operation;

/* A letter for each argument that it needs: t is a text, i an integer, and * anything. */
static const struct {
    const char *name, *arguments;
} FORMS[OPERATIONS] = {
    {"int_to_string", ""},
    {"string_to_int", ""},
    {"float_to_string", ""},
    {"string_to_float", ""},
    {"to_upper", ""},
    {"to_lower", ""},
    {"tokenize", "ti"},
    {"urldecode", ""},
    {"greater_than", "*"},
    {"less_than", "*"},
    {"greater_than_eq", "*"},
    {"less_than_eq", "*"},
    {"between", "**"},
    {"eq", "*"},
    {"neq", "*"},
    {"set_member", ""},
    {"matches", "t"},
    {"similar_to", "ti"},
    {"starts_with", "*"},
    {"ends_with", "*"},
    {"and", "*"},
    {"or", "*"},
    {"not", "*"},
};

enum { MOST_ARGUMENTS = 3, TURN_STEPS = 1024 * 1024 };

/* One step, and through `next` the rest of its list. */
struct kvg_riak_filter {
    operation operation;
    kvg_riak_term arguments[MOST_ARGUMENTS];
    int64_t number; /* The argument that is an integer. */
    kvg_riak_pattern *pattern;
    kvg_bytes *members; /* Sorted. */
    size_t member_count;
    kvg_riak_filter *next;
    kvg_riak_filter *operands, *next_operand;
};

static int compare_texts(const void *left, const void *right)
{
    return kvg_bytes_compare(*(const kvg_bytes *)left, *(const kvg_bytes *)right);
}

/* ---- Reading ---- */

typedef struct {
    size_t steps;
    kvg_arena *arena;
    kvg_error *err;
} reading;

static bool has_its_arguments(kvg_riak_filter *step)
{
    const char *letters = FORMS[step->operation].arguments;
    for (size_t i = 0; letters[i] != '\0'; i++) {
        const kvg_riak_term given = step->arguments[i];
        if (given.kind == KVG_RIAK_NO_TERM ||
            (letters[i] == 't' && given.kind != KVG_RIAK_BINARY) ||
            (letters[i] == 'i' && (given.kind != KVG_RIAK_INTEGER ||
                                   !kvg_riak_integer_narrow(given.body, &step->number))))
            return false;
    }
    return true;
}

static bool read_members(const reading *r, kvg_bytes run, kvg_riak_filter *step)
{
    for (kvg_riak_term member; kvg_riak_term_next(&run, &member);) {
        step->members = kvg_arena_extend(r->arena, step->members, step->member_count,
                                         sizeof *step->members, r->err);
        if (step->members == NULL)
            return false;
        step->members[step->member_count++] = member.body;
    }
    if (step->member_count > 1)
        qsort(step->members, step->member_count, sizeof *step->members, compare_texts);
    return true;
}

static bool read_filter(reading *r, kvg_riak_term steps, kvg_riak_filter **out);

static bool read_step(reading *r, kvg_riak_term written, kvg_riak_filter *step)
{
    kvg_riak_term name = {0};
    if (written.kind != KVG_RIAK_LIST || !kvg_riak_term_next(&written.body, &name) ||
        name.kind != KVG_RIAK_BINARY)
        return kvg_fail(r->err, KVG_INVALID,
                        "a key filter's step is a list that starts with a name");
    while (step->operation < OPERATIONS && !kvg_riak_term_is(name, FORMS[step->operation].name))
        step->operation++;
    if (step->operation == OPERATIONS)
        return kvg_fail(r->err, KVG_INVALID, "{bad_filter,<<\"%.*s\">>}", KVG_PRINT(name.body));
    kvg_riak_term_split(written, step->arguments, MOST_ARGUMENTS);
    if (!has_its_arguments(step))
        return kvg_fail(r->err, KVG_INVALID, "the key filter %.*s has the wrong arguments",
                        KVG_PRINT(name.body));
    if (step->operation == SIMILAR_TO && step->arguments[0].body.size > KVG_RIAK_MAX_SIMILAR_BYTES)
        return kvg_fail(r->err, KVG_TOO_LARGE, "the text of similar_to may have %d bytes",
                        KVG_RIAK_MAX_SIMILAR_BYTES);
    if (step->operation == MATCHES)
        return kvg_riak_pattern_open(step->arguments[0].body, r->arena, &step->pattern, r->err);
    if (step->operation == SET_MEMBER)
        return read_members(r, written.body, step);
    kvg_riak_filter **link = &step->operands;
    for (kvg_riak_term operand;
         step->operation >= AND && kvg_riak_term_next(&written.body, &operand);
         link = &(*link)->next_operand)
        if (!read_filter(r, operand, link))
            return false;
    return true;
}

static bool read_filter(reading *r, kvg_riak_term steps, kvg_riak_filter **out)
{
    if (steps.kind != KVG_RIAK_LIST || steps.body.size == 0)
        return kvg_fail(r->err, KVG_INVALID, "a key filter is a list of one or more steps");
    for (kvg_riak_term step; kvg_riak_term_next(&steps.body, &step); out = &(*out)->next) {
        if (++r->steps > KVG_RIAK_MAX_FILTER_STEPS)
            return kvg_fail(r->err, KVG_TOO_LARGE, "key filters may have %d steps",
                            KVG_RIAK_MAX_FILTER_STEPS);
        *out = KVG_NEW(r->arena, kvg_riak_filter, 1, r->err);
        if (*out == NULL || !read_step(r, step, *out))
            return false;
        if (((*out)->operation >= GREATER_THAN) != (steps.body.size == 0))
            return kvg_fail(r->err, KVG_INVALID,
                            "a key filter's last step, and no other, must be a test; join tests "
                            "with `and`");
    }
    return true;
}

bool kvg_riak_filter_open(kvg_riak_term steps, kvg_arena *arena, kvg_riak_filter **out,
                          kvg_error *err)
{
    *out = NULL;
    return read_filter(&(reading){0, arena, err}, steps, out);
}

void kvg_riak_filter_close(kvg_riak_filter *filter)
{
    for (; filter != NULL; filter = filter->next) {
        kvg_riak_pattern_close(filter->pattern);
        for (kvg_riak_filter *operand = filter->operands; operand; operand = operand->next_operand)
            kvg_riak_filter_close(operand);
    }
}

/* ---- Transforms. Each leaves no term if the value is not one that it takes. ---- */

typedef struct {
    kvg_arena *arena;
    kvg_error *err;
    size_t steps; /* Since the worker last served others. */
} testing;

static void take_turns(testing *t, size_t steps)
{
    t->steps += steps;
    if (t->steps >= TURN_STEPS) {
        t->steps = 0;
        kvg_fiber_yield();
    }
}

/* Counted from 1. Any of the separators ends a token, and none is empty. */
static kvg_riak_term token_of(kvg_bytes text, kvg_bytes separators, int64_t number)
{
    bool separates[UINT8_MAX + 1] = {0};
    for (size_t i = 0; i < separators.size; i++)
        separates[separators.data[i]] = true;
    for (size_t start = 0, end; start < text.size && number > 0; start = end + 1) {
        for (end = start; end < text.size && !separates[text.data[end]];)
            end++;
        if (end > start && --number == 0)
            return kvg_riak_text_of(kvg_bytes_of(text.data + start, end - start));
    }
    return (kvg_riak_term){0};
}

static void put_real_of(kvg_buffer *out, kvg_bytes text, kvg_arena *arena)
{
    const char *start = kvg_arena_printf(arena, NULL, "%.*s", KVG_PRINT(text));
    char *end = NULL;
    const double real = start != NULL ? strtod(start, &end) : 0;
    out->failed |= start == NULL;
    if (start != NULL && text.size > 0 && end == start + text.size && isfinite(real))
        kvg_riak_term_put_real(out, real);
}

static bool transform(const testing *t, const kvg_riak_filter *step, kvg_riak_term *value)
{
    const kvg_riak_term given = *value;
    const operation how = step->operation;
    kvg_buffer out = kvg_buffer_in(t->arena);
    *value = (kvg_riak_term){0};
    if (given.kind == KVG_RIAK_NO_TERM || (given.kind == KVG_RIAK_REAL) != (how == FLOAT_TO_STRING))
        return true;
    switch (how) {
    case INT_TO_STRING:
        *value = kvg_riak_text_of(given.body);
        return true;
    case STRING_TO_INT:
        if (kvg_riak_integer_read(given.body, t->arena, &value->body, t->err))
            value->kind = KVG_RIAK_INTEGER;
        return value->kind == KVG_RIAK_INTEGER || t->err->code != KVG_NO_MEMORY;
    case STRING_TO_FLOAT:
        put_real_of(&out, given.body, t->arena);
        return kvg_riak_term_finish(&out, value, t->err);
    case TOKENIZE:
        *value = token_of(given.body, step->arguments[0].body, step->number);
        return true;
    case URLDECODE:
        value->kind = KVG_RIAK_BINARY;
        return kvg_http_unescape(given.body, t->arena, &value->body, t->err);
    case FLOAT_TO_STRING:
        kvg_buffer_printf(&out, "%.20e", kvg_riak_term_real(given));
        break;
    default:
        for (size_t i = 0; i < given.body.size; i++)
            kvg_buffer_put_byte(&out,
                                (uint8_t)(how == TO_UPPER ? toupper : tolower)(given.body.data[i]));
    }
    value->kind = KVG_RIAK_BINARY;
    return kvg_buffer_finish(&out, &value->body, t->err);
}

/* ---- Tests ---- */

/* Levenshtein's, for a `fixed` text of at most KVG_RIAK_MAX_SIMILAR_BYTES. */
static uint32_t edit_distance(testing *t, kvg_bytes fixed, kvg_bytes other)
{
    uint32_t row[KVG_RIAK_MAX_SIMILAR_BYTES + 1];
    for (size_t i = 0; i <= fixed.size; i++)
        row[i] = (uint32_t)i;
    for (size_t j = 0; j < other.size; j++) {
        uint32_t diagonal = row[0]++;
        for (size_t i = 1; i <= fixed.size; i++) {
            const uint32_t replaced = diagonal + (fixed.data[i - 1] != other.data[j]);
            diagonal = row[i];
            row[i] = KVG_MIN(replaced, KVG_MIN(row[i], row[i - 1]) + 1);
        }
        take_turns(t, fixed.size);
    }
    return row[fixed.size];
}

/* As Erlang's < and > have it, for which 1 and 1.0 are equal. */
static int order_of(kvg_riak_term value, kvg_riak_term bound)
{
    const bool mixed = value.kind != bound.kind && kvg_riak_term_is_number(value) &&
                       kvg_riak_term_is_number(bound);
    return mixed && kvg_riak_term_real(value) == kvg_riak_term_real(bound)
               ? 0
               : kvg_riak_term_compare(value, bound);
}

static bool holds(testing *t, const kvg_riak_filter *step, kvg_riak_term value)
{
    const kvg_riak_term first = step->arguments[0];
    const kvg_bytes text = value.body;
    const int least = kvg_riak_term_is(step->arguments[2], "false") ? 1 : 0;
    switch (step->operation) {
    case GREATER_THAN:
        return order_of(value, first) > 0;
    case LESS_THAN:
        return order_of(value, first) < 0;
    case GREATER_THAN_EQ:
        return order_of(value, first) >= 0;
    case LESS_THAN_EQ:
        return order_of(value, first) <= 0;
    case BETWEEN:
        return order_of(value, first) >= least && order_of(step->arguments[1], value) >= least;
    case EQ:
    case NEQ:
        return (kvg_riak_term_compare(value, first) == 0) == (step->operation == EQ);
    case SET_MEMBER:
        return step->member_count > 0 && bsearch(&text, step->members, step->member_count,
                                                 sizeof *step->members, compare_texts) != NULL;
    case SIMILAR_TO:
        return edit_distance(t, first.body, text) <= step->number;
    case STARTS_WITH:
        return kvg_bytes_start_with(text, first.body);
    default:
        return text.size >= first.body.size &&
               kvg_bytes_equal(kvg_bytes_after(text, text.size - first.body.size), first.body);
    }
}

static bool test(testing *t, const kvg_riak_filter *step, kvg_riak_term value, bool *passes)
{
    for (; step->next != NULL; step = step->next) {
        take_turns(t, value.body.size);
        if (!transform(t, step, &value))
            return false;
    }
    *passes = value.kind != KVG_RIAK_NO_TERM;
    if (!*passes)
        return true;
    if (step->operation == MATCHES)
        return kvg_riak_pattern_find(step->pattern, value.body, t->arena, passes, t->err);
    if (step->operation < AND) {
        *passes = holds(t, step, value);
        return true;
    }
    for (const kvg_riak_filter *operand = step->operands; operand;
         operand = operand->next_operand) {
        if (!test(t, operand, value, passes))
            return false;
        if (step->operation == NOT || *passes == (step->operation == OR))
            break;
    }
    *passes ^= step->operation == NOT;
    return true;
}

bool kvg_riak_filter_test(const kvg_riak_filter *filter, kvg_bytes key, kvg_arena *arena,
                          bool *passes, kvg_error *err)
{
    const kvg_arena_mark mark = kvg_arena_save(arena);
    const bool ok = test(&(testing){arena, err, 0}, filter, kvg_riak_text_of(key), passes);
    kvg_arena_rewind(arena, mark);
    return ok;
}
