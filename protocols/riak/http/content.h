/* content.h: between a sibling's content and the HTTP headers that carry it. */
#pragma once

#include "protocols/riak/http/call.h"

/* What a PUT or POST asks to store. */
bool kvg_riak_content_read(kvg_riak_call *call, kvg_riak_content *out);

/* Without parameters. */
kvg_bytes kvg_riak_content_type(const kvg_riak_content *content);

/* Writes the headers that describe the content: into `part` as those of a multipart body's part, or
 * with NULL there as the reply's own. */
void kvg_riak_content_describe(kvg_riak_call *call, const kvg_riak_content *content,
                               kvg_buffer *part);
