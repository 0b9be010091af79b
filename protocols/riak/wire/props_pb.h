/* props_pb.h: between RpbBucketProps and the JSON that model/props.h works on. */
#pragma once

#include "protocols/riak/model/props.h"

/* The properties that the message sets, unchecked. The caller owns them. NULL on failure. */
json_t *kvg_riak_props_from_pb(kvg_bytes encoded, kvg_error *err);

bool kvg_riak_pb_carries_property(const char *name);

/* Appends the fields. Properties that the message has no place for are left out. */
void kvg_riak_props_to_pb(kvg_buffer *out, const json_t *props);
