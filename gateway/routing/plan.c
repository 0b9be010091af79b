#include "gateway/routing/plan.h"

#include "gateway/routing/pattern.h"

const kvg_route *kvg_route_find(const kvg_route *routes, size_t count, kvg_bytes name)
{
    for (size_t i = 0; i < count; i++) {
        if (kvg_pattern_matches(kvg_text(routes[i].match), name))
            return &routes[i];
    }
    return NULL;
}
