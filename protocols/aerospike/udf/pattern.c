#include "protocols/aerospike/udf/pattern.h"

#include <ctype.h>

enum { MAX_DEPTH = 200, CAPTURE_OPEN = -1, CAPTURE_POSITION = -2 };

/* In all of this file `at` is a place in the subject, and `rest` what is left of the pattern. */
static bool match(kvg_as_matcher *m, size_t at, kvg_bytes rest);

static int is_nul(int byte)
{
    return byte == 0;
}

/* Whether `byte` is what %`letter` stands for. */
static bool in_class(uint8_t byte, uint8_t letter)
{
    static const char LETTERS[] = "acdglpsuwxz";
    static int (*const TESTS[])(int) = {isalpha, iscntrl, isdigit, isgraph,  islower, ispunct,
                                        isspace, isupper, isalnum, isxdigit, is_nul};
    const char *known = isalpha(letter) ? strchr(LETTERS, tolower(letter)) : NULL;
    if (known == NULL)
        return byte == letter;
    return (TESTS[known - LETTERS](byte) != 0) == (islower(letter) != 0);
}

/* `set` is all of "[...]". */
static bool in_set(uint8_t byte, kvg_bytes set)
{
    const bool negated = set.data[1] == '^';
    const size_t close = set.size - 1;
    for (size_t i = 1 + negated; i < close; i++) {
        bool found;
        if (set.data[i] == '%') {
            found = in_class(byte, set.data[++i]);
        } else if (i + 2 < close && set.data[i + 1] == '-') {
            found = set.data[i] <= byte && byte <= set.data[i + 2];
            i += 2;
        } else {
            found = set.data[i] == byte;
        }
        if (found)
            return !negated;
    }
    return negated;
}

/* Takes from the pattern an item that stands for one byte. */
static kvg_bytes take_item(const kvg_as_matcher *m, kvg_bytes *rest)
{
    size_t size = rest->data[0] == '%' ? 2 : 1;
    if (rest->data[0] == '[') {
        size += rest->size > 1 && rest->data[1] == '^';
        do /* The first byte of a set is a member even if it is a bracket. */
            size += size < rest->size && rest->data[size] == '%' ? 2 : 1;
        while (size < rest->size && rest->data[size] != ']');
        size++;
    }
    if (size > rest->size)
        kvg_as_lua_raise(m->lua, "malformed pattern (%s)",
                         rest->data[0] == '[' ? "missing ']'" : "ends with '%'");
    kvg_as_vm_spend(m->vm, size);
    const kvg_bytes item = kvg_bytes_of(rest->data, size);
    *rest = kvg_bytes_after(*rest, size);
    return item;
}

static bool item_matches(const kvg_as_matcher *m, kvg_bytes item, size_t at)
{
    if (at >= m->subject.size)
        return false;
    kvg_as_vm_spend(m->vm, item.size);
    const uint8_t byte = m->subject.data[at], first = item.data[0];
    return first == '['   ? in_set(byte, item)
           : first == '%' ? in_class(byte, item.data[1])
                          : first == '.' || first == byte;
}

static bool match_longest(kvg_as_matcher *m, size_t at, kvg_bytes item, size_t least, size_t most,
                          kvg_bytes rest)
{
    size_t count = 0;
    while (count < most && item_matches(m, item, at + count))
        count++;
    for (count++; count > least; count--)
        if (match(m, at + count - 1, rest))
            return true;
    return false;
}

static bool match_shortest(kvg_as_matcher *m, size_t at, kvg_bytes item, kvg_bytes rest)
{
    while (!match(m, at, rest))
        if (!item_matches(m, item, at++))
            return false;
    return true;
}

static bool open_capture(kvg_as_matcher *m, size_t at, kvg_bytes rest)
{
    if (m->capture_count == KVG_AS_MAX_CAPTURES)
        kvg_as_lua_raise(m->lua, "too many captures");
    const bool is_position = kvg_bytes_start_with(rest, KVG_LITERAL(")"));
    m->captures[m->capture_count].start = at;
    m->captures[m->capture_count++].size = is_position ? CAPTURE_POSITION : CAPTURE_OPEN;
    const bool matched = match(m, at, kvg_bytes_after(rest, is_position));
    m->capture_count -= !matched;
    return matched;
}

static bool close_capture(kvg_as_matcher *m, size_t at, kvg_bytes rest)
{
    int last = m->capture_count - 1;
    while (last >= 0 && m->captures[last].size != CAPTURE_OPEN)
        last--;
    if (last < 0)
        kvg_as_lua_raise(m->lua, "invalid pattern capture");
    m->captures[last].size = (ptrdiff_t)(at - m->captures[last].start);
    if (match(m, at, rest))
        return true;
    m->captures[last].size = CAPTURE_OPEN;
    return false;
}

/* Each of the next three matches one escape, whose first two bytes have been taken. */
static bool pass_balanced(const kvg_as_matcher *m, size_t *at, kvg_bytes *rest)
{
    if (rest->size < 2)
        kvg_as_lua_raise(m->lua, "malformed pattern (missing arguments to '%%b')");
    const uint8_t opener = rest->data[0], closer = rest->data[1];
    *rest = kvg_bytes_after(*rest, 2);
    if (*at >= m->subject.size || m->subject.data[(*at)++] != opener)
        return false;
    size_t unclosed = 1;
    while (unclosed > 0 && *at < m->subject.size) {
        const uint8_t byte = m->subject.data[(*at)++];
        unclosed = byte == closer ? unclosed - 1 : unclosed + (byte == opener);
        kvg_as_vm_spend(m->vm, 1);
    }
    return unclosed == 0;
}

static bool pass_frontier(const kvg_as_matcher *m, size_t at, kvg_bytes *rest)
{
    if (!kvg_bytes_start_with(*rest, KVG_LITERAL("[")))
        kvg_as_lua_raise(m->lua, "missing '[' after '%%f' in pattern");
    const kvg_bytes set = take_item(m, rest);
    return !in_set(at > 0 ? m->subject.data[at - 1] : 0, set) &&
           in_set(at < m->subject.size ? m->subject.data[at] : 0, set);
}

static bool pass_repeat(const kvg_as_matcher *m, size_t *at, int capture)
{
    if (capture < 0 || capture >= m->capture_count || m->captures[capture].size == CAPTURE_OPEN)
        kvg_as_lua_raise(m->lua, "invalid capture index %%%d", capture + 1);
    if (m->captures[capture].size == CAPTURE_POSITION)
        return false;
    const kvg_bytes captured = kvg_bytes_of(m->subject.data + m->captures[capture].start,
                                            (size_t)m->captures[capture].size);
    kvg_as_vm_spend(m->vm, 1 + captured.size);
    const bool same = kvg_bytes_start_with(kvg_bytes_after(m->subject, *at), captured);
    *at += captured.size;
    return same;
}

static bool match_steps(kvg_as_matcher *m, size_t at, kvg_bytes rest)
{
    while (rest.size > 0) {
        const uint8_t first = rest.data[0];
        const uint8_t escaped = first == '%' && rest.size > 1 ? rest.data[1] : 0;
        if (first == '(' || first == ')')
            return (first == '(' ? open_capture : close_capture)(m, at, kvg_bytes_after(rest, 1));
        if (first == '$' && rest.size == 1) {
            m->end = at;
            return at == m->subject.size;
        }
        if (escaped == 'b' || escaped == 'f' || isdigit(escaped)) {
            rest = kvg_bytes_after(rest, 2);
            if (!(escaped == 'b'   ? pass_balanced(m, &at, &rest)
                  : escaped == 'f' ? pass_frontier(m, at, &rest)
                                   : pass_repeat(m, &at, escaped - '1')))
                return false;
            continue;
        }

        const kvg_bytes item = take_item(m, &rest);
        const uint8_t repeat = rest.size > 0 ? rest.data[0] : 0;
        if (repeat == '-')
            return match_shortest(m, at, item, kvg_bytes_after(rest, 1));
        if (repeat == '*' || repeat == '+' || repeat == '?')
            return match_longest(m, at, item, repeat == '+', repeat == '?' ? 1 : SIZE_MAX,
                                 kvg_bytes_after(rest, 1));
        if (!item_matches(m, item, at++))
            return false;
    }
    m->end = at;
    return true;
}

static bool match(kvg_as_matcher *m, size_t at, kvg_bytes rest)
{
    if (++m->depth > MAX_DEPTH)
        kvg_as_lua_raise(m->lua, "pattern too complex");
    kvg_as_vm_spend(m->vm, 1);
    const bool matched = match_steps(m, at, rest);
    m->depth--;
    return matched;
}

void kvg_as_matcher_init(kvg_as_matcher *m, lua_State *L, kvg_bytes subject, kvg_bytes pattern,
                         bool may_anchor)
{
    m->lua = L;
    m->vm = kvg_as_vm_of(L);
    m->subject = subject;
    m->anchored = may_anchor && kvg_bytes_start_with(pattern, KVG_LITERAL("^"));
    m->pattern = kvg_bytes_after(pattern, m->anchored);
}

bool kvg_as_matcher_search(kvg_as_matcher *m, size_t from, size_t not_ending_at)
{
    for (m->start = from; m->start <= m->subject.size; m->start++) {
        m->depth = m->capture_count = 0;
        if (match(m, m->start, m->pattern) && m->end != not_ending_at)
            return true;
        if (m->anchored)
            break;
    }
    return false;
}

void kvg_as_matcher_push(const kvg_as_matcher *m, int capture)
{
    const char *subject = (const char *)m->subject.data;
    if (capture == 0 && m->capture_count == 0)
        lua_pushlstring(m->lua, subject + m->start, m->end - m->start);
    else if (capture >= m->capture_count)
        kvg_as_lua_raise(m->lua, "invalid capture index %%%d", capture + 1);
    else if (m->captures[capture].size == CAPTURE_OPEN)
        kvg_as_lua_raise(m->lua, "unfinished capture");
    else if (m->captures[capture].size == CAPTURE_POSITION)
        lua_pushinteger(m->lua, (lua_Integer)m->captures[capture].start + 1);
    else
        lua_pushlstring(m->lua, subject + m->captures[capture].start,
                        (size_t)m->captures[capture].size);
}

int kvg_as_matcher_push_all(const kvg_as_matcher *m)
{
    const int count = KVG_MAX(m->capture_count, 1);
    luaL_checkstack(m->lua, count, "too many captures");
    for (int i = 0; i < count; i++)
        kvg_as_matcher_push(m, i);
    return count;
}
