/* resp.h: commands and replies in Redis's protocol, version 2. */
#pragma once

#include "gateway/base/buffer.h"

/* Some or all of a command's arguments, encoded. Zeroed is none, on the heap. */
typedef struct {
    kvg_buffer bytes;
    size_t count;
} kvg_redis_words;

/* Writes "*N" or "$N", as `mark` says, and the end of the line. */
void kvg_redis_put_count(kvg_buffer *out, char mark, size_t count);

/* Adds one argument: `first` and `rest` joined. */
void kvg_redis_add_joined(kvg_redis_words *words, kvg_bytes first, kvg_bytes rest);

static inline void kvg_redis_add(kvg_redis_words *words, kvg_bytes word)
{
    kvg_redis_add_joined(words, word, (kvg_bytes){0});
}

/* Arguments in `arena`, from a list of texts that ends with NULL. */
kvg_redis_words kvg_redis_words_in(kvg_arena *arena, const char *const *texts);
#define KVG_REDIS_WORDS(arena, ...)                                                                \
    kvg_redis_words_in(arena, (const char *const[]){__VA_ARGS__, NULL})

/* Adds one argument whose size is not known yet: append it to words->bytes between these two. */
size_t kvg_redis_begin_word(kvg_redis_words *words);
void kvg_redis_end_word(kvg_redis_words *words, size_t begun);

typedef enum {
    KVG_REDIS_NIL,
    KVG_REDIS_TEXT,
    KVG_REDIS_ERROR,
    KVG_REDIS_INTEGER,
    KVG_REDIS_ARRAY,
} kvg_redis_kind;

/* The members that its kind does not use are zero. */
typedef struct kvg_redis_reply kvg_redis_reply;
struct kvg_redis_reply {
    kvg_redis_kind kind;
    kvg_bytes text;
    int64_t integer;
    kvg_redis_reply *items;
    size_t count;
};

/* Nil if there is no such item, so a reply of the wrong shape is safe to walk. */
const kvg_redis_reply *kvg_redis_item(const kvg_redis_reply *reply, size_t position);

/* Whether `reply` is an error that holds `text` anywhere, or whose first word is `code`. */
bool kvg_redis_error_mentions(const kvg_redis_reply *reply, const char *text);
bool kvg_redis_error_is(const kvg_redis_reply *reply, const char *code);

enum { KVG_REDIS_SLOTS = 16384 };

/* The cluster slot of the keys that have this hash tag. */
unsigned kvg_redis_slot(kvg_bytes tag);
