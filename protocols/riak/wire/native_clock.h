/* native_clock.h: the vclocks and contexts that clients hand back: ours, and a real Riak's.
 *
 *   vclock  = deflated [{Actor, {Counter, Time}} ...], or {encode_raw, [...]}
 *   context = [{Actor, Counter} ...]                         both in Erlang's external format
 *
 * A data type's state shows its dots, so they are copied, and a context covers here exactly what it
 * did there. No server shows which dot a sibling has. So all the siblings of a copied object get
 * one actor, a hash of the vclock that the object had, and their dates as counters. That vclock
 * covers them all, and any other covers none: it leaves siblings, and discards nothing. */
#pragma once

#include "protocols/riak/model/clock.h"
#include "protocols/riak/model/term.h"

/* What a real Riak takes for a vclock that has seen nothing. */
#define KVG_RIAK_EMPTY_VCLOCK                                                                      \
    KVG_LITERAL("\x83\x68\x02\x64\x00\x0a"                                                         \
                "encode_raw\x6a")

/* Reads one that a client hands back as `what`. *out is NULL if `given` is empty. Fails with
 * KVG_INVALID or KVG_TOO_LARGE. */
bool kvg_riak_clock_take_back(const char *what, kvg_bytes given, kvg_arena *arena,
                              const kvg_riak_clock **out, kvg_error *err);

/* Whether a vclock or context starts as one of a kvgate does, and none of a real Riak. */
bool kvg_riak_token_is_ours(kvg_bytes token);

/* The actor of the siblings that are copied from an object with this vclock. */
bool kvg_riak_vclock_actor(kvg_bytes vclock, kvg_arena *arena, uint64_t *out, kvg_error *err);

/* Narrows a real Riak's context, which may be empty, to what `seen` covers. */
bool kvg_riak_context_narrow(kvg_bytes context, kvg_riak_clock seen, kvg_arena *arena,
                             kvg_bytes *out, kvg_error *err);

uint64_t kvg_riak_native_actor(kvg_riak_term name);
/* Each fails with KVG_INVALID. The second takes a run of dots, one for each actor. */
bool kvg_riak_native_dot(kvg_riak_term pair, kvg_riak_dot *out, kvg_error *err);
bool kvg_riak_native_clock(kvg_bytes dots, kvg_arena *arena, kvg_riak_clock *out, kvg_error *err);
