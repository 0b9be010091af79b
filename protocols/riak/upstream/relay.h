/* relay.h: passing a client's request on to the upstream that has its bucket.
 *
 *   Protocol Buffers request -- as it came ------------+
 *                                                      +--> kvg_riak_relay --> upstream
 *   HTTP request -- bucket.h, query.h -- translate.h --+
 *
 * Vclocks, contexts and continuations pass as they are, both ways. */
#pragma once

#include "protocols/riak/bucket.h"
#include "protocols/riak/wire/client_pb.h"

/* The name whose route has the protocol's own state, and so all its buckets. */
#define KVG_RIAK_EVERYTHING KVG_LITERAL("system/riak/")

/* Brackets a request, so that no switch comes during it. Buckets that are named in between know
 * their upstream. A request is long unless it is about one key, or properties. */
bool kvg_riak_visit(kvg_riak_client *client, bool is_long, kvg_error *err);
void kvg_riak_end_visit(kvg_riak_client *client);

/* Checks the user's rights, and for a change that this node is the primary. */
bool kvg_riak_relay_check(const kvg_riak_bucket *bucket, unsigned code, bool returns_body,
                          kvg_error *err);

/* Whether the next call might replace the token. */
bool kvg_riak_relay_doubts(const kvg_riak_bucket *bucket, kvg_bytes token);
/* Gives the request its vclock or context. One of ours, from before a rollback, would crash a real
 * Riak's handler, so it becomes one of Riak's that has seen no more. */
bool kvg_riak_relay_put_token(const kvg_riak_bucket *bucket, unsigned code, kvg_bytes key,
                              kvg_bytes token, kvg_buffer *request, kvg_error *err);

/* Has the upstream execute a request that has been checked, and tells the migration. */
bool kvg_riak_relay(const kvg_riak_bucket *bucket, kvg_bytes key, kvg_execution *execution,
                    kvg_error *err);
/* Only the first of those. *was_served is whether it has sent anything but a refusal. */
bool kvg_riak_relay_unnoted(const kvg_riak_bucket *bucket, kvg_execution *execution,
                            bool *was_served, kvg_error *err);
