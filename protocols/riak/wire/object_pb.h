/* object_pb.h: objects in Protocol Buffers. */
#pragma once

#include "protocols/riak/model/object.h"
#include "protocols/riak/wire/protobuf.h"

/* Reads an RpbContent, into which *out points. Fails with KVG_INVALID or KVG_TOO_LARGE. */
bool kvg_riak_content_from_pb(kvg_bytes encoded, kvg_arena *arena, kvg_riak_content *out,
                              kvg_error *err);

void kvg_riak_content_to_pb(kvg_buffer *out, unsigned field, const kvg_riak_content *content);

/* Reads a server's reply to a get or a put, whose shape starts "bb". *out points into it, and has
 * the dots that native_clock.h describes. */
bool kvg_riak_object_from_pb(const kvg_riak_pb_message *reply, kvg_arena *arena,
                             kvg_riak_object *out, kvg_error *err);

/* Appends the siblings and the clock, which the replies to a get and to a put start with. */
void kvg_riak_object_to_pb(kvg_buffer *out, const kvg_riak_object *object, bool with_values);
void kvg_riak_clock_to_pb(kvg_buffer *out, unsigned field, kvg_riak_clock clock);
