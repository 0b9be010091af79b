#include "backends/cache/shelf.h"

#include <malloc.h>
#include <stdlib.h>

enum { HASH_SET_BYTES_A_COPY = 32, LARGEST_SHARE = 8 };

/* Readers may hold one after it has left the shelf, so all but `in_age` and `marked` is fixed. */
struct kvg_shelf_copy {
    TAILQ_ENTRY(kvg_shelf_copy) in_age;
    uint64_t hash, table_id, version, expires_at_us;
    uint32_t generation, key_size, value_size;
    bool has_value;
    atomic_bool marked;
    uint8_t bytes[]; /* The key, then the value. */
};

static kvg_shelf_label label_of(const kvg_shelf_copy *copy)
{
    return (kvg_shelf_label){copy->table_id, kvg_bytes_of(copy->bytes, copy->key_size), copy->hash};
}

static uint64_t hash_of(const void *copy)
{
    return ((const kvg_shelf_copy *)copy)->hash;
}

static size_t footprint(kvg_shelf_copy *copy)
{
    return malloc_usable_size(copy) + HASH_SET_BYTES_A_COPY;
}

static kvg_shelf_copy *find(const kvg_shelf *shelf, const kvg_shelf_label *label)
{
    kvg_hash_probe probe = kvg_hash_probe_start(&shelf->copies, label->hash);
    kvg_shelf_copy *copy;
    while ((copy = kvg_hash_probe_next(&probe)) != NULL &&
           (copy->table_id != label->table_id || !kvg_bytes_equal(label_of(copy).key, label->key)))
        continue;
    return copy;
}

bool kvg_shelf_read(kvg_shelf *shelf, const kvg_shelf_label *label, bool with_value,
                    kvg_arena *arena, kvg_record *out)
{
    kvg_pin *pin = kvg_reclaimer_pin(&shelf->reclaimer);
    kvg_shelf_copy *copy = find(shelf, label);
    bool found = copy != NULL && (copy->has_value || !with_value);
    if (found) {
        /* Looking first keeps a hot copy's cache line shared among the cores. */
        if (!atomic_load_explicit(&copy->marked, memory_order_relaxed))
            atomic_store_explicit(&copy->marked, true, memory_order_relaxed);
        *out = (kvg_record){copy->version, copy->expires_at_us, copy->generation, {0}};
        found = !with_value ||
                kvg_arena_copy(arena, kvg_bytes_of(copy->bytes + copy->key_size, copy->value_size),
                               &out->value, NULL);
    }
    kvg_reclaimer_unpin(pin);
    return found;
}

kvg_shelf_copy *kvg_shelf_copy_of(const kvg_shelf *shelf, const kvg_shelf_label *label,
                                  const kvg_record *record, bool has_value)
{
    const bool absent = record->version == 0;
    const kvg_bytes value = has_value && !absent ? record->value : (kvg_bytes){0};
    const size_t size = sizeof(kvg_shelf_copy) + label->key.size + value.size;
    kvg_shelf_copy *copy = size <= shelf->max_bytes / LARGEST_SHARE ? malloc(size) : NULL;
    if (copy == NULL)
        return NULL;
    *copy = (kvg_shelf_copy){.hash = label->hash,
                             .table_id = label->table_id,
                             .version = record->version,
                             .expires_at_us = record->expires_at_us,
                             .generation = record->generation,
                             .key_size = (uint32_t)label->key.size,
                             .value_size = (uint32_t)value.size,
                             .has_value = has_value || absent};
    kvg_bytes_copy(kvg_bytes_copy(copy->bytes, label->key), value);
    return copy;
}

static void discard(kvg_shelf *shelf, kvg_shelf_copy *copy)
{
    if (shelf->hand == copy)
        shelf->hand = TAILQ_NEXT(copy, in_age);
    TAILQ_REMOVE(&shelf->by_age, copy, in_age);
    kvg_hash_set_remove(&shelf->copies, copy->hash, copy);
    shelf->used_bytes -= footprint(copy);
    kvg_reclaimer_retire(&shelf->reclaimer, copy, free);
}

static void evict_down_to(kvg_shelf *shelf, size_t bytes)
{
    while (shelf->used_bytes > bytes) {
        kvg_shelf_copy *copy = shelf->hand != NULL ? shelf->hand : TAILQ_FIRST(&shelf->by_age);
        shelf->hand = TAILQ_NEXT(copy, in_age);
        if (bytes == 0 || !atomic_exchange_explicit(&copy->marked, false, memory_order_relaxed))
            discard(shelf, copy);
    }
    kvg_reclaimer_collect(&shelf->reclaimer);
}

bool kvg_shelf_remove(kvg_shelf *shelf, const kvg_shelf_label *label)
{
    kvg_shelf_copy *copy = find(shelf, label);
    const bool marked = copy != NULL && copy->marked;
    if (copy != NULL)
        discard(shelf, copy);
    return marked;
}

void kvg_shelf_put(kvg_shelf *shelf, kvg_shelf_copy *copy, bool hot)
{
    const kvg_shelf_label label = label_of(copy);
    copy->marked = kvg_shelf_remove(shelf, &label) || hot;
    const size_t bytes = footprint(copy), max_bytes = shelf->max_bytes;
    evict_down_to(shelf, max_bytes - KVG_MIN(bytes, max_bytes));
    kvg_error no_memory;
    if (bytes > max_bytes || !kvg_hash_set_add(&shelf->copies, copy->hash, copy, &no_memory)) {
        free(copy);
        return;
    }
    TAILQ_INSERT_TAIL(&shelf->by_age, copy, in_age);
    shelf->used_bytes += bytes;
}

void kvg_shelf_resize(kvg_shelf *shelf, size_t max_bytes)
{
    shelf->max_bytes = max_bytes;
    evict_down_to(shelf, max_bytes);
}

void kvg_shelf_clear(kvg_shelf *shelf)
{
    evict_down_to(shelf, 0);
}

bool kvg_shelf_init(kvg_shelf *shelf, kvg_error *err)
{
    TAILQ_INIT(&shelf->by_age);
    return kvg_hash_set_init(&shelf->copies, &shelf->reclaimer, hash_of, err);
}

void kvg_shelf_free(kvg_shelf *shelf)
{
    kvg_shelf_clear(shelf);
    kvg_hash_set_free(&shelf->copies);
    kvg_reclaimer_free(&shelf->reclaimer);
}
