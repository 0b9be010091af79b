/* clock.h: dots and version vectors, for objects and data types alike.
 *
 * A dot names one write: an actor, and a counter that rises with each write of that actor. A clock
 * holds each actor's highest counter, and so covers a set of dots.
 *
 * No dot is ever used twice, and clocks do not grow, because:
 *  1. A key gets a new actor whenever it is created, so a clock that a client kept from an earlier
 *     life of the key, or from another key, covers nothing.
 *  2. Counters are microseconds of the engine's clock, so they also stay ahead of writes that a
 *     store without durability has lost.
 *  3. A client's clock is only compared, never stored.
 *
 * What is copied from another server has *foreign* actors (wire/native_clock.h). No write is made
 * as one, so what that server's clients have seen never covers a write that was made here. */
#pragma once

#include "gateway/base/buffer.h"

#define KVG_RIAK_FOREIGN (UINT64_C(1) << 63) /* A bit of an actor. */

enum { KVG_RIAK_MAX_ACTORS = 1024, KVG_RIAK_TOKEN_BYTES = 22 };

typedef struct {
    uint64_t actor;
    uint64_t counter; /* From 1 to INT64_MAX. */
} kvg_riak_dot;

/* Zeroed covers nothing. */
typedef struct {
    const kvg_riak_dot *dots; /* By rising actor. */
    size_t count;
} kvg_riak_clock;

/* 0 for an actor that the clock does not know. */
uint64_t kvg_riak_clock_counter(kvg_riak_clock clock, uint64_t actor);

static inline bool kvg_riak_clock_covers(kvg_riak_clock clock, kvg_riak_dot dot)
{
    return kvg_riak_clock_counter(clock, dot.actor) >= dot.counter;
}

/* Whether `clock` covers all that `other` does. */
bool kvg_riak_clock_descends(kvg_riak_clock clock, kvg_riak_clock other);

/* Orders dots by time. Actors break ties, so that every replica picks the same latest write. */
static inline bool kvg_riak_dot_is_later(kvg_riak_dot a, kvg_riak_dot b)
{
    return a.counter != b.counter ? a.counter > b.counter : a.actor > b.actor;
}

/* For qsort, on dots or on what starts with one. */
int kvg_riak_dot_compare_actors(const void *left, const void *right);

/* What either covers. Fails with KVG_TOO_LARGE past KVG_RIAK_MAX_ACTORS. */
bool kvg_riak_clock_join(kvg_riak_clock a, kvg_riak_clock b, kvg_arena *arena, kvg_riak_clock *out,
                         kvg_error *err);
/* What both cover. */
bool kvg_riak_clock_meet(kvg_riak_clock a, kvg_riak_clock b, kvg_arena *arena, kvg_riak_clock *out,
                         kvg_error *err);
/* Makes the actor's next dot, and adds it to `clock`. Fails with KVG_TOO_LARGE. */
bool kvg_riak_clock_tick(kvg_riak_clock *clock, uint64_t actor, uint64_t now_us, kvg_arena *arena,
                         kvg_riak_dot *dot, kvg_error *err);

/* A clock is the array [actor, counter, actor, counter ...], both in a record and for clients, who
 * hand it back as a vclock or a context. Reading fails with KVG_INVALID. */
void kvg_riak_clock_write(kvg_buffer *out, kvg_riak_clock clock);
bool kvg_riak_clock_read(kvg_bytes *in, kvg_arena *arena, kvg_riak_clock *out, kvg_error *err);

/* Appends the upstream's `token` if there is one, and otherwise the clock. */
void kvg_riak_clock_put_base64(kvg_buffer *out, kvg_riak_clock clock, kvg_bytes token,
                               kvg_arena *arena);

/* A dot that `clock` covers is two integers: its actor's position there, and its age, which
 * is how far its counter is below the clock's. */
void kvg_riak_dot_write(kvg_buffer *out, kvg_riak_clock clock, kvg_riak_dot dot);
bool kvg_riak_dot_read(kvg_bytes *in, kvg_riak_clock clock, kvg_riak_dot *out);

/* Appends 22 letters and digits that only these two numbers give: the look of Riak's vtags, keys
 * and boundaries. */
void kvg_riak_put_token(kvg_buffer *out, uint64_t first, uint64_t second);
