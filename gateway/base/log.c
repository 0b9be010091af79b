#include "gateway/base/log.h"

#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <time.h>

#include "gateway/base/buffer.h"

enum { LONGEST_MESSAGE_BYTES = 4096 };

static _Atomic kvg_log_level lowest_level = KVG_LOG_INFO;

void kvg_log_set_level(kvg_log_level level)
{
    lowest_level = level;
}

void kvg_log(kvg_log_level level, const char *format, ...)
{
    static const char *const NAMES[] = {"debug", "info", "warning", "error"};
    if (level < lowest_level)
        return;

    char message[LONGEST_MESSAGE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);

    struct timespec now;
    struct tm calendar;
    char stamp[32];
    clock_gettime(CLOCK_REALTIME, &now);
    strftime(stamp, sizeof stamp, "%FT%T", gmtime_r(&now.tv_sec, &calendar));

    kvg_buffer line = {0};
    kvg_buffer_printf(&line, "%s.%03ldZ %s: ", stamp, now.tv_nsec / 1000000, NAMES[level]);
    for (const uint8_t *at = (const uint8_t *)message; *at != 0; at++) {
        if (*at == '\n')
            kvg_buffer_put(&line, KVG_LITERAL("\n    "));
        else if (*at < ' ' || *at == 0x7f)
            kvg_buffer_printf(&line, "\\x%02x", *at);
        else
            kvg_buffer_put_byte(&line, *at);
    }
    kvg_buffer_put_byte(&line, '\n');
    if (!line.failed)
        fwrite(line.data, 1, line.size, stderr);
    kvg_buffer_free(&line);
}
