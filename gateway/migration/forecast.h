/* forecast.h: what the migrations of a plan would move and need, found without changing anything.
 */
#pragma once

#include <jansson.h>

#include "gateway/config/config.h"

/* Gives an array with an object for each route that has `migrate`, which the caller ends with
 * json_decref. Blocks. `engine` is not configured, and its local stores hold one record in
 * `sample_one_in`. */
bool kvg_migration_forecast(kvg_engine *engine, const kvg_config *config, uint64_t sample_one_in,
                            json_t **out, kvg_error *err);
