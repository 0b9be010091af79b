/* quorum.h: how many copies a request, or a bucket's property, asks for. */
#pragma once

#include "gateway/base/bytes.h"

/* A count, or one of the words below, which have the numbers of Protocol Buffers. */
typedef uint32_t kvg_riak_quorum;

#define KVG_RIAK_ONE (UINT32_MAX - 1)
#define KVG_RIAK_MAJORITY (UINT32_MAX - 2)
#define KVG_RIAK_ALL (UINT32_MAX - 3)
#define KVG_RIAK_DEFAULT (UINT32_MAX - 4)
#define KVG_RIAK_MAX_COUNT (KVG_RIAK_DEFAULT - 1)

/* The first KVG_RIAK_WRITE_QUORUMS are those that a write waits for. */
typedef enum {
    KVG_RIAK_W,
    KVG_RIAK_DW,
    KVG_RIAK_PW,
    KVG_RIAK_NODE_CONFIRMS,
    KVG_RIAK_R,
    KVG_RIAK_PR,
    KVG_RIAK_RW,
    KVG_RIAK_QUORUMS,
    KVG_RIAK_WRITE_QUORUMS = KVG_RIAK_R,
} kvg_riak_quorum_id;

/* Of both the parameters and the properties. */
extern const char *const kvg_riak_quorum_names[KVG_RIAK_QUORUMS];

/* Reads digits or a word. A larger count reads as KVG_RIAK_MAX_COUNT. */
bool kvg_riak_quorum_read(kvg_bytes text, kvg_riak_quorum *out);
/* NULL for a count. */
const char *kvg_riak_quorum_word(kvg_riak_quorum quorum);

/* KVG_RIAK_DEFAULT asks for none. */
static inline uint32_t kvg_riak_quorum_copies(kvg_riak_quorum quorum, uint32_t n_val)
{
    switch (quorum) {
    case KVG_RIAK_ONE:
        return 1;
    case KVG_RIAK_MAJORITY:
        return n_val / 2 + 1;
    case KVG_RIAK_ALL:
        return n_val;
    case KVG_RIAK_DEFAULT:
        return 0;
    default:
        return quorum;
    }
}
