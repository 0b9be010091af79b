/* refusal.h: the `protocol_code` of a KVG_PROTOCOL failure. Each interface words them its own way.
 */
#pragma once

typedef enum {
    KVG_RIAK_FAILED = 1,     /* The message is the Erlang term that Riak fails with. */
    KVG_RIAK_BAD_PROPERTIES, /* The message is JSON: each bad property and its fault. */
    KVG_RIAK_BAD_QUORUM,     /* It asks for more copies than n_val, which the message gives. */
    KVG_RIAK_UNMET,          /* A condition on the object does not hold. */
    KVG_RIAK_MODIFIED,       /* The object's clock is not the one that the write named. */
    KVG_RIAK_PHASE_FAILED,   /* The message is JSON: a phase of a MapReduce job, and its fault. */
} kvg_riak_refusal;
