/* bucket_types.h: /api/riak/bucket-types, by which an operator makes Riak's bucket types while the
 * gateway runs. `kvgate bucket-type` calls it. */
#pragma once

#include "gateway/admin/api.h"
#include "gateway/config/config.h"

/* The module borrows `config`. */
kvg_api_module kvg_bucket_types_api(const kvg_config *config);
