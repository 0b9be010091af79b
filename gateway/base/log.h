/* log.h: one line for the operator, on standard error. Any thread may log. */
#pragma once

#include "gateway/base/error.h"

typedef enum { KVG_LOG_DEBUG, KVG_LOG_INFO, KVG_LOG_WARNING, KVG_LOG_ERROR } kvg_log_level;

/* Lines below `level` are dropped. It starts as KVG_LOG_INFO. */
void kvg_log_set_level(kvg_log_level level);

/* Control characters are escaped and further lines indented, so that a client's text cannot pass
 * for a line of ours. */
void kvg_log(kvg_log_level level, const char *format, ...) KVG_PRINTF(2);
