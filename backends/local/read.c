/* Gets and scans. */
#include "backends/local/local_internal.h"
#include "gateway/ir/key.h"
#include "gateway/net/fiber.h"

enum { PREFETCH_GROUP = 64 };

/* A lookup misses the cache three times in a row: set, slot, value. Taking each step for the whole
 * group before the next lets the misses overlap. */
static void prefetch_group(kvg_local_store *store, const kvg_lookup *lookups, size_t count)
{
    kvg_hash_probe probes[PREFETCH_GROUP];
    const kvg_local_slot *slots[PREFETCH_GROUP];
    for (size_t i = 0; i < count; i++) {
        probes[i] = kvg_hash_probe_start(&store->slots_by_hash,
                                         kvg_hash(lookups[i].key, lookups[i].table->id));
        __builtin_prefetch((const void *)kvg_hash_probe_slot(&probes[i]));
    }
    for (size_t i = 0; i < count; i++)
        __builtin_prefetch(slots[i] = kvg_hash_probe_next(&probes[i]));
    const kvg_local_value *values[PREFETCH_GROUP];
    for (size_t i = 0; i < count; i++) {
        if ((values[i] = slots[i] == NULL ? NULL : slots[i]->value) != NULL)
            kvg_prefetch_block(values[i]);
    }
    /* Postings come before the bytes, and push them past what was asked for. */
    for (size_t i = 0; count > 0 && values[0] != NULL && values[0]->indexed && i < count; i++) {
        if (values[i] != NULL)
            kvg_prefetch_block(kvg_local_payload(values[i]));
    }
}

void kvg_local_prefetch(kvg_store *base, const kvg_lookup *lookups, size_t count)
{
    kvg_local_store *store = (kvg_local_store *)base;
    kvg_pin *pin = kvg_reclaimer_pin(&store->local->reclaimer);
    for (size_t done = 0; done < count; done += PREFETCH_GROUP)
        prefetch_group(store, lookups + done, KVG_MIN(count - done, (size_t)PREFETCH_GROUP));
    kvg_reclaimer_unpin(pin);
}

/* The values that were not in the page cache. */
typedef struct {
    kvg_journal *journal;
    struct cold_read {
        kvg_place place;
        void *into;
        size_t size;
    } * reads;
    size_t count;
    bool failed;
    kvg_error *err;
} cold_reads;

static void read_cold(void *argument)
{
    cold_reads *cold = argument;
    for (const struct cold_read *read = cold->reads;
         read < cold->reads + cold->count && !cold->failed; read++)
        cold->failed =
            !kvg_journal_read(cold->journal, read->place, read->into, read->size, cold->err);
}

/* Parks if there is any. The caller's pin keeps the segments open meanwhile. */
static bool finish_cold_reads(cold_reads *cold)
{
    if (cold->count > 0)
        kvg_fiber_offload(read_cold, cold);
    return !cold->failed;
}

static inline bool copy_record(const kvg_local_value *value, bool with_value, kvg_arena *arena,
                               cold_reads *cold, kvg_record *out)
{
    *out = kvg_local_record(value);
    if (!with_value) {
        out->value = (kvg_bytes){0};
        return true;
    }
    if (!value->on_disk)
        return kvg_arena_copy(arena, out->value, &out->value, cold->err);

    const struct cold_read read = {*(const kvg_place *)kvg_local_payload(value),
                                   kvg_arena_alloc(arena, value->size, cold->err), value->size};
    out->value.data = read.into;
    if (read.into == NULL)
        return false;
    if (kvg_journal_read_cached(cold->journal, read.place, read.into, read.size))
        return true;
    cold->reads = kvg_arena_extend(arena, cold->reads, cold->count, sizeof read, cold->err);
    if (cold->reads == NULL)
        return false;
    cold->reads[cold->count++] = read;
    return true;
}

bool kvg_local_get(kvg_table *table, kvg_bytes key, kvg_get_request request, kvg_arena *arena,
                   kvg_record *out, kvg_error *err)
{
    kvg_local *local = kvg_local_store_of(table)->local;
    const uint64_t hash = kvg_hash(key, table->id);
    kvg_pin *pin = kvg_reclaimer_pin(&local->reclaimer);
    const kvg_local_slot *slot = kvg_local_find((kvg_local_table *)table, key, hash);
    const kvg_local_value *value = slot == NULL ? NULL : slot->value;
    bool ok = true;
    if (kvg_local_is_catalog(table) && (value == NULL || kvg_local_is_pack(value))) {
        pthread_rwlock_wrlock(&local->lock);
        ok = kvg_local_unpack_key((kvg_local_table *)table, key, arena, err);
        slot = kvg_local_find((kvg_local_table *)table, key, hash);
        value = slot == NULL ? NULL : slot->value;
        pthread_rwlock_unlock(&local->lock);
    }
    /* Having seen one write of a commit, the caller must find all the others. */
    if (local->publishing_many) {
        pthread_rwlock_rdlock(&local->lock);
        pthread_rwlock_unlock(&local->lock);
    }
    cold_reads cold = {.journal = local->journal, .err = err};
    if (value == NULL || !ok)
        *out = (kvg_record){0};
    else
        ok = copy_record(value, request.with_value, arena, &cold, out) && finish_cold_reads(&cold);
    kvg_reclaimer_unpin(pin);
    return ok;
}

typedef struct {
    const kvg_keyed *position;
    const kvg_local_slot *slot;
    const kvg_local_value *value;
} sighting;

/* Under the lock. Each loop takes one step for all the rows, so that their cache misses overlap. */
static size_t gather(kvg_tree_walk *walk, bool by_posting, sighting *seen, size_t most)
{
    size_t count = 0;
    while (count < most && (seen[count].position = kvg_tree_step(walk)) != NULL)
        __builtin_prefetch(seen[count++].position);
    for (sighting *at = seen; at < seen + count; at++) {
        at->slot = by_posting ? KVG_CONTAINER(at->position, kvg_local_posting, key)->slot
                              : KVG_CONTAINER(at->position, kvg_local_slot, key);
        __builtin_prefetch(at->slot);
    }
    for (sighting *at = seen; at < seen + count; at++)
        kvg_prefetch_block(at->value = at->slot->value);
    return count;
}

bool kvg_local_scan(kvg_table *base, const kvg_page_request *request, kvg_arena *arena,
                    kvg_page *out, kvg_error *err)
{
    enum { MOST_ROWS = 256 }; /* Bounds how long a writer can be kept waiting. */
    kvg_local_table *table = (kvg_local_table *)base;
    kvg_local_store *store = kvg_local_store_of(base);
    const bool by_posting = request->index != KVG_PRIMARY_INDEX;
    uint8_t prefix[2 * KVG_KEY_INTEGER_BYTES];
    size_t prefix_size = kvg_key_encode_uint(prefix, base->id);
    if (by_posting)
        prefix_size += kvg_key_encode_uint(prefix + prefix_size, request->index);
    kvg_range range;
    if (!kvg_range_under(kvg_bytes_of(prefix, prefix_size), &request->range, arena, &range, err))
        return false;

    sighting seen[MOST_ROWS];
    const size_t most = KVG_MIN(request->max_rows, MOST_ROWS);
    const bool may_be_packed = kvg_local_is_catalog(base) && !by_posting;
    (may_be_packed ? pthread_rwlock_wrlock : pthread_rwlock_rdlock)(&store->local->lock);
    if (may_be_packed)
        kvg_local_pack_behind(table, request->range.begin);
    /* One row more tells whether there are any. */
    if (may_be_packed && !kvg_local_unpack_page(table, &range, request->reverse, most + 1, err)) {
        pthread_rwlock_unlock(&store->local->lock);
        return false;
    }
    kvg_pin *pin = kvg_reclaimer_pin(&store->local->reclaimer);
    kvg_tree_walk walk = kvg_tree_walk_range(by_posting ? &store->postings : &store->slots,
                                             range.begin, &range.end, request->reverse);
    const size_t count = gather(&walk, by_posting, seen, most);
    *out = (kvg_page){.more = kvg_tree_step(&walk) != NULL};
    pthread_rwlock_unlock(&store->local->lock);

    cold_reads cold = {.journal = store->local->journal, .err = err};
    out->rows = kvg_arena_alloc(arena, count * sizeof *out->rows, err);
    bool ok = out->rows != NULL;
    for (size_t bytes = 0;
         ok && out->count < count && (bytes < request->max_bytes || bytes == 0);) {
        const sighting *at = &seen[out->count];
        kvg_row *row = &out->rows[out->count++];
        ok = kvg_arena_copy(arena, kvg_bytes_after(kvg_keyed_bytes(at->position), prefix_size),
                            &row->position, err) &&
             copy_record(at->value, request->with_values, arena, &cold, &row->record);
        if (ok) {
            const size_t key_size = kvg_local_key(table, at->slot).size;
            row->key = kvg_bytes_after(row->position, row->position.size - key_size);
            bytes += row->position.size + row->record.value.size;
        }
    }
    out->more |= out->count < count;
    ok = ok && finish_cold_reads(&cold);
    kvg_reclaimer_unpin(pin);
    return ok;
}
