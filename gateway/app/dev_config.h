/* dev_config.h: the configuration of `kvgate dev`: every listener, and nothing kept. */
#pragma once

#include "gateway/app/command.h"
#include "gateway/config/config.h"

extern const kvg_option kvg_dev_options[];

/* The caller ends *out with kvg_config_free. Its data_dir is NULL. */
bool kvg_dev_config(const kvg_arguments *given, kvg_config **out, kvg_error *err);
