/* field.h: the types of tuple fields, and values as messages show them. */
#pragma once

#include "gateway/base/msgpack.h"

enum {
    KVG_TNT_EXT_DECIMAL = 1,
    KVG_TNT_EXT_UUID = 2,
    KVG_TNT_EXT_ERROR = 3,
    KVG_TNT_EXT_DATETIME = 4,
    KVG_TNT_EXT_INTERVAL = 6,
};

/* A type is the set of the kinds of value that it admits, so one type is narrower than another if
 * it is a subset. */
typedef uint32_t kvg_tnt_type;

#define KVG_TNT_KIND(mp_type) (1U << (mp_type))
enum {
    KVG_TNT_NULL = KVG_TNT_KIND(KVG_MP_NIL),
    KVG_TNT_INTEGER = KVG_TNT_KIND(KVG_MP_UINT) | KVG_TNT_KIND(KVG_MP_INT),
    KVG_TNT_DECIMAL = KVG_TNT_KIND(KVG_MP_EXT + 1),
    KVG_TNT_UUID = KVG_TNT_KIND(KVG_MP_EXT + 2),
    KVG_TNT_DATETIME = KVG_TNT_KIND(KVG_MP_EXT + 3),
    KVG_TNT_INTERVAL = KVG_TNT_KIND(KVG_MP_EXT + 4),
    KVG_TNT_DOUBLE = KVG_TNT_INTEGER | KVG_TNT_KIND(KVG_MP_FLOAT) | KVG_TNT_KIND(KVG_MP_DOUBLE),
    KVG_TNT_NUMBER = KVG_TNT_DOUBLE | KVG_TNT_DECIMAL,
    KVG_TNT_SCALAR = KVG_TNT_NUMBER | KVG_TNT_KIND(KVG_MP_BOOL) | KVG_TNT_KIND(KVG_MP_STR) |
                     KVG_TNT_KIND(KVG_MP_BIN) | KVG_TNT_UUID | KVG_TNT_DATETIME,
    KVG_TNT_ANY = 2 * KVG_TNT_INTERVAL - 1,
};

/* A type by its name. Those such as int8 are a wider one, and a range. */
typedef struct {
    const char *name;
    kvg_tnt_type type;
    int64_t least;
    uint64_t most; /* 0 if it has no range. */
} kvg_tnt_named_type;

/* NULL if there is none. */
const kvg_tnt_named_type *kvg_tnt_type_named(kvg_bytes name);
const char *kvg_tnt_type_name(kvg_tnt_type type);

/* A malformed or unknown extension is of the plain kind KVG_MP_EXT, which only `any` admits. */
kvg_tnt_type kvg_tnt_kind_of_extension(const kvg_mp_item *item);

static inline kvg_tnt_type kvg_tnt_kind_of(const kvg_mp_item *item)
{
    return item->type == KVG_MP_EXT ? kvg_tnt_kind_of_extension(item) : KVG_TNT_KIND(item->type);
}

const char *kvg_tnt_kind_name(kvg_mp_type type);

/* For a value of the type KVG_TNT_DOUBLE. */
static inline double kvg_tnt_real_of(const kvg_mp_item *item)
{
    return item->type == KVG_MP_UINT  ? (double)item->uint
           : item->type == KVG_MP_INT ? (double)item->sint
                                      : item->real;
}

enum { KVG_TNT_UUID_BYTES = 16, KVG_TNT_UUID_TEXT_BYTES = 37 };
void kvg_tnt_uuid_text(const uint8_t uuid[KVG_TNT_UUID_BYTES], char out[KVG_TNT_UUID_TEXT_BYTES]);

/* Appends a well-formed value as JSON-like text, with strings between `quote`s. It gives up, with
 * "...", once it has written about `most_bytes`. */
void kvg_tnt_print(kvg_buffer *out, kvg_bytes value, char quote, size_t most_bytes);
/* Appends what Lua's tostring gives for an extension. */
void kvg_tnt_print_extension(kvg_buffer *out, const kvg_mp_item *item);
