/* The estimator is Otmar Ertl's, which needs no tables of corrections. His term for the registers
 * that are full is left out, as it would matter only near 2^64 members. */
#include "gateway/base/distinct.h"

#include <math.h>

/* What the empty registers, which are this share of all and less than 1, weigh in the estimate. */
static double weight_of_empty(double share)
{
    double sum = share;
    for (int doublings = 0; share > 0; doublings++) {
        share *= share;
        sum += ldexp(share, doublings);
    }
    return sum;
}

double kvg_distinct_estimate(const uint32_t *with_rank, size_t ranks)
{
    double used = 0, weight = 0;
    for (size_t rank = ranks - 1; rank > 0; rank--) {
        used += with_rank[rank];
        weight = (weight + with_rank[rank]) / 2;
    }
    if (used == 0)
        return 0;
    const double all = used + with_rank[0];
    return all * all / (2 * M_LN2 * (weight + all * weight_of_empty(with_rank[0] / all)));
}
