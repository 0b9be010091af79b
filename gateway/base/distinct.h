/* distinct.h: how many distinct members a HyperLogLog has seen, whatever its hash and layout. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* `with_rank[r]`, for each r below `ranks`, is how many registers hold r; 0 is the empty ones. */
double kvg_distinct_estimate(const uint32_t *with_rank, size_t ranks);
