/* outcome.h: what list, map, bit and HyperLogLog operations have in common.
 *
 *   request   [code, arguments...] */
#pragma once

#include "protocols/aerospike/model/value.h"
#include "protocols/aerospike/wire/result.h"

/* An operation costs the size of its bin, and more for each member that it passes or sorts. Once a
 * request has spent this much on one record, its next operation is refused. */
enum { KVG_AS_MAX_WORK_BYTES = 1024 * 1024 * 1024 };

typedef struct {
    kvg_bytes value;   /* The bin's new value; empty if it stays as it is. */
    kvg_bytes result;  /* For the client; empty if there is none. */
    size_t work_bytes; /* What it cost, as the bytes that could be copied in the same time. */
} kvg_as_outcome;

/* Runs `request` on a bin's value, which is empty for a missing bin. */
typedef bool kvg_as_operation(kvg_bytes request, bool may_modify, kvg_bytes value, kvg_arena *arena,
                              kvg_as_outcome *out, kvg_error *err);

/* Lists and maps (cdt/cdt.c). Also takes [255, [step, argument, ...], request], which first follows
 * the steps down to a nested list or map. Takes time and memory in proportion to the request and
 * the value, and a sort where ranks are needed. */
kvg_as_operation kvg_as_cdt_run;

kvg_as_operation kvg_as_bits_run; /* Blobs, as strings of bits (bits.c). */
kvg_as_operation kvg_as_hll_run;  /* HyperLogLogs (hll.c). */

/* Write flags that blobs, HyperLogLogs and maps share. */
enum {
    KVG_AS_ONLY_CREATE = 1,
    KVG_AS_ONLY_UPDATE = 2,
    KVG_AS_NO_FAIL = 4, /* A write that the other flags forbid is skipped, and is no error. */
};

static inline bool kvg_as_check_work(size_t work_bytes, kvg_error *err)
{
    return work_bytes <= KVG_AS_MAX_WORK_BYTES ||
           kvg_fail(err, KVG_TOO_LARGE, "one request may work through at most %d bytes of a record",
                    KVG_AS_MAX_WORK_BYTES);
}

/* Fails if the flags' KVG_AS_ONLY_CREATE or KVG_AS_ONLY_UPDATE forbids a write to the bin. */
static inline bool kvg_as_check_bin_flags(uint64_t flags, bool exists, kvg_error *err)
{
    if (exists && flags & KVG_AS_ONLY_CREATE)
        return kvg_fail_protocol(err, KVG_AS_BIN_EXISTS, "the bin exists");
    return exists || !(flags & KVG_AS_ONLY_UPDATE) ||
           kvg_fail_protocol(err, KVG_AS_BIN_NOT_FOUND, "there is no such bin");
}

/* Leaves `request` at its arguments. */
static inline bool kvg_as_read_code(kvg_bytes *request, uint64_t *code, kvg_error *err)
{
    uint32_t count;
    return kvg_mp_check(*request, err) &&
           ((kvg_mp_read_array(request, &count) && kvg_mp_read_uint(request, code)) ||
            kvg_fail(err, KVG_INVALID, "an operation is malformed"));
}
