/* set_name.h: a set's name as a collection's, aerospike/NAMESPACE/SET. The records that have no set
 * are in aerospike/NAMESPACE/. */
#pragma once

#include "gateway/base/bytes.h"
#include "gateway/base/error.h"

#define KVG_AS_PREFIX "aerospike/"

enum { KVG_AS_MAX_NAMESPACE_BYTES = 31, KVG_AS_MAX_SET_BYTES = 63 };

typedef struct {
    size_t set_at; /* Where the set starts in `text`. */
    size_t size;
    uint8_t text[sizeof KVG_AS_PREFIX + KVG_AS_MAX_NAMESPACE_BYTES + KVG_AS_MAX_SET_BYTES];
} kvg_as_set_name;

static inline kvg_bytes kvg_as_set_name_bytes(const kvg_as_set_name *name)
{
    return kvg_bytes_of(name->text, name->size);
}

static inline kvg_bytes kvg_as_set_name_namespace(const kvg_as_set_name *name)
{
    return kvg_bytes_after(kvg_bytes_of(name->text, name->set_at - 1), sizeof KVG_AS_PREFIX - 1);
}

static inline kvg_bytes kvg_as_set_name_set(const kvg_as_set_name *name)
{
    return kvg_bytes_after(kvg_as_set_name_bytes(name), name->set_at);
}
