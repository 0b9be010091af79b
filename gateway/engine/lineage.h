/* lineage.h: whose writes a node's history is made of, by which two nodes tell whether one's is a
 * prefix of the other's, and if not, where they part.
 *
 * A node's position is the version of its last commit. Each process that commits as a primary
 * begins a tenure, with a random id, in its first commit. So a tenure has one writer and one run of
 * commits, and two histories that share it agree up to the lesser of their last positions in it,
 * whatever was crashed, copied or restored. The lineage is the catalog's record "e":
 *
 *   [cluster id, [[epoch, promoted at, id, the position before it] ...]]          oldest first */
#pragma once

#include "gateway/base/buffer.h"

enum { KVG_MAX_TENURES = 1024 }; /* Older ones are forgotten. */

/* What a promotion begins. A primary that restarts goes on with its own. */
typedef struct {
    uint64_t epoch;
    uint64_t promoted_at_us; /* Orders two promotions that did not know of each other. */
} kvg_reign;

static inline bool kvg_reign_is_later(kvg_reign a, kvg_reign b)
{
    return a.epoch != b.epoch ? a.epoch > b.epoch : a.promoted_at_us > b.promoted_at_us;
}

typedef struct {
    kvg_reign reign;
    uint64_t id;
    uint64_t follows;
} kvg_tenure;

/* Zeroed is that of a folder with no commits. */
typedef struct {
    uint64_t cluster_id;
    size_t count;
    kvg_tenure tenures[KVG_MAX_TENURES];
} kvg_lineage;

/* All that tells one history from another. */
typedef struct {
    uint64_t position;
    kvg_lineage lineage;
} kvg_pedigree;

static inline kvg_reign kvg_lineage_reign(const kvg_lineage *lineage)
{
    return lineage->count == 0 ? (kvg_reign){0} : lineage->tenures[lineage->count - 1].reign;
}

void kvg_lineage_encode(const kvg_lineage *lineage, kvg_buffer *out);
/* Reads one from the start of `in`. False if it is malformed. */
bool kvg_lineage_decode(kvg_bytes *in, kvg_lineage *out);

/* Adds a tenure after `position`, in `reign` if that is later than the lineage's own. */
void kvg_lineage_extend(kvg_lineage *lineage, kvg_reign reign, uint64_t position);

/* The last position that both have; 0 if no tenure is in both. */
uint64_t kvg_pedigree_fork(const kvg_pedigree *a, const kvg_pedigree *b);
