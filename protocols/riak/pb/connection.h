/* connection.h: Riak's Protocol Buffers interface: from a frame and a login to what answers it.
 *
 *   [STARTTLS -> handshake] -> [login] -> requests, each answered in its turn */
#pragma once

#define KVG_RIAK_PB_LISTENER "riak_pb"

/* A kvg_accept. `context` is a kvg_endpoint. */
void kvg_riak_pb_accept(void *context, int fd);
