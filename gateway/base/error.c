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
