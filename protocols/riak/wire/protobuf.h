/* protobuf.h: Protocol Buffers, and the frames that Riak sends them in. All of it is pure.
 *
 *   frame   = size of the rest (4 bytes, big-endian) | code (1 byte) | message
 *   message = fields, each a varint (number * 8 + wire type) and then a varint, or a size and bytes
 *
 * Nothing is allocated or copied in reading: a message points into its input. */
#pragma once

#include "gateway/base/buffer.h"

enum { KVG_RIAK_PB_SIZE_BYTES = 4, KVG_RIAK_PB_HEAD_BYTES = 5, KVG_RIAK_PB_FIELDS = 32 };

/* Of requests. A reply has the next code, unless one is given here. */
typedef enum {
    KVG_RIAK_PB_ERROR = 0, /* The reply to anything that fails. */
    KVG_RIAK_PB_PING = 1,
    KVG_RIAK_PB_GET_CLIENT_ID = 3,
    KVG_RIAK_PB_SET_CLIENT_ID = 5,
    KVG_RIAK_PB_SERVER_INFO = 7,
    KVG_RIAK_PB_GET = 9,
    KVG_RIAK_PB_PUT = 11,
    KVG_RIAK_PB_DELETE = 13,
    KVG_RIAK_PB_LIST_BUCKETS = 15,
    KVG_RIAK_PB_LIST_KEYS = 17,
    KVG_RIAK_PB_GET_BUCKET = 19,
    KVG_RIAK_PB_SET_BUCKET = 21,
    KVG_RIAK_PB_MAPREDUCE = 23,
    KVG_RIAK_PB_INDEX = 25,
    KVG_RIAK_PB_RESET_BUCKET = 29,
    KVG_RIAK_PB_GET_TYPE = 31, /* These two are answered as for a bucket. */
    KVG_RIAK_PB_SET_TYPE = 32,
    KVG_RIAK_PB_PREFLIST = 33,
    KVG_RIAK_PB_FOLD_OBJECTS = 40,
    KVG_RIAK_PB_UPDATE_COUNTER = 50,
    KVG_RIAK_PB_GET_COUNTER = 52,
    KVG_RIAK_PB_COVERAGE = 70,
    KVG_RIAK_PB_FETCH_DATATYPE = 80,
    KVG_RIAK_PB_UPDATE_DATATYPE = 82,
    KVG_RIAK_PB_FIRST_CLUSTER_CODE = 200, /* Replication queues and anti-entropy folds. */
    KVG_RIAK_PB_LAST_CLUSTER_CODE = 231,
    KVG_RIAK_PB_LOGIN = 253,
    KVG_RIAK_PB_START_TLS = 255, /* Answered with itself. */
} kvg_riak_pb_code;

/* The size of the frame that `input` starts with, or 0 until its first four bytes have come. */
static inline size_t kvg_riak_pb_frame_size(kvg_bytes input)
{
    return input.size < KVG_RIAK_PB_SIZE_BYTES
               ? 0
               : KVG_RIAK_PB_SIZE_BYTES + (size_t)kvg_load_be32(input.data);
}

/* ---- Reading ---- */

/* Of a repeated field, it has the last. */
typedef struct {
    kvg_bytes encoded;
    uint32_t present; /* A bit for each field number. */
    union {
        uint64_t number;
        kvg_bytes bytes;
    } fields[KVG_RIAK_PB_FIELDS];
} kvg_riak_pb_message;

/* `shape` has a letter for each field, from number 1: n for a number, b for bytes or a message, a
 * capital if it is required, and - for a gap. Other fields are passed over. Fails with KVG_INVALID,
 * naming `what` the message is. */
bool kvg_riak_pb_read(kvg_bytes encoded, const char *what, const char *shape,
                      kvg_riak_pb_message *out, kvg_error *err);

static inline bool kvg_riak_pb_has(const kvg_riak_pb_message *message, unsigned field)
{
    return message->present >> field & 1;
}

/* These give zero for a field that is absent, so such bytes have no `data`. */
static inline uint64_t kvg_riak_pb_number(const kvg_riak_pb_message *message, unsigned field)
{
    return kvg_riak_pb_has(message, field) ? message->fields[field].number : 0;
}

static inline int64_t kvg_riak_pb_signed(const kvg_riak_pb_message *message, unsigned field)
{
    const uint64_t zigzag = kvg_riak_pb_number(message, field);
    return (int64_t)(zigzag >> 1 ^ (0 - (zigzag & 1)));
}

static inline kvg_bytes kvg_riak_pb_bytes(const kvg_riak_pb_message *message, unsigned field)
{
    return kvg_riak_pb_has(message, field) ? message->fields[field].bytes : (kvg_bytes){0};
}

/* Takes the next of a repeated field from `rest`, which starts as a message's `encoded`. */
bool kvg_riak_pb_next(kvg_bytes *rest, unsigned field, kvg_bytes *out);

/* ---- Writing ---- */

void kvg_riak_pb_put_number(kvg_buffer *out, unsigned field, uint64_t number);
void kvg_riak_pb_put_signed(kvg_buffer *out, unsigned field, int64_t number);
void kvg_riak_pb_put_bytes(kvg_buffer *out, unsigned field, kvg_bytes bytes);
/* A message of two such fields, 1 and 2. */
void kvg_riak_pb_put_pair(kvg_buffer *out, unsigned field, kvg_bytes first, kvg_bytes second);

typedef struct {
    size_t size_at, start;
} kvg_riak_pb_mark;

/* What is appended between these two is the field. It has at least `least_bytes`; the nearer that
 * is, the less likely that it has to be moved to make room for its size. */
kvg_riak_pb_mark kvg_riak_pb_begin(kvg_buffer *out, unsigned field, size_t least_bytes);
void kvg_riak_pb_end(kvg_buffer *out, kvg_riak_pb_mark mark);

/* Likewise for a frame. The first returns where it starts. */
size_t kvg_riak_pb_begin_frame(kvg_buffer *out, unsigned code);
void kvg_riak_pb_end_frame(kvg_buffer *out, size_t start);
