/* pattern.h: Lua's patterns, matched by code that accounts for its time.
 *
 * Lua's own matcher cannot be interrupted, and a short pattern can keep it busy for years. */
#pragma once

#include "protocols/aerospike/udf/vm.h"

enum { KVG_AS_MAX_CAPTURES = 32 };

typedef struct {
    lua_State *lua;
    kvg_as_vm *vm;
    kvg_bytes subject;
    kvg_bytes pattern;
    bool anchored;
    size_t start, end; /* The match, in the subject. */
    int depth;
    int capture_count;
    struct {
        size_t start;
        ptrdiff_t size;
    } captures[KVG_AS_MAX_CAPTURES];
} kvg_as_matcher;

/* Borrows both strings. With `may_anchor`, a leading ^ ties a match to where the search starts. */
void kvg_as_matcher_init(kvg_as_matcher *m, lua_State *L, kvg_bytes subject, kvg_bytes pattern,
                         bool may_anchor);

/* Finds the first match that starts at or after `from` and does not end at `not_ending_at`.
 * Raises an error for a malformed pattern. */
bool kvg_as_matcher_search(kvg_as_matcher *m, size_t from, size_t not_ending_at);

/* Pushes a capture of the last match, counting from 0. With no captures, the match stands in. */
void kvg_as_matcher_push(const kvg_as_matcher *m, int capture);
/* Pushes them all, and returns how many. */
int kvg_as_matcher_push_all(const kvg_as_matcher *m);
