/* router.h: Riak's HTTP interface: from a URL and a login to the resource that answers. */
#pragma once

#define KVG_RIAK_HTTP_LISTENER "riak_http"

/* A kvg_accept. `context` is a kvg_endpoint. */
void kvg_riak_http_accept(void *context, int fd);
