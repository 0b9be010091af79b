/* place.h: whether a request is an upstream's to execute, and whether the client may send it.
 *
 * A server finds a digest in any set, and scans them all, if a request names none. Such a *wide*
 * request takes the rights on every set of the namespace, present and future, and all of them must
 * be on one side. Calls are made during a visit (engine/upstream.h). */
#pragma once

#include "gateway/engine/upstream.h"
#include "protocols/aerospike/client.h"

typedef struct {
    kvg_as_set_name name;
    kvg_store *upstream; /* NULL if the engine serves it, or refuses its names. */
    bool is_wide;
} kvg_as_place;

/* `may_be_wide` is false for a request that, naming no set, is about the records that have none. */
bool kvg_as_place_find(kvg_as_client *client, kvg_bytes namespace, kvg_bytes set, bool may_be_wide,
                       uint32_t rights, kvg_arena *arena, kvg_as_place *out, kvg_error *err);

/* For a wide request that the engine is to serve. Fails if an upstream has some of the sets. */
bool kvg_as_place_check_whole(kvg_session *session, const kvg_as_place *place, kvg_arena *arena,
                              kvg_error *err);

/* A name that no set has, and that the routes and grants for all of the namespace's match. */
kvg_as_set_name kvg_as_any_set(const kvg_as_set_name *in_namespace);

/* kvg_upstream_wrote, for each set that the request could reach. `digest` is NULL for any. */
void kvg_as_place_note_write(kvg_session *session, const kvg_as_place *place, const uint8_t *digest,
                             kvg_arena *arena);

/* The upstream's answer to an info command, which lives in `arena`. A refusal is an answer. */
bool kvg_as_upstream_ask(kvg_store *upstream, kvg_bytes command, bool reads_only, kvg_arena *arena,
                         kvg_bytes *answer, kvg_error *err);
