#include "protocols/riak/wire/native_clock.h"

#include <stdlib.h>
#include <xxhash.h>

#include "gateway/base/msgpack.h"
#include "gateway/base/text.h"
#include "protocols/riak/model/integer.h"
#include "protocols/riak/wire/term_codec.h"

enum { MOST_TOKEN_BYTES = 64 * 1024, ERLANG_VERSION = 131 };

static uint64_t foreign_hash(kvg_bytes bytes)
{
    return XXH3_64bits(bytes.data, bytes.size) | KVG_RIAK_FOREIGN;
}

uint64_t kvg_riak_native_actor(kvg_riak_term name)
{
    return foreign_hash(name.body);
}

static bool fail_foreign(kvg_error *err)
{
    return kvg_fail(err, KVG_INVALID, "it is not a clock that this server gave out");
}

bool kvg_riak_native_dot(kvg_riak_term pair, kvg_riak_dot *out, kvg_error *err)
{
    kvg_riak_term parts[2];
    if (kvg_riak_term_split(pair, parts, 2) != 2 || parts[1].kind != KVG_RIAK_INTEGER ||
        !kvg_text_read_number(parts[1].body, &out->counter) || out->counter == 0 ||
        out->counter > INT64_MAX)
        return fail_foreign(err);
    out->actor = kvg_riak_native_actor(parts[0]);
    return true;
}

bool kvg_riak_native_clock(kvg_bytes dots, kvg_arena *arena, kvg_riak_clock *out, kvg_error *err)
{
    size_t count = 0;
    kvg_riak_term pair;
    for (kvg_bytes rest = dots; kvg_riak_term_next(&rest, &pair);)
        count++;
    if (count > KVG_RIAK_MAX_ACTORS)
        return kvg_fail(err, KVG_TOO_LARGE, "a clock may have %d actors", KVG_RIAK_MAX_ACTORS);
    kvg_riak_dot *all = KVG_NEW(arena, kvg_riak_dot, count, err);
    if (all == NULL)
        return false;
    for (size_t i = 0; kvg_riak_term_next(&dots, &pair); i++)
        if (!kvg_riak_native_dot(pair, &all[i], err))
            return false;
    qsort(all, count, sizeof *all, kvg_riak_dot_compare_actors);
    *out = (kvg_riak_clock){all, count};
    for (size_t i = 1; i < count; i++)
        if (all[i - 1].actor == all[i].actor)
            return fail_foreign(err);
    return true;
}

bool kvg_riak_token_is_ours(kvg_bytes token)
{
    /* Our arrays start with an even byte, and the only block of a deflated vclock with an odd. */
    return token.size > 0 && token.data[0] % 2 == 0 && kvg_mp_read_array(&token, &(uint32_t){0});
}

/* The entries of a real Riak's vclock or context. */
static bool read_entries(kvg_bytes token, kvg_arena *arena, kvg_bytes *out, kvg_error *err)
{
    kvg_riak_term term, parts[2];
    if (token.size == 0 || token.size > MOST_TOKEN_BYTES)
        return fail_foreign(err);
    if ((token.data[0] != ERLANG_VERSION &&
         !kvg_riak_inflate(token, false, MOST_TOKEN_BYTES, arena, &token, err)) ||
        !kvg_riak_term_from_native(token, MOST_TOKEN_BYTES, arena, &term, err))
        return err->code != KVG_NO_MEMORY && fail_foreign(err);
    if (term.kind == KVG_RIAK_TUPLE && kvg_riak_term_split(term, parts, 2) == 2)
        term = parts[1];
    *out = term.body;
    return term.kind == KVG_RIAK_LIST || fail_foreign(err);
}

/* A sum, since Riak gives the entries in any order. */
static uint64_t actor_of_entries(kvg_bytes entries)
{
    uint64_t sum = 0;
    for (kvg_riak_term entry; kvg_riak_term_next(&entries, &entry);)
        sum += foreign_hash(entry.body);
    return sum | KVG_RIAK_FOREIGN;
}

bool kvg_riak_vclock_actor(kvg_bytes vclock, kvg_arena *arena, uint64_t *out, kvg_error *err)
{
    kvg_bytes entries = {0};
    const bool ours = kvg_riak_token_is_ours(vclock);
    if (!ours && !read_entries(vclock, arena, &entries, err))
        return false;
    *out = ours ? foreign_hash(vclock) : actor_of_entries(entries);
    return true;
}

bool kvg_riak_context_narrow(kvg_bytes context, kvg_riak_clock seen, kvg_arena *arena,
                             kvg_bytes *out, kvg_error *err)
{
    kvg_bytes entries = {0};
    if (context.size > 0 && !read_entries(context, arena, &entries, err))
        return false;
    kvg_buffer kept = kvg_buffer_in(arena);
    for (kvg_riak_term entry, parts[2]; kvg_riak_term_next(&entries, &entry);) {
        kvg_riak_dot dot;
        if (!kvg_riak_native_dot(entry, &dot, err))
            return false;
        const uint64_t counter = KVG_MIN(dot.counter, kvg_riak_clock_counter(seen, dot.actor));
        kvg_riak_term_split(entry, parts, 2);
        if (!kvg_riak_integer_of((int64_t)counter, arena, &parts[1].body, err))
            return false;
        if (counter > 0)
            kvg_riak_term_put_pair(&kept, parts[0], parts[1]);
    }
    kvg_buffer encoded = kvg_buffer_in(arena);
    kvg_riak_term_to_erlang(&encoded, (kvg_riak_term){KVG_RIAK_LIST, kvg_buffer_bytes(&kept)});
    encoded.failed |= kept.failed;
    return kvg_buffer_finish(&encoded, out, err);
}

static bool is_context(kvg_bytes entries)
{
    kvg_riak_term first, parts[2];
    return !kvg_riak_term_next(&entries, &first) || kvg_riak_term_split(first, parts, 2) != 2 ||
           parts[1].kind != KVG_RIAK_TUPLE;
}

static bool read_token(kvg_bytes token, kvg_arena *arena, kvg_riak_clock *out, kvg_error *err)
{
    kvg_riak_dot copied = {.counter = INT64_MAX};
    kvg_bytes entries;
    if (kvg_riak_token_is_ours(token)) {
        /* It may be that of another kvgate, which the object was copied from. */
        copied.actor = foreign_hash(token);
        if (!kvg_riak_clock_read(&token, arena, out, err))
            return false;
    } else if (!read_entries(token, arena, &entries, err)) {
        return false;
    } else if (is_context(entries)) {
        return kvg_riak_native_clock(entries, arena, out, err);
    } else {
        copied.actor = actor_of_entries(entries);
    }
    return kvg_riak_clock_join(*out, (kvg_riak_clock){&copied, 1}, arena, out, err);
}

bool kvg_riak_clock_take_back(const char *what, kvg_bytes given, kvg_arena *arena,
                              const kvg_riak_clock **out, kvg_error *err)
{
    *out = NULL;
    if (given.size == 0)
        return true;
    kvg_riak_clock *clock = KVG_NEW(arena, kvg_riak_clock, 1, err);
    if (clock == NULL || !read_token(given, arena, clock, err))
        return kvg_fail(err, err->code, "Invalid %s: %s", what, err->message);
    *out = clock;
    return true;
}
