/* workload.h: one operation of one protocol: how to ask for it, and what a right reply is. */
#pragma once

#include "gateway/base/buffer.h"

typedef struct {
    uint32_t slot; /* Unique among the connection's requests in flight. */
    uint64_t key;
    uint64_t stamp; /* For the value, if the request writes one. */
} load_request;

typedef struct {
    size_t greeting_bytes; /* What the server sends first, which is skipped. */
    /* The size of the reply that `input` starts with, or 0 until that can be told. */
    size_t (*measure)(kvg_bytes input);
    /* Which request a reply is for. NULL if replies keep the order of their requests. */
    bool (*find_slot)(kvg_bytes reply, uint64_t *slot);
} load_framing;

typedef struct {
    const char *name;
    const load_framing *framing;
    uint64_t extra_keys; /* How many keys after its own a request needs to exist. */
    void (*write)(const load_request *request, kvg_buffer *out);
    bool (*check)(const load_request *request, kvg_bytes reply);
} load_workload;

extern const load_framing load_http_framing;

/* Each list ends with a workload that has no name. */
extern const load_workload load_tarantool_workloads[];
extern const load_workload load_aerospike_workloads[];
extern const load_workload load_http_workloads[];
extern const load_workload load_riak_pb_workloads[];
extern const load_workload load_things_workloads[];
extern const load_workload load_redis_workloads[];
extern const load_workload load_floor_workloads[];
