/* key.h: a record's stored key.
 *
 *   | partition: 2, big-endian | the digest, every bit inverted: 20 |
 *
 * A forward scan then gives whole partitions, each in the descending digest order that clients
 * resume by. These bytes are stored, so they never change. */
#pragma once

#include "protocols/aerospike/model/value.h"
#include "protocols/aerospike/wire/message.h"

enum {
    KVG_AS_PARTITION_BYTES = 2,
    KVG_AS_KEY_BYTES = KVG_AS_PARTITION_BYTES + KVG_AS_DIGEST_BYTES
};

static inline unsigned kvg_as_partition_of(const uint8_t digest[KVG_AS_DIGEST_BYTES])
{
    return kvg_load_le16(digest) % KVG_AS_PARTITIONS;
}

static inline kvg_bytes kvg_as_key_of_digest(const uint8_t digest[KVG_AS_DIGEST_BYTES],
                                             uint8_t key[KVG_AS_KEY_BYTES])
{
    kvg_store_be16(key, (uint16_t)kvg_as_partition_of(digest));
    for (size_t i = 0; i < KVG_AS_DIGEST_BYTES; i++)
        key[KVG_AS_PARTITION_BYTES + i] = (uint8_t)~digest[i];
    return kvg_bytes_of(key, KVG_AS_KEY_BYTES);
}

static inline kvg_bytes kvg_as_digest_of_key(const uint8_t key[KVG_AS_KEY_BYTES],
                                             uint8_t digest[KVG_AS_DIGEST_BYTES])
{
    for (size_t i = 0; i < KVG_AS_DIGEST_BYTES; i++)
        digest[i] = (uint8_t)~key[KVG_AS_PARTITION_BYTES + i];
    return kvg_bytes_of(digest, KVG_AS_DIGEST_BYTES);
}

/* With the digest that a client makes of an integer, a string or a blob. */
kvg_bytes kvg_as_key_make(kvg_bytes set, kvg_as_item user_key, uint8_t key[KVG_AS_KEY_BYTES]);

/* The least position above `key`. `position` may be where `key` is. */
static inline kvg_bytes kvg_as_key_after(const uint8_t key[KVG_AS_KEY_BYTES],
                                         uint8_t position[KVG_AS_KEY_BYTES + 1])
{
    memmove(position, key, KVG_AS_KEY_BYTES);
    position[KVG_AS_KEY_BYTES] = 0;
    return kvg_bytes_of(position, KVG_AS_KEY_BYTES + 1);
}
