/* record.h: what is stored, and how it is addressed.
 *
 * A record is a key, a MessagePack value and a header. Keys are compared as bytes and nothing else
 * (key.h makes such keys). A record also has a term in each secondary index that covers it, and its
 * position in that index is the term followed by the key. In the primary index, the position is
 * the key. */
#pragma once

#include "gateway/base/bytes.h"
#include "gateway/base/error.h"

enum {
    KVG_MAX_KEY_BYTES = 32000,
    KVG_MAX_TERM_BYTES = 32000,
    KVG_MAX_TERMS = 65535, /* Of one record. */
    /* A protocol's own framing fits around 16 MiB of user data. */
    KVG_MAX_VALUE_BYTES = 17 * 1024 * 1024,
    KVG_MAX_COMMIT_BYTES = 512 * 1024 * 1024,
};

typedef struct {
    uint64_t version;       /* Of the commit that wrote it. Never 0, never reused. */
    uint64_t expires_at_us; /* Since 1970; 0 is never. */
    uint32_t generation;    /* 1 when created, then 1 more a write. Skips 0 when it wraps. */
    kvg_bytes value;
} kvg_record;

static inline bool kvg_record_expired(const kvg_record *record, uint64_t now_us)
{
    return record->expires_at_us != 0 && record->expires_at_us <= now_us;
}

/* A model numbers its secondary indexes from KVG_FIRST_INDEX, and never gives a collection's
 * number a second meaning. */
enum { KVG_PRIMARY_INDEX = 0, KVG_EXPIRY_INDEX = 1, KVG_FIRST_INDEX = 2 };

/* No term of an index is a proper prefix of another, which key.h's encodings ensure. */
typedef struct {
    uint32_t index;
    bool unique; /* No other record may hold this term. */
    kvg_bytes bytes;
} kvg_term;

static inline int kvg_term_compare(const kvg_term *a, const kvg_term *b)
{
    return a->index != b->index ? (a->index < b->index ? -1 : 1)
                                : kvg_bytes_compare(a->bytes, b->bytes);
}

/* Fails with KVG_TOO_LARGE, naming what is past the limits above. */
bool kvg_record_check_limits(kvg_bytes key, kvg_bytes value, const kvg_term *terms,
                             size_t term_count, kvg_error *err);

/* The positions from `begin` up to but excluding `end`. */
typedef struct {
    kvg_bytes begin;
    kvg_bytes end;
    bool endless; /* `end` is ignored. */
} kvg_range;

#define KVG_WHOLE_RANGE ((kvg_range){.endless = true})

static inline bool kvg_range_ends_after(const kvg_range *range, kvg_bytes position)
{
    return range->endless || kvg_bytes_compare(position, range->end) < 0;
}

static inline bool kvg_range_contains(const kvg_range *range, kvg_bytes position)
{
    return kvg_bytes_compare(range->begin, position) <= 0 && kvg_range_ends_after(range, position);
}

static inline bool kvg_range_is_empty(const kvg_range *range)
{
    return !kvg_range_ends_after(range, range->begin);
}

/* Leaves in `range` what `other` has too, whose bytes it may then borrow. */
static inline void kvg_range_narrow(kvg_range *range, const kvg_range *other)
{
    if (kvg_bytes_compare(other->begin, range->begin) > 0)
        range->begin = other->begin;
    if (!other->endless && kvg_range_ends_after(range, other->end))
        *range = (kvg_range){range->begin, other->end, false};
}

typedef struct {
    kvg_bytes position;
    kvg_bytes key; /* The end of `position`. */
    kvg_record record;
} kvg_row;
