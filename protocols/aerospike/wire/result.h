/* result.h: Aerospike's result codes. A refusal carries one as its kvg_error.protocol_code. */
#pragma once

#include "gateway/base/error.h"

typedef enum {
    KVG_AS_OK = 0,
    KVG_AS_SERVER_ERROR = 1,
    KVG_AS_NOT_FOUND = 2,
    KVG_AS_GENERATION = 3,
    KVG_AS_PARAMETER = 4,
    KVG_AS_RECORD_EXISTS = 5,
    KVG_AS_BIN_EXISTS = 6,
    KVG_AS_CLUSTER_CHANGED = 7,
    KVG_AS_SERVER_FULL = 8,
    KVG_AS_TIMEOUT = 9, /* Clients mark a write that gets this as in doubt. */
    KVG_AS_UNAVAILABLE = 11,
    KVG_AS_INCOMPATIBLE_TYPE = 12,
    KVG_AS_TOO_BIG = 13,
    KVG_AS_BUSY = 14,
    KVG_AS_UNSUPPORTED = 16,
    KVG_AS_BIN_NOT_FOUND = 17,
    KVG_AS_KEY_MISMATCH = 19,
    KVG_AS_NO_NAMESPACE = 20,
    KVG_AS_BIN_NAME = 21,
    KVG_AS_FORBIDDEN = 22,
    KVG_AS_ELEMENT_NOT_FOUND = 23,
    KVG_AS_ELEMENT_EXISTS = 24,
    KVG_AS_NOT_APPLICABLE = 26,
    KVG_AS_FILTERED_OUT = 27,
    KVG_AS_SECURITY_OFF = 52,
    KVG_AS_INVALID_CREDENTIAL = 65,
    KVG_AS_EXPIRED_SESSION = 66,
    KVG_AS_NOT_AUTHENTICATED = 80,
    KVG_AS_ROLE_VIOLATION = 81,
    KVG_AS_UDF_FAILED = 100,
    KVG_AS_INVALID_GEOJSON = 160,
    KVG_AS_INDEX_EXISTS = 200,
    KVG_AS_INDEX_NOT_FOUND = 201,
    KVG_AS_INDEX_NOT_READABLE = 203,

    KVG_AS_TOO_MANY_INDEXES = 206,
    KVG_AS_QUERY_ABORTED = 210,
    KVG_AS_TOO_MANY_JOBS = 211,
} kvg_as_result;

/* The code that tells a client of `err`. */
kvg_as_result kvg_as_result_of(const kvg_error *err);

#define kvg_as_fail_unsupported(err, features)                                                     \
    kvg_fail(err, KVG_UNSUPPORTED, "%s are not supported", features)
