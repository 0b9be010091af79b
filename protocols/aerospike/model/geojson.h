/* geojson.h: what a GeoJSON bin may hold. */
#pragma once

#include "gateway/base/bytes.h"

/* Whether `text` is a Point, Polygon, MultiPolygon or AeroCircle on the globe, or a Feature with
 * one for its geometry. */
bool kvg_as_geojson_is_valid(kvg_bytes text);
