/* log.h: the `log` store: keys in RAM and values in the journal, so data can outgrow memory. */
#pragma once

#include "gateway/ir/store.h"

extern const kvg_store_type kvg_log_store_type;
