#include "protocols/riak/model/clock.h"

#include "gateway/base/msgpack.h"
#include "gateway/base/text.h"

/* Where `actor` is, or would go. */
static size_t position_of(kvg_riak_clock clock, uint64_t actor)
{
    size_t low = 0;
    for (size_t high = clock.count; low < high;) {
        const size_t middle = (low + high) / 2;
        if (clock.dots[middle].actor < actor)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

uint64_t kvg_riak_clock_counter(kvg_riak_clock clock, uint64_t actor)
{
    const size_t at = position_of(clock, actor);
    return at < clock.count && clock.dots[at].actor == actor ? clock.dots[at].counter : 0;
}

bool kvg_riak_clock_descends(kvg_riak_clock clock, kvg_riak_clock other)
{
    for (size_t i = 0; i < other.count; i++)
        if (!kvg_riak_clock_covers(clock, other.dots[i]))
            return false;
    return true;
}

int kvg_riak_dot_compare_actors(const void *left, const void *right)
{
    const kvg_riak_dot *a = left;
    const kvg_riak_dot *b = right;
    return (a->actor > b->actor) - (a->actor < b->actor);
}

bool kvg_riak_clock_join(kvg_riak_clock a, kvg_riak_clock b, kvg_arena *arena, kvg_riak_clock *out,
                         kvg_error *err)
{
    kvg_riak_dot *dots = KVG_NEW(arena, kvg_riak_dot, a.count + b.count, err);
    if (dots == NULL)
        return false;
    size_t count = 0;
    for (size_t i = 0, j = 0; i < a.count || j < b.count;) {
        const bool from_a = j == b.count || (i < a.count && a.dots[i].actor < b.dots[j].actor);
        const kvg_riak_dot dot = from_a ? a.dots[i++] : b.dots[j++];
        if (count > 0 && dots[count - 1].actor == dot.actor)
            dots[count - 1].counter = KVG_MAX(dots[count - 1].counter, dot.counter);
        else
            dots[count++] = dot;
    }
    *out = (kvg_riak_clock){dots, count};
    return count <= KVG_RIAK_MAX_ACTORS ||
           kvg_fail(err, KVG_TOO_LARGE, "a clock may have %d actors", KVG_RIAK_MAX_ACTORS);
}

bool kvg_riak_clock_meet(kvg_riak_clock a, kvg_riak_clock b, kvg_arena *arena, kvg_riak_clock *out,
                         kvg_error *err)
{
    kvg_riak_dot *dots = KVG_NEW(arena, kvg_riak_dot, a.count, err);
    if (dots == NULL)
        return false;
    *out = (kvg_riak_clock){dots, 0};
    for (size_t i = 0; i < a.count; i++) {
        const uint64_t other = kvg_riak_clock_counter(b, a.dots[i].actor);
        if (other > 0)
            dots[out->count++] = (kvg_riak_dot){a.dots[i].actor, KVG_MIN(a.dots[i].counter, other)};
    }
    return true;
}

bool kvg_riak_clock_tick(kvg_riak_clock *clock, uint64_t actor, uint64_t now_us, kvg_arena *arena,
                         kvg_riak_dot *dot, kvg_error *err)
{
    const uint64_t next = kvg_riak_clock_counter(*clock, actor) + 1;
    *dot = (kvg_riak_dot){actor, KVG_MAX(next, now_us)};
    if (dot->counter > INT64_MAX)
        return kvg_fail(err, KVG_TOO_LARGE, "the clock's counter has reached its limit");
    return kvg_riak_clock_join(*clock, (kvg_riak_clock){dot, 1}, arena, clock, err);
}

void kvg_riak_clock_write(kvg_buffer *out, kvg_riak_clock clock)
{
    kvg_mp_put_array(out, 2 * clock.count);
    for (size_t i = 0; i < clock.count; i++) {
        kvg_mp_put_uint(out, clock.dots[i].actor);
        kvg_mp_put_uint(out, clock.dots[i].counter);
    }
}

static bool fail_foreign(kvg_error *err)
{
    return kvg_fail(err, KVG_INVALID, "it is not a clock that this server gave out");
}

bool kvg_riak_clock_read(kvg_bytes *in, kvg_arena *arena, kvg_riak_clock *out, kvg_error *err)
{
    uint32_t numbers;
    if (!kvg_mp_read_array(in, &numbers) || numbers % 2 != 0 || numbers / 2 > KVG_RIAK_MAX_ACTORS)
        return fail_foreign(err);
    kvg_riak_dot *dots = KVG_NEW(arena, kvg_riak_dot, numbers / 2, err);
    if (dots == NULL)
        return false;
    *out = (kvg_riak_clock){dots, numbers / 2};
    for (size_t i = 0; i < out->count; i++)
        if (!kvg_mp_read_uint(in, &dots[i].actor) || !kvg_mp_read_uint(in, &dots[i].counter) ||
            dots[i].counter == 0 || dots[i].counter > INT64_MAX ||
            (i > 0 && dots[i].actor <= dots[i - 1].actor))
            return fail_foreign(err);
    return true;
}

void kvg_riak_clock_put_base64(kvg_buffer *out, kvg_riak_clock clock, kvg_bytes token,
                               kvg_arena *arena)
{
    kvg_buffer encoded = kvg_buffer_in(arena);
    if (token.size == 0)
        kvg_riak_clock_write(&encoded, clock);
    kvg_text_put_base64(out, token.size > 0 ? token : kvg_buffer_bytes(&encoded));
    out->failed |= encoded.failed;
}

void kvg_riak_dot_write(kvg_buffer *out, kvg_riak_clock clock, kvg_riak_dot dot)
{
    const size_t at = position_of(clock, dot.actor);
    kvg_mp_put_uint(out, at);
    kvg_mp_put_uint(out, clock.dots[at].counter - dot.counter);
}

bool kvg_riak_dot_read(kvg_bytes *in, kvg_riak_clock clock, kvg_riak_dot *out)
{
    uint64_t at, age;
    if (!kvg_mp_read_uint(in, &at) || at >= clock.count || !kvg_mp_read_uint(in, &age))
        return false;
    *out = (kvg_riak_dot){clock.dots[at].actor, clock.dots[at].counter - age};
    return age < clock.dots[at].counter;
}

void kvg_riak_put_token(kvg_buffer *out, uint64_t first, uint64_t second)
{
    enum { BASE = 62, DIGITS = KVG_RIAK_TOKEN_BYTES / 2 };
    static const char ALPHABET[] = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
    char token[2 * DIGITS];
    for (size_t i = 0; i < DIGITS; i++, first /= BASE, second /= BASE) {
        token[i] = ALPHABET[first % BASE];
        token[DIGITS + i] = ALPHABET[second % BASE];
    }
    kvg_buffer_put(out, kvg_bytes_of(token, sizeof token));
}
