/* advice.h: what is valid in a configuration, but unlikely to be what its writer meant. */
#pragma once

#include "gateway/config/config.h"

/* Calls `tell` with each sentence, which starts "FILE:LINE:COLUMN: " and lasts for the call. */
void kvg_advice_give(const kvg_config *config, void (*tell)(const char *sentence));
/* A `tell` that logs a warning. */
void kvg_advice_log(const char *sentence);
