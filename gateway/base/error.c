#include "gateway/base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

void kvg_error_set(kvg_error *err, kvg_code code, uint32_t protocol_code, int system_code,
                   const char *format, ...)
{
    char message[sizeof err->message];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);

    const size_t size = strlen(message);
    if (system_code != 0) {
        char reason[128];
        snprintf(message + size, sizeof message - size, ": %s",
                 strerror_r(system_code, reason, sizeof reason));
    }
    err->code = code;
    err->protocol_code = protocol_code;
    memcpy(err->message, message, strlen(message) + 1);
}

const char *kvg_code_name(kvg_code code)
{
    static const char *const NAMES[] = {
        [KVG_OK] = "ok",
        [KVG_INVALID] = "invalid",
        [KVG_UNSUPPORTED] = "unsupported",
        [KVG_TOO_LARGE] = "too_large",
        [KVG_DENIED] = "denied",
        [KVG_PROTOCOL] = "protocol",
        [KVG_ABSENT] = "absent",
        [KVG_EXISTS] = "exists",
        [KVG_OTHER_VERSION] = "other_version",
        [KVG_FILTERED] = "filtered",
        [KVG_DUPLICATE] = "duplicate",
        [KVG_CONFLICT] = "conflict",
        [KVG_TOO_OLD] = "too_old",
        [KVG_TOO_NEW] = "too_new",
        [KVG_SCHEMA_CHANGED] = "schema_changed",
        [KVG_NO_ROUTE] = "no_route",
        [KVG_FENCED] = "fenced",
        [KVG_READ_ONLY] = "read_only",
        [KVG_FULL] = "full",
        [KVG_NO_MEMORY] = "no_memory",
        [KVG_IO] = "io",
        [KVG_CORRUPT] = "corrupt",
        [KVG_UNAVAILABLE] = "unavailable",
        [KVG_TIMEOUT] = "timeout",
        [KVG_OUTCOME_UNKNOWN] = "outcome_unknown",
    };
    return NAMES[code];
}
