/* dev_config.h: the configuration of `kvgate dev`: every listener, and nothing kept. */
#pragma once

#include "gateway/config/config.h"

/* Each of `listens` is "NAME=ADDRESS", and moves a listener from its usual loopback port. The
 * caller ends *out with kvg_config_free. Its data_dir is NULL. */
bool kvg_dev_config(const char *const *listens, size_t listen_count, kvg_config **out,
                    kvg_error *err);
