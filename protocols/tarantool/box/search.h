/* search.h: a SELECT on a BITSET or an RTREE, as scans of the terms that model/shape.h describes.
 */
#pragma once

#include "protocols/tarantool/box/statement.h"

bool kvg_tnt_search(const kvg_tnt_context *context, const kvg_tnt_target *target,
                    const kvg_tnt_index *index, const kvg_tnt_request *request,
                    kvg_tnt_read_mode mode, kvg_tnt_answer *out, kvg_error *err);
