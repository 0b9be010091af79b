/* regex.h: POSIX regular expressions over bytes, with GNU's \w \s \b \< \> \| \+ and \?.
 *
 * The C library's matcher cannot be interrupted, and a short pattern can keep it busy for years.
 * This one follows every way through the pattern at once, so its time is at most the pattern's size
 * times the text's. That rules out back-references. */
#pragma once

#include "gateway/base/arena.h"

enum { KVG_AS_REGEX_EXTENDED = 1, KVG_AS_REGEX_ANY_CASE = 2, KVG_AS_REGEX_BY_LINE = 8 };
enum { KVG_AS_MAX_REGEX_STEPS = 16384 }; /* Once counted repeats are written out. */

typedef struct kvg_as_regex kvg_as_regex;

/* Raises *parts by what it cost, in time and memory, as parts of an expression. Fails with
 * KVG_INVALID, KVG_TOO_LARGE or KVG_UNSUPPORTED. */
bool kvg_as_regex_compile(kvg_bytes pattern, uint64_t flags, kvg_arena *arena,
                          const kvg_as_regex **out, size_t *parts, kvg_error *err);

/* Whether it matches anywhere in `text`. Raises *work_bytes, and fails once that is past its limit.
 */
bool kvg_as_regex_search(const kvg_as_regex *regex, kvg_bytes text, kvg_arena *arena,
                         size_t *work_bytes, bool *found, kvg_error *err);
