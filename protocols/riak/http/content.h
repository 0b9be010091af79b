/* content.h: between a sibling's content and the HTTP headers that carry it. */
#pragma once

#include "protocols/riak/http/call.h"

/* What a PUT or POST asks to store. */
bool kvg_riak_content_read(kvg_riak_call *call, kvg_riak_content *out);

/* It has parameters only if it was written over Protocol Buffers with some. */
kvg_bytes kvg_riak_content_type(const kvg_riak_content *content);

/* Adds the headers that describe the content to the reply. */
void kvg_riak_content_describe(kvg_riak_call *call, const kvg_riak_content *content);
/* Appends the headers and the value of a sibling in call->bucket, as a part of a multipart body. */
void kvg_riak_sibling_put_part(kvg_riak_call *call, const kvg_riak_sibling *sibling,
                               kvg_buffer *out);
