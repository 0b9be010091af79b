/* server.h: what the files of the `tarantool` store share. */
#pragma once

#include "backends/upstream/upstream.h"
#include "gateway/base/tree.h"
#include "protocols/tarantool/model/space.h"
#include "protocols/tarantool/wire/agent.h"

typedef struct {
    kvg_upstream base;
    uint32_t mark; /* In the storage of each of this gateway's sessions on the server. */

    /* These are the migrations' loop's alone. */
    kvg_tree spellings; /* See keys.c. */
    /* The number of a space and a key, for each tuple that the flow back has had to leave out. */
    kvg_buffer owed;
} kvg_tnt_server;

/* NULL for a space that has no tuples, as it has no index. */
static inline const kvg_tnt_index *kvg_tnt_primary_of(const kvg_subject *subject)
{
    const kvg_tnt_space *space = kvg_tnt_space_of(subject->schema);
    return space != NULL && space->index_count > 0 ? space->indexes : NULL;
}

/* ---- tarantool.c ---- */

bool kvg_tnt_receive(const kvg_tnt_server *server, kvg_link *link, kvg_tnt_packet *out,
                     kvg_error *err);

/* ---- keys.c. A key is the engine's, and its spelling the array that the server takes. ---- */

/* The first two also see to it that the last will know the key. */
bool kvg_tnt_key_of_tuple(kvg_tnt_server *server, const kvg_subject *subject, kvg_bytes tuple,
                          kvg_arena *arena, kvg_bytes *key, kvg_error *err);
bool kvg_tnt_key_of_spelling(kvg_tnt_server *server, const kvg_subject *subject, kvg_bytes spelling,
                             kvg_arena *arena, kvg_bytes *key, kvg_error *err);
/* Appends nothing for a key that the server has not been seen to have. */
void kvg_tnt_spell_pair(kvg_tnt_server *server, const kvg_subject *subject, const kvg_pair *pair,
                        kvg_buffer *out);
void kvg_tnt_forget_key(kvg_tnt_server *server, const kvg_subject *subject, kvg_bytes key,
                        kvg_arena *arena);
void kvg_tnt_forget_keys(kvg_tnt_server *server);

/* ---- records.c and feed.c: the calls of ir/upstream.h ---- */

bool kvg_tnt_list(kvg_store *store, const kvg_subject *subject, kvg_listing *listing,
                  kvg_arena *arena, kvg_error *err);
bool kvg_tnt_read(kvg_store *store, const kvg_subject *subject, kvg_pair *pairs, size_t count,
                  kvg_arena *arena, kvg_error *err);
bool kvg_tnt_write(kvg_store *store, const kvg_subject *subject, const kvg_pair *pairs,
                   size_t count, kvg_arena *arena, kvg_error *err);
bool kvg_tnt_changes(kvg_store *store, void **feed, kvg_change_sink *sink, bool to_the_end,
                     kvg_arena *arena, kvg_error *err);
void kvg_tnt_end_feed(void *state);
