#include "gateway/base/log.h"

#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <time.h>

#include "gateway/base/text.h"

enum { LONGEST_MESSAGE_BYTES = 4096 };

static _Atomic kvg_log_level lowest_level = KVG_LOG_INFO;
static _Atomic kvg_log_format line_format = KVG_LOG_TEXT;

void kvg_log_set_level(kvg_log_level level)
{
    lowest_level = level;
}

void kvg_log_set_format(kvg_log_format format)
{
    line_format = format;
}

typedef struct {
    const char *name;
    kvg_bytes text;
} field;

static void put_escaped(kvg_buffer *line, const char *message)
{
    for (const uint8_t *at = (const uint8_t *)message; *at != 0; at++) {
        if (*at == '\n')
            kvg_buffer_put(line, KVG_LITERAL("\n    "));
        else if (*at < ' ' || *at == 0x7f)
            kvg_buffer_printf(line, "\\x%02x", *at);
        else
            kvg_buffer_put_byte(line, *at);
    }
}

/* `fields` say again what is in the message, so only JSON has them. */
static void write_line(const char *level, const char *message, const field *fields, size_t count)
{
    struct timespec now;
    struct tm calendar;
    char stamp[32];
    clock_gettime(CLOCK_REALTIME, &now);
    strftime(stamp, sizeof stamp, "%FT%T", gmtime_r(&now.tv_sec, &calendar));

    kvg_buffer line = {0};
    const long ms = now.tv_nsec / 1000000;
    if (line_format == KVG_LOG_TEXT) {
        kvg_buffer_printf(&line, "%s.%03ldZ %s: ", stamp, ms, level);
        put_escaped(&line, message);
    } else {
        kvg_buffer_printf(&line, "{\"time\":\"%s.%03ldZ\",\"level\":\"%s\",\"message\":", stamp, ms,
                          level);
        kvg_text_put_json_string(&line, kvg_text(message));
        for (size_t i = 0; i < count; i++) {
            kvg_buffer_printf(&line, ",\"%s\":", fields[i].name);
            kvg_text_put_json_string(&line, fields[i].text);
        }
        kvg_buffer_put_byte(&line, '}');
    }
    kvg_buffer_put_byte(&line, '\n');
    if (!line.failed)
        fwrite(line.data, 1, line.size, stderr);
    kvg_buffer_free(&line);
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
    write_line(NAMES[level], message, NULL, 0);
}

void kvg_log_audit(kvg_bytes user, const char *from, const char *act, const char *failure)
{
    char message[LONGEST_MESSAGE_BYTES];
    snprintf(message, sizeof message, "%.*s from %s: %s: %s%s", KVG_PRINT(user), from, act,
             failure != NULL ? "failed: " : "done", failure != NULL ? failure : "");
    const field fields[] = {{"user", user},
                            {"from", kvg_text(from)},
                            {"act", kvg_text(act)},
                            {"outcome", kvg_text(failure != NULL ? "failed" : "done")}};
    write_line("audit", message, fields, KVG_COUNT(fields));
}
