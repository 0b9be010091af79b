/* router.h: Riak's HTTP interface: from a URL and a login to the resource that answers. */
#pragma once

/* A kvg_accept. `context` is a kvg_endpoint. */
void kvg_riak_http_accept(void *context, int fd);
