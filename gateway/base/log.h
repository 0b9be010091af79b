/* log.h: one line for the operator, on standard error. Any thread may log. */
#pragma once

#include "gateway/base/bytes.h"
#include "gateway/base/error.h"

typedef enum { KVG_LOG_DEBUG, KVG_LOG_INFO, KVG_LOG_WARNING, KVG_LOG_ERROR } kvg_log_level;
typedef enum { KVG_LOG_TEXT, KVG_LOG_JSON } kvg_log_format;

/* Lines below `level` are dropped. It starts as KVG_LOG_INFO. */
void kvg_log_set_level(kvg_log_level level);
void kvg_log_set_format(kvg_log_format format);

/* In text, control characters are escaped and further lines indented, so that a client's text
 * cannot pass for a line of ours. */
void kvg_log(kvg_log_level level, const char *format, ...) KVG_PRINTF(2);

/* An administrative act, which is logged at every level. `failure` is NULL if it was done. */
void kvg_log_audit(kvg_bytes user, const char *from, const char *act, const char *failure);
