/* A partition whose members each own the arcs that end at their points on a circle of hashes. Where
 * a key lives is stored state: the hashes and the count of points never change. */
#include "backends/ring/ring.h"

#include <stdlib.h>
#include <xxhash.h>

#include "backends/ring/ring_internal.h"
#include "gateway/base/clock.h"
#include "gateway/base/log.h"

enum {
    POINTS_A_MEMBER = 1024, /* Shares then deviate by about 3%. */
    REPLICA_REST_US = 500 * 1000,
};

/* ---- The circle ---- */

static int by_hash(const void *a, const void *b)
{
    const kvg_ring_point *left = a, *right = b;
    if (left->hash != right->hash)
        return left->hash < right->hash ? -1 : 1;
    return (left->member > right->member) - (left->member < right->member);
}

static bool place_points(kvg_ring *self, kvg_error *err)
{
    self->point_count = self->settings.member_count * POINTS_A_MEMBER;
    self->points = KVG_NEW(&self->arena, kvg_ring_point, self->point_count, err);
    if (self->points == NULL)
        return false;
    for (size_t i = 0; i < self->point_count; i++) {
        const size_t member = i / POINTS_A_MEMBER;
        const char *name = self->settings.traits.members[member];
        const uint64_t number = htobe64(i % POINTS_A_MEMBER);
        self->points[i] = (kvg_ring_point){
            XXH3_64bits_withSeed(&number, sizeof number, XXH3_64bits(name, strlen(name))), member};
    }
    qsort(self->points, self->point_count, sizeof *self->points, by_hash);
    return true;
}

static size_t pick(const kvg_partition *partition, uint64_t table_id, kvg_bytes key)
{
    const kvg_ring *self = (const kvg_ring *)partition;
    const uint64_t hash = XXH3_64bits_withSeed(key.data, key.size, table_id);
    size_t low = 0, high = self->point_count;
    while (low < high) {
        const size_t middle = low + (high - low) / 2;
        if (self->points[middle].hash < hash)
            low = middle + 1;
        else
            high = middle;
    }
    return self->points[low == self->point_count ? 0 : low].member;
}

/* ---- Replicas ---- */

/* The position of the least busy one that is neither resting nor in the mask `tried`, or 0. Equals
 * take turns. */
static size_t choose_replica(const kvg_ring *self, size_t member, unsigned *tried)
{
    static _Thread_local size_t turns[KVG_RING_MOST_MEMBERS];
    const size_t first = self->settings.replicas_at[member],
                 count = self->settings.replicas_at[member + 1] - first, turn = turns[member]++;
    size_t chosen = 0, least_busy = SIZE_MAX;
    for (size_t i = 0; i < count; i++) {
        const size_t offset = (turn + i) % count;
        const kvg_ring_replica *replica = &self->replicas[first + offset];
        const size_t busy = replica->busy;
        if ((*tried >> offset & 1) == 0 && busy < least_busy &&
            (replica->verified || replica->rest_until_us <= kvg_monotonic_us())) {
            chosen = first + offset;
            least_busy = busy;
        }
    }
    if (chosen != 0)
        *tried |= 1U << (chosen - first);
    return chosen;
}

static void note_outcome(kvg_ring *self, size_t position, const kvg_error *failure)
{
    kvg_ring_replica *replica = &self->replicas[position];
    const char *name = self->settings.traits.members[position];
    replica->busy--;
    if (failure != NULL) {
        replica->rest_until_us = kvg_monotonic_us() + REPLICA_REST_US;
        replica->verified = false;
        if (!atomic_exchange(&replica->reported, true))
            kvg_log(KVG_LOG_WARNING, "the replica '%s' is out of use: %s", name, failure->message);
    } else if (!replica->verified) {
        replica->verified = true;
        if (atomic_exchange(&replica->reported, false))
            kvg_log(KVG_LOG_INFO, "the replica '%s' is in use again", name);
    }
}

static bool get(kvg_table *table, kvg_bytes key, kvg_get_request request, kvg_arena *arena,
                kvg_record *out, kvg_error *err)
{
    kvg_ring *self = (kvg_ring *)table->store;
    const size_t member = kvg_partition_owner(table, key);
    kvg_table *part;
    unsigned tried = 0;
    for (size_t at; request.may_be_stale && (at = choose_replica(self, member, &tried)) != 0;) {
        kvg_ring_replica *replica = &self->replicas[at];
        replica->busy++;
        const bool ok =
            (replica->verified || kvg_ring_check_replica(self, at, member, arena, err)) &&
            kvg_partition_part(table, at, &part, err) &&
            part->store->calls->get(part, key, request, arena, out, err);
        note_outcome(self, at, ok ? NULL : err);
        if (ok)
            return true;
    }
    return kvg_partition_part(table, member, &part, err) &&
           part->store->calls->get(part, key, request, arena, out, err);
}

/* ---- The store ---- */

static bool open_table(kvg_store *store, uint64_t id, kvg_table **out, kvg_error *err)
{
    /* Only an outer ring asks for this one. */
    if (id == KVG_MEMBERSHIP_TABLE)
        return kvg_fail(err, KVG_INVALID, "a ring cannot be a member of a ring");
    return kvg_partition_open_table(store, id, out, err);
}

static bool list_tables(kvg_store *store, kvg_arena *arena, kvg_table ***out, size_t *count,
                        kvg_error *err)
{
    if (!kvg_partition_list_tables(store, arena, out, count, err))
        return false;
    if (*count > 0 && (*out)[*count - 1]->id == KVG_MEMBERSHIP_TABLE)
        --*count;
    return true;
}

static bool probe(kvg_store *store, kvg_error *err)
{
    return kvg_partition_probe(store, err) && kvg_ring_check_members((kvg_ring *)store, err);
}

static bool accepts(const kvg_store *store, const void *settings, kvg_error *err)
{
    return kvg_ring_check_reload(&((const kvg_ring *)store)->settings, settings, err);
}

/* What may change, the lease, is the engine's. */
static void reconfigure(kvg_store *store, const void *settings)
{
}

static void close_store(kvg_store *store)
{
    kvg_ring *self = (kvg_ring *)store;
    kvg_partition_free(&self->partition);
    kvg_arena_free(&self->arena);
    free(self);
}

static bool copy_members(kvg_ring *self, const kvg_store_env *env, kvg_error *err)
{
    kvg_store_traits *traits = &self->settings.traits;
    const char **names = KVG_NEW(&self->arena, const char *, traits->member_count, err);
    kvg_store **stores = KVG_NEW(&self->arena, kvg_store *, traits->member_count, err);
    self->replicas = KVG_NEW(&self->arena, kvg_ring_replica, traits->member_count, err);
    if (names == NULL || stores == NULL || self->replicas == NULL)
        return false;
    for (size_t i = 0; i < traits->member_count; i++) {
        stores[i] = env->members[i];
        names[i] = kvg_arena_printf(&self->arena, err, "%s", traits->members[i]);
        if (names[i] == NULL)
            return false;
    }
    traits->members = names;
    self->partition.members = stores;
    return true;
}

static bool open_store(const kvg_store_env *env, const void *settings, kvg_store **out,
                       kvg_error *err)
{
    static const kvg_store_calls CALLS = {
        .open_table = open_table,
        .drop_table = kvg_partition_drop_table,
        .list_tables = list_tables,
        .measure = kvg_partition_measure,
        .get = get,
        .scan = kvg_partition_scan,
        .commit = kvg_partition_commit,
        .shard_of = kvg_partition_shard_of,
        .fence = kvg_partition_fence,
        .probe = probe,
        .interruptions = kvg_partition_interruptions,
        .reconfigure = reconfigure,
        .accepts = accepts,
        .close = close_store,
    };
    kvg_ring *self = calloc(1, sizeof *self);
    if (self == NULL)
        return kvg_fail_memory(err);
    self->settings = *(const kvg_ring_settings *)settings;
    self->partition = (kvg_partition){
        .base.calls = &CALLS,
        .members = env->members,
        .member_count = self->settings.member_count,
        .spare_count = self->settings.traits.member_count - self->settings.member_count,
        .pick = pick,
    };
    kvg_partition_init(&self->partition);
    kvg_store *store = &self->partition.base;
    if (!copy_members(self, env, err) || !place_points(self, err) ||
        !kvg_partition_open_table(store, KVG_MEMBERSHIP_TABLE, &self->membership_table, err)) {
        close_store(store);
        return false;
    }
    *out = store;
    return true;
}

const kvg_store_type kvg_ring_store_type = {"ring", kvg_ring_configure, kvg_ring_describe,
                                            .open = open_store};
