/* ring_internal.h: what the ring's files share. */
#pragma once

#include "backends/partition/partition.h"

enum { KVG_RING_MOST_MEMBERS = 128, KVG_RING_MOST_REPLICAS = 8 /* Of one member. */ };

/* traits.members has the members in order of name, and then the replicas of each in turn, also by
 * name. So the order in the YAML leaves no trace. */
typedef struct {
    kvg_store_traits traits;
    size_t member_count;
    /* The replicas of member i are from position replicas_at[i] up to replicas_at[i + 1]. */
    size_t replicas_at[KVG_RING_MOST_MEMBERS + 1];
} kvg_ring_settings;

/* settings.c */
bool kvg_ring_configure(const kvg_setting *section, kvg_arena *arena, const void **settings,
                        kvg_error *err);
void kvg_ring_describe(const void *settings, kvg_arena *arena, const char **out);
bool kvg_ring_check_reload(const kvg_ring_settings *old, const kvg_ring_settings *new,
                           kvg_error *err);

typedef struct {
    uint64_t hash;
    size_t member;
} kvg_ring_point;

typedef struct {
    _Atomic size_t busy;            /* Gets in progress. */
    _Atomic uint64_t rest_until_us; /* After a failure. */
    atomic_bool verified;           /* It was seen to copy its member, and has not failed since. */
    atomic_bool reported;           /* The log has its present failure. */
} kvg_ring_replica;

typedef struct {
    kvg_partition partition;
    kvg_arena arena; /* Of all that it points to. */
    kvg_ring_settings settings;
    kvg_ring_point *points; /* In order of hash. */
    size_t point_count;
    kvg_ring_replica *replicas;  /* By position among the stores; the members' are unused. */
    kvg_table *membership_table; /* A handle of the partition. */
    _Atomic uint64_t id;         /* What the members have recorded; 0 until a probe has read it. */
} kvg_ring;

/* membership.c. Each fails with KVG_INVALID, saying what disagrees, or KVG_UNAVAILABLE. */

/* Checks that the members are the ones that the data was spread over, or enrols empty ones. */
bool kvg_ring_check_members(kvg_ring *ring, kvg_error *err);
/* Checks that the store at `position` is a copy of `member`. */
bool kvg_ring_check_replica(kvg_ring *ring, size_t position, size_t member, kvg_arena *arena,
                            kvg_error *err);
