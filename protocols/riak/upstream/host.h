/* host.h: what the protocol does for a migration away from a Riak: it names the buckets, keeps
 * their properties in step, and answers samples.
 *
 * Properties are compared in each census, which comes just before any switch, and whenever a
 * request has shown that they may have changed. While the upstream leads, a bucket's or type's own
 * layer gets whatever it takes to match. After the switch that layer flows back. Hooks and the like
 * do not come along: they block the switch. */
#pragma once

#include "protocols/riak/client.h"

/* For the protocol's `start` and `stop`. */
bool kvg_riak_host_open(kvg_riak_service *service, kvg_error *err);
void kvg_riak_host_close(kvg_riak_service *service);

/* The properties of `riak/TYPE/BUCKET` or `riak/TYPE/` may have changed, on the side that leads. */
void kvg_riak_host_note_props(const kvg_riak_client *client, kvg_bytes collection);

/* ---- proof.c ---- */

/* Takes a read that has been passed on as a sample, if one is wanted. `key` may be empty. */
void kvg_riak_offer_sample(kvg_session *session, kvg_bytes collection, kvg_bytes key,
                           kvg_bytes request, kvg_arena *arena);
/* A kvg_upstream_host's `answer`: from `upstream`, or with NULL from the client's session. */
bool kvg_riak_answer_sample(kvg_riak_client *client, kvg_store *upstream, kvg_bytes request,
                            kvg_arena *arena, kvg_buffer *out, kvg_error *err);

/* ---- props.c ---- */

/* Gives the side that follows the other's properties. Only a change that was made here `resets`
 * those that our layer lacks. `obstacle` gets why kvgate cannot serve the bucket, or KVG_OK. */
bool kvg_riak_reconcile_props(kvg_riak_client *client, kvg_bytes collection, bool resets,
                              kvg_arena *arena, kvg_error *obstacle, kvg_error *err);

/* Creates the type here, if an upstream has it. The client is visiting. */
bool kvg_riak_adopt_type(kvg_riak_client *client, kvg_bytes name, kvg_arena *arena, bool *found,
                         kvg_error *err);
