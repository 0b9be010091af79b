/* forward.h: on a replica, has the primary answer an HTTP request. */
#pragma once

#include "protocols/riak/http/call.h"

/* The status with which a replica turns away what another has forwarded. */
enum { KVG_RIAK_MISDIRECTED = 421 };

bool kvg_riak_http_was_forwarded(const kvg_http_request *request);
/* Replies, or fails as kvg_riak_forward does. */
bool kvg_riak_http_forward(kvg_riak_call *call);
