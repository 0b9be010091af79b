#include "protocols/aerospike/model/likeness.h"

#include <stdlib.h>

#include "gateway/base/hash_set.h"
#include "protocols/aerospike/model/value.h"

static uint64_t mix(uint64_t hash, uint64_t number)
{
    return kvg_hash(kvg_bytes_of(&number, sizeof number), hash);
}

/* Item by item, as a result may be no value that could be stored. */
static uint64_t mix_packed(uint64_t hash, kvg_bytes packed)
{
    for (kvg_mp_item item; kvg_mp_next(&packed, &item);) {
        const kvg_mp_type type = item.type == KVG_MP_FLOAT ? KVG_MP_DOUBLE
                                 : item.type == KVG_MP_BIN ? KVG_MP_STR
                                                           : item.type;
        hash = mix(hash, type);
        if (type == KVG_MP_STR || type == KVG_MP_EXT)
            hash =
                kvg_hash(item.bytes, type == KVG_MP_EXT ? mix(hash, (uint8_t)item.ext_type) : hash);
        else if (type == KVG_MP_ARRAY || type == KVG_MP_MAP)
            hash = mix(hash, item.count);
        else if (type != KVG_MP_NIL)
            hash = mix(hash, type == KVG_MP_BOOL ? item.boolean : item.uint);
    }
    return kvg_hash(packed, hash);
}

static kvg_bytes text_of_geojson(kvg_bytes particle)
{
    enum { HEAD_BYTES = 3 }; /* Flags, and a count of 8-byte cells. */
    const size_t skipped =
        particle.size < HEAD_BYTES ? 0 : HEAD_BYTES + 8 * (size_t)kvg_load_be16(particle.data + 1);
    return kvg_bytes_after(particle, KVG_MIN(skipped, particle.size));
}

bool kvg_as_likeness_add(kvg_as_likeness *likeness, const kvg_as_message *row, bool expires,
                         kvg_error *err)
{
    uint64_t hash = kvg_hash(row->digest, (uint64_t)row->generation << 1 | expires);
    kvg_as_op op;
    for (kvg_bytes ops = row->ops; kvg_as_op_next(&ops, &op);) {
        const uint8_t type = op.particle_type;
        hash = kvg_hash(op.name, mix(hash, type));
        hash = type == KVG_AS_LIST || type == KVG_AS_MAP
                   ? mix_packed(hash, op.particle)
                   : kvg_hash(type == KVG_AS_GEOJSON ? text_of_geojson(op.particle) : op.particle,
                              hash);
    }
    likeness->rows =
        kvg_arena_extend(likeness->arena, likeness->rows, likeness->count, sizeof hash, err);
    if (likeness->rows == NULL)
        return false;
    likeness->rows[likeness->count++] = hash;
    return true;
}

static int compare_hashes(const void *a, const void *b)
{
    return memcmp(a, b, sizeof(uint64_t));
}

void kvg_as_likeness_put(kvg_as_likeness *likeness, kvg_buffer *out)
{
    kvg_buffer_put_byte(out, (uint8_t)likeness->result);
    if (likeness->result != KVG_AS_OK || likeness->count == 0)
        return;
    qsort(likeness->rows, likeness->count, sizeof *likeness->rows, compare_hashes);
    for (size_t i = 0; i < likeness->count; i++)
        if (i == 0 || likeness->rows[i] != likeness->rows[i - 1])
            kvg_buffer_put_be64(out, likeness->rows[i]);
}
