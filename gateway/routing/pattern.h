/* pattern.h: the patterns of routes and grants. `*` matches any run of bytes, slashes included, and
 * every other byte matches itself. */
#pragma once

#include "gateway/base/bytes.h"

bool kvg_pattern_matches(kvg_bytes pattern, kvg_bytes name);
/* Whether every name that starts with `prefix` matches. */
bool kvg_pattern_covers(kvg_bytes pattern, kvg_bytes prefix);
/* Whether some name that starts with `prefix` matches. */
bool kvg_pattern_reaches(kvg_bytes pattern, kvg_bytes prefix);
