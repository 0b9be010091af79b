/* host.h: what the protocol does for an upstream: its schema, its users and its application. */
#pragma once

#include "gateway/engine/upstream.h"
#include "protocols/tarantool/lua/lua.h"

typedef struct {
    kvg_upstream_host base;
    kvg_tnt_box *box;
    kvg_tnt_lua *lua;
    const kvg_service_env *env;
    struct kvg_tnt_mirror *mirrors; /* One for each store. */
    uint64_t slow_calls_cleared_us, warned_us;
} kvg_tnt_host;

/* These block. `host` is zeroed for the first, and all three pointers outlive it. */
void kvg_tnt_host_open(kvg_tnt_host *host, kvg_tnt_box *box, kvg_tnt_lua *lua,
                       const kvg_service_env *env);
void kvg_tnt_host_close(kvg_tnt_host *host); /* Accepts one that was never opened. */
