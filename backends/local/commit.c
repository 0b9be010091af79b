/* A commit is all or nothing because everything that can fail comes first, and can be undone:
 *
 *   prepare   check versions; allocate; add empty slots and new postings, which nobody can see yet
 *   judge     unique terms, the memory limit
 *   journal   append
 *   publish   swap the values in, and retire what they replace */
#include <inttypes.h>
#include <stdlib.h>

#include "backends/local/local_internal.h"
#include "gateway/ir/key.h"

enum {
    SLOT_OVERHEAD_BYTES = 32,    /* Its share of the hash set and the tree. */
    POSTING_OVERHEAD_BYTES = 18, /* Its share of the tree. */
    ENTRY_OVERHEAD_BYTES = 24,   /* In a file. */
};

/* What is being done about one entry. */
typedef struct {
    kvg_local_table *table;
    uint64_t hash;
    kvg_local_slot *slot;
    kvg_local_value *before, *after;
    int64_t growth_bytes;
} change;

static kvg_local_store *store_of(const change *self)
{
    return kvg_local_store_of(&self->table->base);
}

static kvg_term term_of(const kvg_local_table *table, const kvg_local_posting *posting)
{
    kvg_bytes rest = kvg_bytes_after(kvg_keyed_bytes(&posting->key), table->prefix.size);
    uint64_t index = 0;
    kvg_key_read_uint(&rest, &index);
    rest.size -= kvg_local_key(table, posting->slot).size;
    return (kvg_term){.index = (uint32_t)index, .bytes = rest};
}

bool kvg_local_describe(const kvg_local_table *table, const kvg_local_slot *slot,
                        const kvg_local_value *value, kvg_arena *arena, kvg_entry *out,
                        kvg_error *err)
{
    *out = (kvg_entry){.kind = value->on_disk ? KVG_ENTRY_POINTER : KVG_ENTRY_PUT,
                       .store = kvg_local_store_of(&table->base)->number,
                       .table = table->base.id,
                       .key = kvg_local_key(table, slot),
                       .record = kvg_local_record(value)};
    if (value->on_disk) {
        out->place = *(const kvg_place *)kvg_local_payload(value);
        out->segment_number = out->place.segment->number;
    }
    kvg_local_posting **postings = kvg_local_postings(value, &out->term_count);
    kvg_term *terms = kvg_arena_alloc(arena, out->term_count * sizeof *terms, err);
    for (size_t i = 0; terms != NULL && i < out->term_count; i++)
        terms[i] = term_of(table, postings[i]);
    out->terms = terms;
    return terms != NULL;
}

/* ---- Prepare ---- */

static size_t value_bytes(kvg_local_value head, size_t term_count)
{
    return sizeof head + (head.expires + head.indexed + term_count) * sizeof head.rest[0] +
           (head.on_disk ? sizeof(kvg_place) : head.size);
}

static size_t size_of_value(const kvg_local_value *value)
{
    size_t term_count;
    kvg_local_postings(value, &term_count);
    return value_bytes(*value, term_count);
}

static int64_t value_footprint(const kvg_local_value *value)
{
    return value == NULL ? 0 : (int64_t)kvg_pool_footprint(size_of_value(value));
}

static int64_t slot_footprint(const kvg_local_slot *slot)
{
    return SLOT_OVERHEAD_BYTES +
           (int64_t)kvg_pool_footprint(KVG_KEYED_SIZE(kvg_local_slot, key, slot->key.size));
}

static int64_t posting_footprint(const kvg_local_posting *posting)
{
    return POSTING_OVERHEAD_BYTES +
           (int64_t)kvg_pool_footprint(KVG_KEYED_SIZE(kvg_local_posting, key, posting->key.size));
}

static bool add_slot(change *self, kvg_bytes key, kvg_error *err)
{
    kvg_local_store *store = store_of(self);
    const kvg_bytes prefix = kvg_keyed_bytes(&self->table->prefix);
    kvg_local_slot *slot = malloc(KVG_KEYED_SIZE(kvg_local_slot, key, prefix.size + key.size));
    if (slot == NULL)
        return kvg_fail_memory(err);
    atomic_init(&slot->value, NULL);
    kvg_keyed_set(&slot->key, prefix, key);
    if (!kvg_tree_insert(&store->slots, &slot->key, err) ||
        !kvg_hash_set_add(&store->slots_by_hash, self->hash, slot, err)) {
        kvg_tree_remove(&store->slots, kvg_keyed_bytes(&slot->key));
        free(slot);
        return false;
    }
    self->slot = slot;
    self->growth_bytes += slot_footprint(slot);
    return true;
}

static void remove_slot(const change *self)
{
    kvg_local_store *store = store_of(self);
    kvg_hash_set_remove(&store->slots_by_hash, self->hash, self->slot);
    kvg_tree_remove(&store->slots, kvg_keyed_bytes(&self->slot->key));
    kvg_reclaimer_retire(&store->local->reclaimer, self->slot, free);
}

static kvg_local_posting *add_posting(change *self, const kvg_term *term, kvg_error *err)
{
    const kvg_bytes prefix = kvg_keyed_bytes(&self->table->prefix);
    const kvg_bytes key = kvg_local_key(self->table, self->slot);
    uint8_t encoded[KVG_KEY_INTEGER_BYTES];
    const kvg_bytes index = kvg_bytes_of(encoded, kvg_key_encode_uint(encoded, term->index));
    const size_t size = prefix.size + index.size + term->bytes.size + key.size;
    kvg_local_posting *posting = malloc(KVG_KEYED_SIZE(kvg_local_posting, key, size));
    if (posting == NULL) {
        kvg_fail_memory(err);
        return NULL;
    }
    posting->slot = self->slot;
    posting->fate = KVG_POSTING_NEW;
    posting->key.size = (uint16_t)size;
    uint8_t *end = kvg_bytes_copy(kvg_bytes_copy(&posting->key + 1, prefix), index);
    kvg_bytes_copy(kvg_bytes_copy(end, term->bytes), key);
    if (!kvg_tree_insert(&store_of(self)->postings, &posting->key, err)) {
        free(posting);
        return NULL;
    }
    self->growth_bytes += posting_footprint(posting);
    return posting;
}

static bool has_expired(const kvg_local_value *value, uint64_t now_us)
{
    const kvg_record record = kvg_local_record(value);
    return kvg_record_expired(&record, now_us);
}

/* Both lists are sorted, so one pass finds the postings that stay, come and go. */
static bool prepare_postings(change *self, const kvg_entry *entry, uint64_t now_us, kvg_error *err)
{
    size_t old_count, new_count, old_at = 0, new_at = 0;
    kvg_local_posting **old = kvg_local_postings(self->before, &old_count);
    kvg_local_posting **new = kvg_local_postings(self->after, &new_count);
    while (old_at < old_count || new_at < new_count) {
        int order = old_at == old_count ? 1 : -1;
        if (old_at < old_count && new_at < new_count) {
            const kvg_term had = term_of(self->table, old[old_at]);
            order = kvg_term_compare(&had, &entry->terms[new_at]);
        }
        if (order < 0) {
            old[old_at]->fate = KVG_POSTING_DOOMED;
            self->growth_bytes -= posting_footprint(old[old_at++]);
        } else if (order == 0) {
            /* Another record may have taken a unique term while this one was expired. */
            if (has_expired(self->before, now_us))
                old[old_at]->fate = KVG_POSTING_REVIVED;
            new[new_at++] = old[old_at++];
        } else {
            new[new_at] = add_posting(self, &entry->terms[new_at], err);
            if (new[new_at++] == NULL)
                return false;
        }
    }
    return true;
}

/* A kept value's place is filled in when it is published. */
static kvg_local_value *new_value(kvg_local *local, const kvg_record *record, bool on_disk,
                                  size_t term_count)
{
    const bool expires = record->expires_at_us != 0, indexed = term_count > 0;
    const kvg_local_value head = {
        record->version, record->generation, (uint32_t)record->value.size, expires, indexed,
        on_disk};
    kvg_local_value *value = kvg_pool_take(&local->values, value_bytes(head, term_count));
    if (value == NULL)
        return NULL;
    *value = head;
    if (expires)
        value->rest[0] = record->expires_at_us;
    if (indexed) {
        value->rest[expires] = term_count;
        memset(&value->rest[expires + 1], 0, term_count * sizeof value->rest[0]);
    }
    if (!on_disk)
        kvg_bytes_copy(kvg_local_payload(value), record->value);
    return value;
}

static void locate(change *self, kvg_local_table *table, kvg_bytes key)
{
    *self = (change){.table = table, .hash = kvg_hash(key, table->base.id)};
    self->slot = kvg_local_find(table, key, self->hash);
    self->before = self->slot == NULL ? NULL : self->slot->value;
}

/* Whether it succeeds or not, `undo` takes back what it did. */
static bool prepare(change *self, kvg_entry *entry, uint64_t now_us, kvg_error *err)
{
    const bool reindexing = entry->kind == KVG_ENTRY_REINDEX;
    if (self->before == NULL && (reindexing || entry->kind == KVG_ENTRY_DELETE))
        return true;
    if (entry->kind != KVG_ENTRY_DELETE) {
        const kvg_record record = reindexing ? kvg_local_record(self->before) : entry->record;
        const bool on_disk = reindexing ? self->before->on_disk : entry->kind != KVG_ENTRY_PUT;
        if (reindexing && on_disk)
            entry->place = *(const kvg_place *)kvg_local_payload(self->before);
        self->after = new_value(store_of(self)->local, &record, on_disk, entry->term_count);
        if (self->after == NULL)
            return kvg_fail_memory(err);
        if (self->slot == NULL && !add_slot(self, entry->key, err))
            return false;
    } else {
        self->growth_bytes -= slot_footprint(self->slot);
    }
    self->growth_bytes += value_footprint(self->after) - value_footprint(self->before);
    return prepare_postings(self, entry, now_us, err);
}

static void undo(const change *self)
{
    size_t count;
    kvg_local_posting **postings = kvg_local_postings(self->before, &count);
    for (size_t i = 0; i < count; i++)
        postings[i]->fate = KVG_POSTING_SETTLED;
    postings = kvg_local_postings(self->after, &count);
    for (size_t i = 0; i < count && postings[i] != NULL; i++) {
        if (postings[i]->fate == KVG_POSTING_NEW) {
            kvg_tree_remove(&store_of(self)->postings, kvg_keyed_bytes(&postings[i]->key));
            free(postings[i]);
        }
    }
    free(self->after);
    if (self->slot != NULL && self->before == NULL)
        remove_slot(self);
}

/* ---- Judge ---- */

/* Another record that will hold the posting's term after this commit, or NULL. */
static const kvg_local_slot *find_rival(const change *self, const kvg_local_posting *posting,
                                        uint64_t now_us)
{
    kvg_bytes term = kvg_keyed_bytes(&posting->key);
    term.size -= kvg_local_key(self->table, self->slot).size;
    kvg_tree_cursor cursor = kvg_tree_seek(&store_of(self)->postings, term);
    const kvg_keyed *key;
    while ((key = kvg_tree_next(&cursor)) && kvg_bytes_start_with(kvg_keyed_bytes(key), term)) {
        const kvg_local_posting *other = KVG_CONTAINER(key, kvg_local_posting, key);
        if (other != posting && other->fate != KVG_POSTING_DOOMED &&
            (other->fate != KVG_POSTING_SETTLED || !has_expired(other->slot->value, now_us)))
            return other->slot;
    }
    return NULL;
}

static bool check_unique_terms(const change *self, const kvg_write *write, kvg_commit *commit,
                               kvg_arena *arena, kvg_error *err)
{
    size_t count;
    kvg_local_posting **postings = kvg_local_postings(self->after, &count);
    for (size_t i = 0; i < count; i++) {
        if (!write->terms[i].unique || postings[i]->fate == KVG_POSTING_SETTLED)
            continue;
        const kvg_local_slot *rival = find_rival(self, postings[i], commit->now_us);
        if (rival == NULL)
            continue;
        commit->duplicate_index = write->terms[i].index;
        return kvg_arena_copy(arena, kvg_local_key(self->table, rival), &commit->duplicate_key,
                              err) &&
               kvg_fail(err, KVG_DUPLICATE, "another record has that key in a unique index");
    }
    return true;
}

/* A commit that frees as much as it takes is always let through, so a full store can be emptied. */
static bool check_memory(const kvg_local *local, const change *changes, size_t count,
                         kvg_error *err)
{
    for (const kvg_local_store *store = local->stores; store != NULL; store = store->next) {
        int64_t growth = 0;
        for (size_t i = 0; i < count; i++)
            growth += store_of(&changes[i]) == store ? changes[i].growth_bytes : 0;
        if (growth <= 0)
            continue;
        if (store->max_memory_bytes != 0 && store->memory_bytes + growth > store->max_memory_bytes)
            return kvg_fail(err, KVG_FULL, "the store is full: its max_memory is %" PRIu64 " bytes",
                            store->max_memory_bytes);
        /* The catalog gets a little more, as making room may take a write to it. */
        const uint64_t most = local->max_memory_bytes / 8 * (store == local->stores ? 9 : 8);
        if (store->max_memory_bytes == 0 && local->memory_bytes + growth > most)
            return kvg_fail(err, KVG_FULL,
                            "the store is full: the local stores hold %" PRIu64
                            " bytes, their share of this machine's memory",
                            local->memory_bytes);
    }
    return true;
}

/* ---- Publish ---- */

/* Adds a record to the totals, or with `sign` -1 takes it out. */
static void account(const change *self, const kvg_local_value *value, int64_t sign)
{
    if (value == NULL)
        return;
    const size_t key_bytes = kvg_local_key(self->table, self->slot).size;
    size_t count, entry_bytes = ENTRY_OVERHEAD_BYTES + key_bytes;
    kvg_local_posting **postings = kvg_local_postings(value, &count);
    for (size_t i = 0; i < count; i++)
        entry_bytes += postings[i]->key.size - key_bytes;
    self->table->size.records += sign;
    self->table->size.bytes += sign * (key_bytes + value->size);
    store_of(self)->local->snapshot_bytes +=
        sign * (entry_bytes + (value->on_disk ? 0 : value->size));
    if (value->on_disk)
        ((kvg_place *)kvg_local_payload(value))->segment->live_bytes +=
            sign * (entry_bytes + value->size);
}

static void publish(const change *self, const kvg_entry *entry)
{
    if (self->slot == NULL)
        return;
    kvg_local_store *store = store_of(self);
    kvg_local *local = store->local;
    if (self->after != NULL && self->after->on_disk)
        *(kvg_place *)kvg_local_payload(self->after) = entry->place;
    atomic_store_explicit(&self->slot->value, self->after, memory_order_release);
    account(self, self->after, 1);
    account(self, self->before, -1);
    store->memory_bytes += self->growth_bytes;
    local->memory_bytes += self->growth_bytes;

    size_t count;
    kvg_local_posting **postings = kvg_local_postings(self->after, &count);
    for (size_t i = 0; i < count; i++)
        postings[i]->fate = KVG_POSTING_SETTLED;
    postings = kvg_local_postings(self->before, &count);
    for (size_t i = 0; i < count; i++) {
        if (postings[i]->fate == KVG_POSTING_DOOMED) {
            kvg_tree_remove(&store->postings, kvg_keyed_bytes(&postings[i]->key));
            kvg_reclaimer_retire(&local->reclaimer, postings[i], free);
        }
    }
    if (self->after == NULL)
        remove_slot(self);
    if (self->before != NULL)
        kvg_pool_retire(&local->values, &local->reclaimer, self->before,
                        size_of_value(self->before));
}

/* ---- The whole ---- */

bool kvg_local_apply(kvg_local_table *table, const kvg_entry *entry, bool journaled, kvg_error *err)
{
    const kvg_local *local = kvg_local_store_of(&table->base)->local;
    kvg_entry placed = *entry;
    change self;
    locate(&self, table, entry->key);
    if (!prepare(&self, &placed, 0, err) ||
        (journaled && !kvg_journal_append(local->journal, 0, 0, &placed, 1, err))) {
        undo(&self);
        return false;
    }
    publish(&self, &placed);
    return true;
}

static bool to_entry(const kvg_write *write, kvg_entry *out, kvg_error *err)
{
    const kvg_local_store *store = kvg_local_store_of(write->table);
    const bool putting = write->kind == KVG_WRITE_PUT, deleting = write->kind == KVG_WRITE_DELETE;
    *out = (kvg_entry){
        .kind = putting    ? (store->values_on_disk ? KVG_ENTRY_PUT_KEPT : KVG_ENTRY_PUT)
                : deleting ? KVG_ENTRY_DELETE
                           : KVG_ENTRY_REINDEX,
        .store = store->number,
        .table = write->table->id,
        .key = write->key,
        .terms = write->terms,
        .term_count = deleting ? 0 : write->term_count,
        .record = putting ? write->record : (kvg_record){0},
    };
    return kvg_record_check_limits(out->key, out->record.value, out->terms, out->term_count, err);
}

static bool commit_locked(kvg_local *local, kvg_commit *commit, kvg_entry *entries, change *changes,
                          kvg_arena *arena, kvg_error *err)
{
    const size_t count = commit->write_count;
    size_t prepared = 0;
    bool ok = true;
    while (ok && prepared < count) {
        const kvg_write *write = &commit->writes[commit->refused_write = prepared];
        kvg_local_table *table = (kvg_local_table *)write->table;
        ok = !kvg_local_is_catalog(write->table) ||
             kvg_local_unpack_key(table, write->key, arena, err);
        if (!ok)
            break;
        change *self = &changes[prepared];
        locate(self, table, write->key);
        if (write->expected_version != KVG_ANY_VERSION &&
            write->expected_version != (self->before == NULL ? 0 : self->before->version))
            ok = kvg_fail(err, KVG_OTHER_VERSION, "the record has changed");
        else
            ok = prepare(self, &entries[prepared++], commit->now_us, err);
    }
    for (size_t i = 0; ok && i < count; i++)
        ok = check_unique_terms(&changes[i], &commit->writes[commit->refused_write = i], commit,
                                arena, err);
    if (!ok || !check_memory(local, changes, count, err) ||
        (local->journal != NULL && !kvg_journal_append(local->journal, commit->version,
                                                       commit->time_us, entries, count, err))) {
        while (prepared > 0)
            undo(&changes[--prepared]);
        return false;
    }

    if (count > 1)
        local->publishing_many = true;
    for (size_t i = 0; i < count; i++) {
        atomic_store_explicit(&changes[i].table->base.changed_at, commit->version,
                              memory_order_release);
        publish(&changes[i], &entries[i]);
    }
    if (count > 1)
        local->publishing_many = false;
    if (count > 0 && kvg_local_is_catalog(&changes[0].table->base))
        kvg_local_pack_behind(changes[0].table, entries[0].key);
    atomic_store_explicit(&local->last_version, commit->version, memory_order_release);
    return true;
}

bool kvg_local_commit(kvg_store *store, kvg_commit *commit, kvg_arena *arena, kvg_error *err)
{
    kvg_local *local = ((kvg_local_store *)store)->local;
    kvg_entry one_entry;
    change one_change;
    const size_t count = commit->write_count;
    kvg_entry *entries = count == 1 ? &one_entry : KVG_NEW(arena, kvg_entry, count, err);
    change *changes = count == 1 ? &one_change : KVG_NEW(arena, change, count, err);
    if (entries == NULL || changes == NULL)
        return false;
    for (size_t i = 0; i < count; i++) {
        if (!to_entry(&commit->writes[i], &entries[i], err))
            return false;
    }
    pthread_rwlock_wrlock(&local->lock);
    const bool ok = commit_locked(local, commit, entries, changes, arena, err);
    pthread_rwlock_unlock(&local->lock);
    return ok;
}

void kvg_local_relieve(kvg_store *store)
{
    kvg_journal *journal = ((kvg_local_store *)store)->local->journal;
    if (journal != NULL)
        kvg_journal_relieve(journal);
}
