#include "protocols/riak/pattern.h"

#include <unicode/uregex.h>

#include "gateway/net/fiber.h"

/* In ICU's ticks of 10,000 steps, for one text. PCRE's limit is as many steps. */
enum { MAX_MATCH_TICKS = 1000 };

/* A character for each byte. */
static UChar *widen(kvg_bytes text, kvg_arena *arena, kvg_error *err)
{
    UChar *wide = KVG_NEW(arena, UChar, text.size + 1, err);
    for (size_t i = 0; wide != NULL && i < text.size; i++)
        wide[i] = text.data[i];
    return wide;
}

static UBool on_match_tick(const void *context, int32_t ticks)
{
    kvg_fiber_yield();
    return (UBool)(ticks < MAX_MATCH_TICKS);
}

bool kvg_riak_pattern_open(kvg_bytes source, kvg_arena *arena, kvg_riak_pattern **out,
                           kvg_error *err)
{
    *out = NULL;
    if (source.size > KVG_RIAK_MAX_PATTERN_BYTES)
        return kvg_fail(err, KVG_TOO_LARGE, "a regular expression may have %d bytes",
                        KVG_RIAK_MAX_PATTERN_BYTES);
    /* ICU refuses an empty one. */
    const kvg_bytes spelt = source.size > 0 ? source : KVG_LITERAL("^");
    const UChar *wide = widen(spelt, arena, err);
    if (wide == NULL)
        return false;
    UErrorCode status = U_ZERO_ERROR;
    *out = uregex_open(wide, (int32_t)spelt.size, UREGEX_UNIX_LINES, NULL, &status);
    uregex_setMatchCallback(*out, on_match_tick, NULL, &status);
    return U_SUCCESS(status) ||
           kvg_fail(err, KVG_INVALID, "Invalid term regular expression \"%.*s\" : %s",
                    KVG_PRINT(source), u_errorName(status));
}

void kvg_riak_pattern_close(kvg_riak_pattern *pattern)
{
    uregex_close(pattern);
}

bool kvg_riak_pattern_find(kvg_riak_pattern *pattern, kvg_bytes text, kvg_arena *arena, bool *found,
                           kvg_error *err)
{
    const UChar *wide = widen(text, arena, err);
    if (wide == NULL)
        return false;
    UErrorCode status = U_ZERO_ERROR;
    uregex_setText(pattern, wide, (int32_t)text.size, &status);
    *found = uregex_find(pattern, 0, &status);
    return U_SUCCESS(status) ||
           kvg_fail(err, KVG_INVALID, "the regular expression takes too many steps");
}
