/* term.h: the values that a MapReduce job is written in and works on. They are Erlang's, with JSON
 * objects added, and are never stored.
 *
 *   run = terms, each: kind (1 byte) | size of its body (4 bytes) | body */
#pragma once

#include "gateway/base/buffer.h"

enum { KVG_RIAK_TERM_HEAD_BYTES = 5, KVG_RIAK_MAX_TERM_DEPTH = 128 };

/* In the order that they sort in, but that numbers go by value. */
typedef enum {
    KVG_RIAK_NO_TERM,
    KVG_RIAK_INTEGER, /* Its body is as integer.h has it. */
    KVG_RIAK_REAL,    /* A double. */
    KVG_RIAK_ATOM,    /* Its name. JSON's null, true and false are atoms. */
    KVG_RIAK_TUPLE,   /* A run. */
    KVG_RIAK_OBJECT,  /* A run of tuples of a name and a value. */
    KVG_RIAK_LIST,    /* A run. */
    KVG_RIAK_BINARY,  /* Any bytes. */
} kvg_riak_term_kind;

typedef struct {
    kvg_riak_term_kind kind;
    kvg_bytes body;
} kvg_riak_term;

#define KVG_RIAK_ATOM_OF(name) ((kvg_riak_term){KVG_RIAK_ATOM, KVG_LITERAL(name)})

static inline kvg_riak_term kvg_riak_text_of(kvg_bytes text)
{
    return (kvg_riak_term){KVG_RIAK_BINARY, text};
}

static inline bool kvg_riak_term_has_parts(kvg_riak_term term)
{
    return term.kind >= KVG_RIAK_TUPLE && term.kind <= KVG_RIAK_LIST;
}

static inline bool kvg_riak_term_is_number(kvg_riak_term term)
{
    return term.kind == KVG_RIAK_INTEGER || term.kind == KVG_RIAK_REAL;
}

/* Whether it is this word, as a text or an atom. */
bool kvg_riak_term_is(kvg_riak_term term, const char *word);
double kvg_riak_term_real(kvg_riak_term number);
/* An integer sorts just before the real that equals it, so 0 means the very same. */
int kvg_riak_term_compare(kvg_riak_term a, kvg_riak_term b);

/* Takes the first term of a run that this file wrote. False at its end. */
bool kvg_riak_term_next(kvg_bytes *run, kvg_riak_term *out);
/* Fills `parts`, with no term where it has too few, and returns how many it has. It stops counting
 * at one more than `most`. */
size_t kvg_riak_term_split(kvg_riak_term term, kvg_riak_term *parts, size_t most);
/* Of an object, or a list of pairs. No term if it has none of that name. */
kvg_riak_term kvg_riak_term_member(kvg_riak_term object, const char *name);

void kvg_riak_term_put(kvg_buffer *out, kvg_riak_term term);
void kvg_riak_term_put_real(kvg_buffer *out, double real);
void kvg_riak_term_put_pair(kvg_buffer *out, kvg_riak_term first, kvg_riak_term second);
/* What is appended between these two is the term's body. */
size_t kvg_riak_term_begin(kvg_buffer *out, kvg_riak_term_kind kind);
void kvg_riak_term_end(kvg_buffer *out, size_t start);
/* The first term of what was written. Fails with KVG_NO_MEMORY. */
bool kvg_riak_term_finish(const kvg_buffer *written, kvg_riak_term *out, kvg_error *err);

/* ---- Terms that name an object ----
 *
 *   {Bucket, Key}    {{Bucket, Key}, Data}    {{{Type, Bucket}, Key}, Data}
 *   [Bucket, Key]    [Bucket, Key, Data]      [Bucket, Key, Data, Type] */

typedef struct {
    kvg_bytes type; /* Empty for the default type. */
    kvg_bytes bucket, key;
    kvg_riak_term data; /* Optional. */
} kvg_riak_target;

/* A text, or a type and a bucket as a list or a tuple. */
bool kvg_riak_target_read_bucket(kvg_riak_term term, kvg_riak_target *out);
bool kvg_riak_target_read(kvg_riak_term term, kvg_riak_target *out);
void kvg_riak_target_put_tuple(kvg_buffer *out, const kvg_riak_target *target);
void kvg_riak_target_put_list(kvg_buffer *out, const kvg_riak_target *target);
