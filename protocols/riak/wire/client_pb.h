/* client_pb.h: the client's side of Protocol Buffers, by which an upstream is spoken to. */
#pragma once

#include "gateway/ir/upstream.h"
#include "protocols/riak/model/settings.h"
#include "protocols/riak/wire/protobuf.h"

/* A listing or a job may send nothing for this long. */
#define KVG_RIAK_LONG_SILENCE_US (UINT64_C(3600) * 1000 * 1000)

/* The fields in which a request names things. 0 is none. */
typedef struct {
    uint8_t bucket, key, type;
    uint8_t token;   /* Its vclock or context. */
    uint8_t done;    /* Of a reply that can be a stream. */
    uint8_t streams; /* Asks for one. Without this field it is one always. */
    enum { KVG_RIAK_READS, KVG_RIAK_WRITES, KVG_RIAK_SETS_PROPS } effect;
} kvg_riak_pb_layout;

/* Zeroed for a request that names no bucket or type. */
const kvg_riak_pb_layout *kvg_riak_pb_layout_of(unsigned code);

static inline unsigned kvg_riak_pb_code_of(kvg_bytes frame)
{
    return frame.data[KVG_RIAK_PB_SIZE_BYTES];
}

static inline kvg_bytes kvg_riak_pb_body_of(kvg_bytes frame)
{
    return kvg_bytes_after(frame, KVG_RIAK_PB_HEAD_BYTES);
}

/* Whether `frame` ends the reply to `request`. */
bool kvg_riak_pb_is_last(kvg_bytes request, kvg_bytes frame);

/* ---- Requests ---- */

/* Starts a frame about the collection `riak/TYPE/BUCKET`, with whichever of the type, the bucket
 * and the key the request has a place for. Append its other fields. A field that is appended again
 * replaces the first. */
kvg_buffer kvg_riak_pb_begin_request(unsigned code, kvg_bytes collection, kvg_bytes key,
                                     kvg_arena *arena);
kvg_buffer kvg_riak_pb_set_props_request(kvg_bytes collection, const json_t *changes,
                                         kvg_arena *arena);
bool kvg_riak_pb_end_request(kvg_buffer *request, kvg_bytes *frame, kvg_error *err);

/* ---- Replies. An error frame fails with KVG_RIAK_FAILED, and the server's words. ---- */

bool kvg_riak_pb_read_reply(kvg_bytes frame, const char *shape, kvg_riak_pb_message *out,
                            kvg_error *err);
/* Appends an error's words, less the hosts in the names of nodes. */
void kvg_riak_pb_put_without_hosts(kvg_buffer *out, kvg_bytes words);
/* Whether a failure is the server's way to say that a bucket type does not exist. */
bool kvg_riak_pb_lacks_type(const kvg_error *err);

/* Keeps a reply of one frame. */
typedef struct {
    kvg_execution execution;
    kvg_arena *arena;
    kvg_bytes reply;
} kvg_riak_question;

/* An execution of `frame`, with the patience that its kind takes. */
kvg_execution kvg_riak_pb_execution(kvg_bytes frame,
                                    bool (*take)(kvg_execution *, kvg_bytes, kvg_error *));
kvg_riak_question kvg_riak_pb_question(kvg_bytes frame, kvg_arena *arena);

/* ---- The gateway's own requests. These park. ---- */

/* Ends the request, and reads its reply of one frame. */
bool kvg_riak_pb_ask(kvg_store *upstream, kvg_buffer *request, const char *shape,
                     kvg_riak_pb_message *out, kvg_error *err);

/* Appends to a get what makes it read every replica, and show a tombstone. */
void kvg_riak_pb_ask_for_all(kvg_buffer *get);

typedef bool kvg_riak_name_taker(void *context, kvg_bytes name, kvg_error *err);
/* Gives each key of `riak/TYPE/BUCKET`, or each bucket of `riak/TYPE/`, in any order. It succeeds
 * only if the server has said that those were all. A type that it lacks has none. */
bool kvg_riak_pb_list(kvg_store *upstream, kvg_bytes collection, kvg_riak_name_taker *take,
                      void *context, kvg_arena *arena, kvg_error *err);

/* The buckets of these types. */
bool kvg_riak_pb_census(kvg_store *upstream, const kvg_riak_type *types, size_t type_count,
                        kvg_arena *arena, kvg_census_entry **out, size_t *count, kvg_error *err);

/* The properties of `riak/TYPE/BUCKET` or `riak/TYPE/`, which the caller owns; or NULL. */
json_t *kvg_riak_pb_fetch_props(kvg_store *upstream, kvg_bytes collection, kvg_arena *arena,
                                kvg_error *err);
