/* cells.h: numbers that put places which are near each other near each other.
 *
 * The cube around the globe is cut in eight, and each part again, 20 times over. That has no poles
 * or date line to treat apart, and leaves cells about 12 m wide. A cell's number is three bits for
 * each cut that leads to it, a 1, and zeros, so all that is inside a cell lies in one run of
 * numbers around its own. These numbers are stored, so they never change. */
#pragma once

#include "protocols/aerospike/model/geo/shape.h"

enum { KVG_AS_CELL_LEVELS = 20, KVG_AS_MAX_COVER_CELLS = 32 };

/* Cells that do not overlap, in ascending order, and between them hold the shape. A point has one,
 * of the smallest size. `most` is from 8 to KVG_AS_MAX_COVER_CELLS. Returns how many. */
size_t kvg_as_cells_cover(const kvg_as_shape *shape, size_t most, int64_t *out);

/* The cell that is `levels` cuts above a smallest one. */
static inline int64_t kvg_as_cell_above(int64_t smallest, unsigned levels)
{
    const int64_t marker = INT64_C(1) << 3 * levels;
    return (smallest & -marker) | marker;
}

/* The cells inside this one have numbers that differ from its own by at most this. */
static inline int64_t kvg_as_cell_spread(int64_t cell)
{
    return (cell & -cell) - 1;
}
