#include "protocols/aerospike/model/exp/regex.h"

#include <ctype.h>

#include "protocols/aerospike/model/outcome.h"

enum { MAX_GROUP_DEPTH = 100, STEPS_PER_PART = 4, WORK_PER_STEP = 8, UNBOUNDED = -1 };

typedef struct {
    uint8_t bits[32];
} byte_set;

/* Each step leads on to the next, but for a jump. Distances are relative, so a run of steps can be
 * moved or repeated as it is. */
typedef struct {
    enum { TAKE, FORK, JUMP, ASSERT } kind;
    int32_t argument;    /* The distance to fork or jump, or the assertion's letter. */
    const byte_set *set; /* To take a byte of. */
} step;

struct kvg_as_regex {
    const step *steps; /* To get past the last is to match. */
    size_t count;
    bool by_line;
};

static bool has(const byte_set *set, unsigned byte)
{
    return set->bits[byte / 8] >> byte % 8 & 1;
}

static int is_word(int byte)
{
    return isalnum(byte) || byte == '_';
}

/* ---- Compiling ---- */

typedef struct {
    kvg_bytes rest;
    uint64_t flags;
    kvg_buffer steps;
    size_t moved; /* Steps, over all insertions. */
    kvg_arena *arena;
    kvg_error *err;
} compiler;

static bool refuse(const compiler *c, const char *why)
{
    return kvg_fail(c->err, KVG_INVALID, "a regular expression has %s", why);
}

static int32_t here(const compiler *c)
{
    return (int32_t)(c->steps.size / sizeof(step));
}

static step *steps_of(const compiler *c)
{
    return (step *)c->steps.data;
}

static bool insert(compiler *c, int32_t at, step added)
{
    enum { MOST_MOVED = 12 * KVG_AS_MAX_REGEX_STEPS };
    const size_t after = (size_t)(here(c) - at);
    if (here(c) == KVG_AS_MAX_REGEX_STEPS || (c->moved += after + 1) > MOST_MOVED)
        return kvg_fail(c->err, KVG_TOO_LARGE, "a regular expression may take at most %d steps",
                        KVG_AS_MAX_REGEX_STEPS);
    if (kvg_buffer_extend(&c->steps, sizeof added) == NULL)
        return kvg_fail_memory(c->err);
    memmove(steps_of(c) + at + 1, steps_of(c) + at, after * sizeof added);
    steps_of(c)[at] = added;
    return true;
}

static bool append(compiler *c, step added)
{
    return insert(c, here(c), added);
}

static bool sees(const compiler *c, const char *text)
{
    return kvg_bytes_start_with(c->rest, kvg_text(text));
}

static bool take(compiler *c, const char *text)
{
    const bool seen = sees(c, text);
    if (seen)
        c->rest = kvg_bytes_after(c->rest, strlen(text));
    return seen;
}

static uint8_t take_byte(compiler *c)
{
    /* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): callers have seen that one is left. */
    const uint8_t byte = c->rest.data[0];
    c->rest = kvg_bytes_after(c->rest, 1);
    return byte;
}

/* An operator, given as the basic syntax has it, after a backslash. */
static const char *spelt(const compiler *c, const char *escaped)
{
    return escaped + (c->flags & KVG_AS_REGEX_EXTENDED);
}

static void add_range(const compiler *c, byte_set *set, unsigned first, unsigned last)
{
    for (unsigned byte = first; byte <= last; byte++) {
        const unsigned twin =
            c->flags & KVG_AS_REGEX_ANY_CASE && isalpha((int)byte) ? byte ^ ('a' - 'A') : byte;
        set->bits[byte / 8] |= (uint8_t)(1 << byte % 8);
        set->bits[twin / 8] |= (uint8_t)(1 << twin % 8);
    }
}

static void add_class(const compiler *c, byte_set *set, int (*is_member)(int))
{
    for (unsigned byte = 0; byte < 128; byte++)
        if (is_member((int)byte))
            add_range(c, set, byte, byte);
}

static bool append_set(compiler *c, byte_set set, bool inverted)
{
    if (inverted && c->flags & KVG_AS_REGEX_BY_LINE)
        add_range(c, &set, '\n', '\n');
    for (size_t i = 0; inverted && i < sizeof set.bits; i++)
        set.bits[i] = (uint8_t)~set.bits[i];
    byte_set *kept = kvg_arena_alloc(c->arena, sizeof set, c->err);
    if (kept != NULL)
        *kept = set;
    return kept != NULL && append(c, (step){TAKE, .set = kept});
}

static bool read_class(compiler *c, byte_set *set)
{
    static const struct {
        const char *name;
        int (*is_member)(int);
    } CLASSES[] = {
        {"alnum:]", isalnum}, {"alpha:]", isalpha}, {"blank:]", isblank}, {"cntrl:]", iscntrl},
        {"digit:]", isdigit}, {"graph:]", isgraph}, {"lower:]", islower}, {"print:]", isprint},
        {"punct:]", ispunct}, {"space:]", isspace}, {"upper:]", isupper}, {"xdigit:]", isxdigit},
    };
    for (size_t i = 0; i < KVG_COUNT(CLASSES); i++) {
        if (take(c, CLASSES[i].name)) {
            add_class(c, set, CLASSES[i].is_member);
            return true;
        }
    }
    return refuse(c, "an unknown class");
}

/* A byte, perhaps written as [.x.] or [=x=]. */
static bool read_bracketed_byte(compiler *c, unsigned *out)
{
    const char *closing = take(c, "[.") ? ".]" : take(c, "[=") ? "=]" : "";
    if (c->rest.size == 0)
        return refuse(c, "a [ that is not closed");
    *out = take_byte(c);
    return take(c, closing) || refuse(c, "an unknown collating element");
}

static bool read_brackets(compiler *c)
{
    byte_set set = {0};
    const bool inverted = take(c, "^");
    do {
        if (take(c, "[:")) {
            if (!read_class(c, &set))
                return false;
            continue;
        }
        unsigned first, last;
        if (!read_bracketed_byte(c, &first))
            return false;
        last = first;
        if (!sees(c, "-]") && take(c, "-") && !read_bracketed_byte(c, &last))
            return false;
        if (last < first)
            return refuse(c, "a range that runs backwards");
        add_range(c, &set, first, last);
    } while (!take(c, "]"));
    return append_set(c, set, inverted);
}

static bool append_byte(compiler *c, uint8_t byte)
{
    byte_set set = {0};
    add_range(c, &set, byte, byte);
    return append_set(c, set, false);
}

static bool read_escape(compiler *c)
{
    if (c->rest.size == 0)
        return refuse(c, "a backslash at its end");
    const uint8_t letter = take_byte(c);
    if (letter >= '1' && letter <= '9')
        return kvg_as_fail_unsupported(c->err, "back-references in regular expressions");
    if (letter != 0 && strchr("bB<>`'", letter) != NULL)
        return append(c, (step){.kind = ASSERT, .argument = letter});
    if (tolower(letter) != 'w' && tolower(letter) != 's')
        return append_byte(c, letter);
    byte_set set = {0};
    add_class(c, &set, tolower(letter) == 'w' ? is_word : isspace);
    return append_set(c, set, isupper(letter));
}

static bool at_branch_end(const compiler *c, unsigned depth)
{
    return c->rest.size == 0 || sees(c, spelt(c, "\\|")) || (depth > 0 && sees(c, spelt(c, "\\)")));
}

static bool read_branches(compiler *c, unsigned depth);

static bool read_atom(compiler *c, unsigned depth)
{
    const bool extended = c->flags & KVG_AS_REGEX_EXTENDED;
    if (take(c, spelt(c, "\\(")))
        return read_branches(c, depth + 1) &&
               (take(c, spelt(c, "\\)")) || refuse(c, "a ( that is not closed"));
    if (sees(c, spelt(c, "\\{")) ||
        (extended ? sees(c, "*") || sees(c, "+") || sees(c, "?") : sees(c, "\\)")))
        return refuse(c, "an operator with nothing before it");

    const uint8_t byte = take_byte(c);
    if (byte == '$' && (extended || at_branch_end(c, depth)))
        return append(c, (step){.kind = ASSERT, .argument = '$'});
    return byte == '.'    ? append_set(c, (byte_set){0}, true)
           : byte == '['  ? read_brackets(c)
           : byte == '\\' ? read_escape(c)
                          : append_byte(c, byte);
}

/* Leaves *out alone if there are no digits. */
static void read_count(compiler *c, int32_t *out)
{
    for (int32_t count = 0; c->rest.size > 0 && isdigit(c->rest.data[0]); *out = count) {
        count = 10 * count + take_byte(c) - '0';
        count = KVG_MIN(count, 2 * KVG_AS_MAX_REGEX_STEPS);
    }
}

static bool read_bounds(compiler *c, int32_t *least, int32_t *most)
{
    *least = UNBOUNDED;
    read_count(c, least);
    const bool has_range = take(c, ",");
    const bool is_empty = !has_range && *least == UNBOUNDED;
    *most = has_range ? UNBOUNDED : *least;
    read_count(c, most);
    *least = KVG_MAX(*least, 0);
    return (!is_empty && take(c, spelt(c, "\\}")) && (*most == UNBOUNDED || *least <= *most)) ||
           refuse(c, "a malformed count of repeats");
}

/* Replaces the steps from `start` on with copies of them. */
static bool repeat(compiler *c, int32_t start, int32_t least, int32_t most)
{
    const int32_t size = here(c) - start;
    const int32_t copies = most == UNBOUNDED ? KVG_MAX(least, 1) : most;
    if (size == 0 || copies == 0) {
        c->steps.size = (size_t)start * sizeof(step);
        return true;
    }
    const int32_t first = start + (least == 0);
    if (least == 0 &&
        !insert(c, start, (step){.kind = FORK, .argument = size + 1 + (most == UNBOUNDED)}))
        return false;
    for (int32_t copy = 1; copy < copies; copy++) {
        if (copy >= least && !append(c, (step){.kind = FORK, .argument = size + 1}))
            return false;
        for (int32_t i = 0; i < size; i++)
            if (!append(c, steps_of(c)[first + i]))
                return false;
    }
    return most != UNBOUNDED || append(c, (step){.kind = FORK, .argument = -size});
}

static bool read_repeats(compiler *c, int32_t start)
{
    for (;;) {
        int32_t least = 0, most = UNBOUNDED;
        if (take(c, spelt(c, "\\+"))) {
            least = 1;
        } else if (take(c, spelt(c, "\\?"))) {
            most = 1;
        } else if (take(c, spelt(c, "\\{"))) {
            if (!read_bounds(c, &least, &most))
                return false;
        } else if (!take(c, "*")) {
            return true;
        }
        if (!repeat(c, start, least, most))
            return false;
    }
}

static bool read_branch(compiler *c, unsigned depth)
{
    for (bool first = true; !at_branch_end(c, depth); first = false) {
        const int32_t start = here(c);
        const bool anchors = (first || c->flags & KVG_AS_REGEX_EXTENDED) && take(c, "^");
        if (!(anchors ? append(c, (step){.kind = ASSERT, .argument = '^'})
                      : read_atom(c, depth) && read_repeats(c, start)))
            return false;
    }
    return true;
}

static bool read_branches(compiler *c, unsigned depth)
{
    if (depth > MAX_GROUP_DEPTH)
        return kvg_fail(c->err, KVG_TOO_LARGE, "a regular expression may nest at most %d deep",
                        MAX_GROUP_DEPTH);
    /* Each branch but the last ends in a jump to the next one's jump, and so on to the end. */
    for (int32_t start = here(c), last_jump = -1;; start = here(c)) {
        if (!read_branch(c, depth))
            return false;
        const bool more = take(c, spelt(c, "\\|"));
        if (more && !insert(c, start, (step){.kind = FORK, .argument = here(c) - start + 2}))
            return false;
        if (last_jump >= 0)
            steps_of(c)[last_jump].argument = here(c) - last_jump;
        last_jump = here(c);
        if (!more || !append(c, (step){.kind = JUMP}))
            return !more;
    }
}

bool kvg_as_regex_compile(kvg_bytes pattern, uint64_t flags, kvg_arena *arena,
                          const kvg_as_regex **out, size_t *parts, kvg_error *err)
{
    compiler c = {pattern, flags, kvg_buffer_in(arena), .arena = arena, .err = err};
    kvg_as_regex *regex = KVG_NEW(arena, kvg_as_regex, 1, err);
    if (pattern.size > KVG_AS_MAX_REGEX_STEPS)
        return kvg_fail(err, KVG_TOO_LARGE, "a regular expression may hold at most %d bytes",
                        KVG_AS_MAX_REGEX_STEPS);
    if (regex == NULL || !read_branches(&c, 0))
        return false;
    *regex = (kvg_as_regex){steps_of(&c), (size_t)here(&c), flags & KVG_AS_REGEX_BY_LINE};
    *out = regex;
    *parts += c.moved / STEPS_PER_PART;
    return true;
}

/* ---- Matching ---- */

static bool assertion_holds(const kvg_as_regex *regex, int32_t letter, kvg_bytes text, size_t at)
{
    const int before = at > 0 ? text.data[at - 1] : -1, after = at < text.size ? text.data[at] : -1;
    switch (letter) {
    case '^':
        return before < 0 || (regex->by_line && before == '\n');
    case '$':
        return after < 0 || (regex->by_line && after == '\n');
    case '`':
        return before < 0;
    case '\'':
        return after < 0;
    case '<':
        return !is_word(before) && is_word(after);
    case '>':
        return is_word(before) && !is_word(after);
    default:
        return (is_word(before) != is_word(after)) == (letter == 'b');
    }
}

/* The steps that have been reached at one place in the text. */
typedef struct {
    uint32_t *steps;
    uint32_t *places; /* For each step, the last place at which it was reached, from 1. */
    size_t count;
} frontier;

static void reach(frontier *reached, uint32_t index, size_t at)
{
    if (reached->places[index] != at + 1) {
        reached->places[index] = (uint32_t)at + 1;
        reached->steps[reached->count++] = index;
    }
}

bool kvg_as_regex_search(const kvg_as_regex *regex, kvg_bytes text, kvg_arena *arena,
                         size_t *work_bytes, bool *found, kvg_error *err)
{
    const size_t slots = regex->count + 1;
    uint32_t *space = KVG_NEW(arena, uint32_t, 4 * slots, err);
    if (space == NULL)
        return false;
    frontier both[2] = {{.steps = space, .places = space + slots},
                        {.steps = space + 2 * slots, .places = space + 3 * slots}};
    *work_bytes += 4 * slots * sizeof *space;

    for (size_t at = 0; at <= text.size; at++) {
        frontier *now = &both[at % 2], *next = &both[(at + 1) % 2];
        next->count = 0;
        reach(now, 0, at);
        for (size_t i = 0; i < now->count; i++) {
            const uint32_t index = now->steps[i];
            if ((*found = index == regex->count))
                return true;
            const step *s = &regex->steps[index];
            if (s->kind == TAKE && at < text.size && has(s->set, text.data[at]))
                reach(next, index + 1, at + 1);
            if (s->kind == FORK || s->kind == JUMP)
                reach(now, index + (uint32_t)s->argument, at);
            if (s->kind == FORK ||
                (s->kind == ASSERT && assertion_holds(regex, s->argument, text, at)))
                reach(now, index + 1, at);
        }
        if (!kvg_as_check_work(*work_bytes += now->count * WORK_PER_STEP, err))
            return false;
    }
    return true;
}
