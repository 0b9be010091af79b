#include "protocols/aerospike/model/geo/cells.h"

#include <math.h>

/* Makes up for sines and cosines that differ in their last bit between machines. */
#define SLACK 1e-9

typedef struct {
    int64_t path;
    double middle[3];
} cube;

/* `half` is half the width of the part. */
static cube part_of(const cube *whole, unsigned number, double half)
{
    cube part = {.path = whole->path << 3 | number};
    for (unsigned axis = 0; axis < 3; axis++)
        part.middle[axis] = whole->middle[axis] + (number >> axis & 1 ? half : -half);
    return part;
}

/* Whether the cube has some of the globe's surface, and some of what is in reach of `centre`. */
static bool is_touched(const cube *part, double half, const double centre[3], double reach)
{
    double to_centre = 0, nearest = 0, farthest = 0;
    for (unsigned axis = 0; axis < 3; axis++) {
        const double gap = fmax(fabs(part->middle[axis] - centre[axis]) - half, 0);
        const double out = fabs(part->middle[axis]);
        to_centre += gap * gap;
        nearest += (out - half) * (out - half);
        farthest += (out + half) * (out + half);
    }
    return to_centre <= reach * reach && nearest <= 1 + SLACK && farthest >= 1 - SLACK;
}

static int64_t number_of(const cube *cell, unsigned level)
{
    return (cell->path << 1 | 1) << 3 * (KVG_AS_CELL_LEVELS - level);
}

static int64_t smallest_around(const double place[3])
{
    cube cell = {0};
    double half = 1;
    for (unsigned level = 0; level < KVG_AS_CELL_LEVELS; level++) {
        unsigned number = 0;
        for (unsigned axis = 0; axis < 3; axis++)
            number |= (unsigned)(place[axis] >= cell.middle[axis]) << axis;
        cell = part_of(&cell, number, half /= 2);
    }
    return number_of(&cell, KVG_AS_CELL_LEVELS);
}

size_t kvg_as_cells_cover(const kvg_as_shape *shape, size_t most, int64_t *out)
{
    const double centre[3] = {shape->centre.x, shape->centre.y, shape->centre.z};
    if (shape->is_point) {
        out[0] = smallest_around(centre);
        return 1;
    }

    cube cells[KVG_AS_MAX_COVER_CELLS] = {0}, finer[8 * KVG_AS_MAX_COVER_CELLS];
    size_t count = 1;
    unsigned level = 0;
    for (; level < KVG_AS_CELL_LEVELS; level++) {
        const double half = ldexp(0.5, -(int)level);
        size_t finer_count = 0;
        for (size_t i = 0; i < 8 * count; i++) {
            finer[finer_count] = part_of(&cells[i / 8], i % 8, half);
            finer_count += is_touched(&finer[finer_count], half, centre, shape->reach + SLACK);
        }
        if (finer_count > most)
            break;
        count = finer_count;
        memcpy(cells, finer, count * sizeof *cells);
    }
    for (size_t i = 0; i < count; i++)
        out[i] = number_of(&cells[i], level);
    return count;
}
