/* pattern.h: the patterns of routes and grants. `*` matches any run of bytes, slashes included, and
 * every other byte matches itself. */
#pragma once

#include "gateway/base/bytes.h"

bool kvg_pattern_matches(kvg_bytes pattern, kvg_bytes name);
/* Whether some name that starts with `prefix` matches. */
bool kvg_pattern_reaches(kvg_bytes pattern, kvg_bytes prefix);
