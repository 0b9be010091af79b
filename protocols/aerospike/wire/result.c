#include "protocols/aerospike/wire/result.h"

kvg_as_result kvg_as_result_of(const kvg_error *err)
{
    switch (err->code) {
    case KVG_PROTOCOL:
        return (kvg_as_result)err->protocol_code;
    case KVG_INVALID:
        return KVG_AS_PARAMETER;
    case KVG_UNSUPPORTED:
        return KVG_AS_UNSUPPORTED;
    case KVG_TOO_LARGE:
        return KVG_AS_TOO_BIG;
    case KVG_DENIED:
        return KVG_AS_ROLE_VIOLATION;
    case KVG_ABSENT:
        return KVG_AS_NOT_FOUND;
    case KVG_EXISTS:
        return KVG_AS_RECORD_EXISTS;
    case KVG_FILTERED:
        return KVG_AS_FILTERED_OUT;
    case KVG_NO_ROUTE:
        return KVG_AS_FORBIDDEN;
    case KVG_FULL:
        return KVG_AS_SERVER_FULL;
    case KVG_CONFLICT:
    case KVG_OTHER_VERSION:
    case KVG_SCHEMA_CHANGED:
        return KVG_AS_BUSY;
    case KVG_READ_ONLY:
        return KVG_AS_CLUSTER_CHANGED;
    case KVG_UNAVAILABLE:
        return KVG_AS_UNAVAILABLE;
    case KVG_TIMEOUT:
    case KVG_OUTCOME_UNKNOWN:
        return KVG_AS_TIMEOUT;
    default:
        return KVG_AS_SERVER_ERROR;
    }
}
