#include "protocols/tarantool/wire/errors.h"

uint32_t kvg_tnt_error_code(const kvg_error *err)
{
    switch (err->code) {
    case KVG_PROTOCOL:
        return err->protocol_code;
    case KVG_INVALID:
    case KVG_TOO_LARGE:
    case KVG_NO_ROUTE:
        return KVG_TNT_ER_ILLEGAL_PARAMS;
    case KVG_UNSUPPORTED:
        return KVG_TNT_ER_UNSUPPORTED;
    case KVG_DENIED:
        return KVG_TNT_ER_ACCESS_DENIED;
    case KVG_READ_ONLY:
        return KVG_TNT_ER_READONLY;
    case KVG_CONFLICT:
    case KVG_TOO_OLD:
    case KVG_SCHEMA_CHANGED:
        return KVG_TNT_ER_TRANSACTION_CONFLICT;
    case KVG_FULL:
    case KVG_NO_MEMORY:
        return KVG_TNT_ER_MEMORY_ISSUE;
    case KVG_OUTCOME_UNKNOWN: /* A time-out is the one error that drivers take for "maybe". */
        return KVG_TNT_ER_TIMEOUT;
    case KVG_UNAVAILABLE: /* Drivers take this one for "nothing happened; try again". */
        return KVG_TNT_ER_LOADING;
    default:
        return KVG_TNT_ER_SYSTEM;
    }
}

kvg_tnt_label kvg_tnt_label_of(kvg_bytes text)
{
    kvg_tnt_label label;
    size_t size = KVG_MIN(text.size, sizeof label.text - 1);
    while (size > 0 && size < text.size && text.data[size] >> 6 == 2) /* Inside a character. */
        size--;
    *kvg_bytes_copy(label.text, kvg_bytes_of(text.data, size)) = '\0';
    return label;
}
