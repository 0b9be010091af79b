/* Goes over every record while writers carry on, for a snapshot or for another node. */
#include "backends/local/local_internal.h"
#include "gateway/ir/key.h"

enum { RECORDS_A_STEP = 256, BYTES_A_STEP = 1024 * 1024 };

typedef struct {
    const kvg_local_table *table; /* NULL if it has been dropped. */
    const kvg_local_slot *slot;
    const kvg_local_value *value;
} sighting;

/* Under the lock. */
static size_t gather(const kvg_local_store *store, kvg_bytes from, sighting *seen)
{
    kvg_tree_cursor cursor = kvg_tree_seek(&store->slots, from);
    size_t count = 0;
    for (const kvg_keyed *key; count < RECORDS_A_STEP && (key = kvg_tree_next(&cursor)) != NULL;)
        __builtin_prefetch(seen[count++].slot = KVG_CONTAINER(key, kvg_local_slot, key));
    const kvg_local_table *table = NULL;
    for (sighting *at = seen; at < seen + count; at++) {
        kvg_prefetch_block(at->value = at->slot->value);
        kvg_bytes key = kvg_keyed_bytes(&at->slot->key);
        uint64_t id = 0;
        kvg_key_read_uint(&key, &id);
        if (table == NULL || table->base.id != id)
            table = kvg_local_find_table(store, id);
        at->table = table->dropped ? NULL : table;
    }
    return count;
}

typedef struct {
    kvg_walk *walk;
    const kvg_local_table *table;
    kvg_entry_visitor *visit;
    void *context;
} pack_visit;

/* The pack may have been made since the last step, of records that have been visited. */
static bool visit_if_new(void *context, const kvg_entry *entry, kvg_arena *arena, kvg_error *err)
{
    const pack_visit *self = context;
    const kvg_bytes next = kvg_buffer_bytes(&self->walk->next_key);
    if (next.size > 0 &&
        kvg_bytes_compare(entry->key, kvg_bytes_after(next, self->table->prefix.size)) < 0)
        return true;
    self->walk->records++;
    return self->visit(self->context, entry, arena, err);
}

bool kvg_local_walk_step(kvg_local *local, kvg_walk *walk, kvg_entry_visitor *visit, void *context,
                         kvg_error *err)
{
    const kvg_local_store *store = walk->store = walk->store != NULL ? walk->store : local->stores;
    sighting seen[RECORDS_A_STEP];
    kvg_pin *pin = kvg_reclaimer_pin(&local->reclaimer);
    pthread_rwlock_rdlock(&local->lock);
    const size_t count = gather(store, kvg_buffer_bytes(&walk->next_key), seen);
    kvg_local_store *next_store = store->next;
    pthread_rwlock_unlock(&local->lock);

    kvg_arena arena = {0};
    bool ok = true;
    size_t done = 0;
    for (size_t bytes = 0; ok && done < count && bytes < BYTES_A_STEP; done++) {
        const sighting *at = &seen[done];
        kvg_entry entry;
        if (at->table == NULL)
            continue;
        pack_visit inside = {walk, at->table, visit, context};
        ok = kvg_local_is_pack(at->value)
                 ? kvg_local_visit_pack(at->value, visit_if_new, &inside, err)
                 : kvg_local_describe(at->table, at->slot, at->value, &arena, &entry, err) &&
                       visit(context, &entry, &arena, err);
        bytes += at->value->size;
        walk->records += !kvg_local_is_pack(at->value);
    }
    walk->next_key.size = 0;
    if (done == count && count < RECORDS_A_STEP) {
        walk->store = next_store;
        walk->done = next_store == NULL;
    } else {
        kvg_buffer_put(&walk->next_key, kvg_keyed_bytes(&seen[done - 1].slot->key));
        kvg_buffer_put_byte(&walk->next_key, 0);
    }
    kvg_reclaimer_unpin(pin);
    kvg_arena_free(&arena);
    return ok && (!walk->next_key.failed || kvg_fail_memory(err));
}

typedef struct {
    kvg_local *local;
    kvg_buffer *out;
} export;

static bool read_value(kvg_local *local, kvg_entry *entry, kvg_arena *arena, kvg_error *err)
{
    void *value = kvg_arena_alloc(arena, entry->record.value.size, err);
    entry->kind = KVG_ENTRY_PUT_KEPT;
    entry->record.value.data = value;
    if (entry->place.segment->file == NULL)
        return kvg_fail(err, KVG_CORRUPT, "a value is in the segment %u, which is missing",
                        entry->segment_number);
    return value != NULL &&
           kvg_journal_read(local->journal, entry->place, value, entry->record.value.size, err);
}

static bool export_entry(void *context, const kvg_entry *found, kvg_arena *arena, kvg_error *err)
{
    const export *self = context;
    const kvg_local_options *options = &self->local->options;
    kvg_entry entry = *found;
    if (entry.kind == KVG_ENTRY_POINTER && !read_value(self->local, &entry, arena, err)) {
        if (options->on_damage == NULL || err->code == KVG_NO_MEMORY)
            return false;
        options->on_damage(err);
        return true;
    }
    kvg_entry_put(self->out, &entry, 0);
    return !self->out->failed || kvg_fail_memory(err);
}

static bool export_step(void *local, kvg_walk *walk, kvg_buffer *out, kvg_error *err)
{
    return kvg_local_walk_step(local, walk, export_entry, &(export){local, out}, err);
}

static uint64_t count_records(void *records)
{
    kvg_local *local = records;
    pthread_rwlock_rdlock(&local->lock);
    uint64_t count = local->packed_records;
    for (const kvg_local_store *store = local->stores; store != NULL; store = store->next)
        count += store->slots.count;
    pthread_rwlock_unlock(&local->lock);
    return count;
}

kvg_dataset kvg_local_dataset(kvg_local *local)
{
    return (kvg_dataset){local->journal, local->options.gate, local, export_step, count_records};
}
