/* connection.h: Riak's Protocol Buffers interface: from a frame and a login to what answers it.
 *
 *   [STARTTLS -> handshake] -> [login] -> requests, each answered in its turn */
#pragma once

#include "protocols/riak/client.h"

#define KVG_RIAK_PB_LISTENER "riak_pb"

/* A kvg_accept. `context` is a kvg_endpoint. */
void kvg_riak_pb_accept(void *context, int fd);

/* Appends the frames with which our own handlers answer a read, to a buffer on the heap. */
bool kvg_riak_pb_answer_aside(kvg_riak_client *client, kvg_bytes frame, kvg_arena *arena,
                              kvg_buffer *out, kvg_error *err);
