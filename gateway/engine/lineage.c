#include "gateway/engine/lineage.h"

#include <stdlib.h>

#include "gateway/base/msgpack.h"

enum { TENURE_FIELDS = 4 };

void kvg_lineage_encode(const kvg_lineage *lineage, kvg_buffer *out)
{
    kvg_mp_put_array(out, 2);
    kvg_mp_put_uint(out, lineage->cluster_id);
    kvg_mp_put_array(out, lineage->count);
    for (const kvg_tenure *at = lineage->tenures; at < lineage->tenures + lineage->count; at++) {
        kvg_mp_put_array(out, TENURE_FIELDS);
        kvg_mp_put_uint(out, at->reign.epoch);
        kvg_mp_put_uint(out, at->reign.promoted_at_us);
        kvg_mp_put_uint(out, at->id);
        kvg_mp_put_uint(out, at->follows);
    }
}

bool kvg_lineage_decode(kvg_bytes *in, kvg_lineage *out)
{
    uint32_t fields, count;
    out->count = 0;
    if (!kvg_mp_read_array(in, &fields) || fields != 2 || !kvg_mp_read_uint(in, &out->cluster_id) ||
        !kvg_mp_read_array(in, &count) || count > KVG_MAX_TENURES)
        return false;
    for (kvg_tenure *at = out->tenures; at < out->tenures + count; at++) {
        if (!kvg_mp_read_array(in, &fields) || fields != TENURE_FIELDS ||
            !kvg_mp_read_uint(in, &at->reign.epoch) ||
            !kvg_mp_read_uint(in, &at->reign.promoted_at_us) || !kvg_mp_read_uint(in, &at->id) ||
            !kvg_mp_read_uint(in, &at->follows))
            return false;
    }
    out->count = count;
    return true;
}

static uint64_t random_id(void)
{
    uint64_t id;
    arc4random_buf(&id, sizeof id);
    return id | 1;
}

void kvg_lineage_extend(kvg_lineage *lineage, kvg_reign reign, uint64_t position)
{
    const kvg_reign own =
        lineage->count == 0 ? (kvg_reign){.epoch = 1} : kvg_lineage_reign(lineage);
    if (lineage->count == 0)
        lineage->cluster_id = random_id();
    if (lineage->count == KVG_MAX_TENURES)
        memmove(lineage->tenures, lineage->tenures + 1, --lineage->count * sizeof(kvg_tenure));
    lineage->tenures[lineage->count++] =
        (kvg_tenure){kvg_reign_is_later(reign, own) ? reign : own, random_id(), position};
}

static uint64_t end_of_tenure(const kvg_pedigree *pedigree, size_t at)
{
    const kvg_lineage *lineage = &pedigree->lineage;
    return at + 1 < lineage->count ? lineage->tenures[at + 1].follows : pedigree->position;
}

uint64_t kvg_pedigree_fork(const kvg_pedigree *a, const kvg_pedigree *b)
{
    for (size_t in_a = a->lineage.count; in_a-- > 0;) {
        for (size_t in_b = b->lineage.count; in_b-- > 0;) {
            if (a->lineage.tenures[in_a].id == b->lineage.tenures[in_b].id)
                return KVG_MIN(end_of_tenure(a, in_a), end_of_tenure(b, in_b));
        }
    }
    return 0;
}
