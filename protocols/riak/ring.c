#include "protocols/riak/ring.h"

#include <xxhash.h>

bool kvg_riak_preflist_of(kvg_riak_bucket *bucket, kvg_bytes key, kvg_riak_preflist *out,
                          kvg_error *err)
{
    if (!kvg_riak_load_props(bucket, err))
        return false;
    const uint64_t first = XXH3_64bits_withSeed(
        key.data, key.size, XXH3_64bits(bucket->collection.data, bucket->collection.size));
    out->count = KVG_MIN(bucket->props.n_val, (uint32_t)KVG_RIAK_PARTITIONS);
    for (size_t i = 0; i < out->count; i++)
        out->partitions[i] = (uint8_t)((first + i) % KVG_RIAK_PARTITIONS);
    return true;
}
