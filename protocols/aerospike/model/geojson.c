#include "protocols/aerospike/model/geojson.h"

#include <jansson.h>
#include <math.h>

static bool is_within(const json_t *number, double bound)
{
    return json_is_number(number) && fabs(json_number_value(number)) <= bound;
}

/* Whether `json` is positions inside `depth` levels of arrays. */
static bool holds_positions(const json_t *json, unsigned depth)
{
    if (depth == 0)
        return is_within(json_array_get(json, 0), 180) && is_within(json_array_get(json, 1), 90);
    for (size_t i = 0; i < json_array_size(json); i++)
        if (!holds_positions(json_array_get(json, i), depth - 1))
            return false;
    return json_array_size(json) > 0;
}

static bool has_type(const json_t *json, const char *type)
{
    const char *actual = json_string_value(json_object_get(json, "type"));
    return actual != NULL && strcmp(actual, type) == 0;
}

static bool is_geometry(const json_t *json)
{
    const json_t *coordinates = json_object_get(json, "coordinates");
    if (has_type(json, "AeroCircle"))
        return holds_positions(json_array_get(coordinates, 0), 0) &&
               json_is_number(json_array_get(coordinates, 1));
    return (has_type(json, "Point") && holds_positions(coordinates, 0)) ||
           (has_type(json, "Polygon") && holds_positions(coordinates, 2)) ||
           (has_type(json, "MultiPolygon") && holds_positions(coordinates, 3));
}

bool kvg_as_geojson_is_valid(kvg_bytes text)
{
    json_t *json = json_loadb((const char *)text.data, text.size, 0, NULL);
    const bool valid =
        is_geometry(has_type(json, "Feature") ? json_object_get(json, "geometry") : json);
    json_decref(json);
    return valid;
}
