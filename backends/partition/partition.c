/* Every call but the scan, which is in merge.c. */
#include "backends/partition/partition.h"

#include <stdlib.h>

#include "gateway/base/buffer.h"
#include "gateway/net/fiber.h"

typedef struct {
    kvg_table base;
    /* Opened on first use: most of a million small tables touch few members. */
    kvg_table *_Atomic parts[];
} split_table;

static kvg_partition *partition_of(const kvg_table *table)
{
    return (kvg_partition *)table->store;
}

void kvg_partition_init(kvg_partition *self)
{
    self->base.abilities = KVG_PARTITION_ABILITIES;
    for (size_t i = 0; i < self->member_count; i++)
        self->base.abilities &= self->members[i]->abilities;
    self->base.domain = self;
    self->base.durability = KVG_DURABILITY_NONE;
    kvg_table_set_init(&self->tables, &self->base,
                       sizeof(split_table) +
                           (self->member_count + self->spare_count) * sizeof(kvg_table *));
}

void kvg_partition_free(kvg_partition *self)
{
    kvg_table_set_free(&self->tables);
}

bool kvg_partition_each(const kvg_partition *self, kvg_fiber_visit *visit, void *context,
                        kvg_error *err)
{
    return kvg_fiber_each(self->member_count, self->member_count, visit, context, err);
}

/* ---- Tables ---- */

bool kvg_partition_open_table(kvg_store *store, uint64_t id, kvg_table **out, kvg_error *err)
{
    return kvg_table_set_open(&((kvg_partition *)store)->tables, id, out, err);
}

bool kvg_partition_part(kvg_table *table, size_t position, kvg_table **out, kvg_error *err)
{
    kvg_table *_Atomic *part = &((split_table *)table)->parts[position];
    *out = *part;
    if (*out != NULL)
        return true;
    kvg_store *member = partition_of(table)->members[position];
    if (!member->calls->open_table(member, table->id, out, err))
        return false;
    *part = *out;
    return true;
}

/* Should memory run out, a part stays until the next start finds it orphaned. */
void kvg_partition_drop_table(kvg_table *table)
{
    kvg_partition *self = partition_of(table);
    for (size_t i = 0; i < self->member_count; i++) {
        kvg_table *part;
        kvg_error no_memory;
        if (kvg_partition_part(table, i, &part, &no_memory))
            part->store->calls->drop_table(part);
    }
    kvg_table_set_remove(&self->tables, table);
}

typedef struct {
    kvg_partition *partition;
    kvg_arena *arena;
    kvg_buffer tables;
} listing;

static bool list_member(void *context, size_t position, kvg_error *err)
{
    listing *self = context;
    kvg_store *member = self->partition->members[position];
    kvg_table **parts, *table;
    size_t count;
    if (!member->calls->list_tables(member, self->arena, &parts, &count, err))
        return false;
    for (size_t i = 0; i < count; i++) {
        if (!kvg_table_set_open(&self->partition->tables, parts[i]->id, &table, err))
            return false;
        kvg_buffer_put(&self->tables, kvg_bytes_of(&table, sizeof table));
    }
    return !self->tables.failed || kvg_fail_memory(err);
}

static int by_id(const void *a, const void *b)
{
    const uint64_t left = (*(kvg_table *const *)a)->id, right = (*(kvg_table *const *)b)->id;
    return (left > right) - (left < right);
}

bool kvg_partition_list_tables(kvg_store *store, kvg_arena *arena, kvg_table ***out, size_t *count,
                               kvg_error *err)
{
    listing found = {(kvg_partition *)store, arena, kvg_buffer_in(arena)};
    if (!kvg_partition_each(found.partition, list_member, &found, err))
        return false;
    kvg_table **tables = *out = (kvg_table **)found.tables.data;
    const size_t with_repeats = found.tables.size / sizeof *tables;
    if (with_repeats > 0)
        qsort(tables, with_repeats, sizeof *tables, by_id);
    *count = 0;
    for (size_t i = 0; i < with_repeats; i++) {
        if (*count == 0 || tables[*count - 1] != tables[i])
            tables[(*count)++] = tables[i];
    }
    return true;
}

typedef struct {
    kvg_table *table;
    kvg_table_size *total;
} measurement;

static bool measure_member(void *context, size_t position, kvg_error *err)
{
    const measurement *self = context;
    kvg_table *part;
    kvg_table_size size;
    if (!kvg_partition_part(self->table, position, &part, err) ||
        !part->store->calls->measure(part, &size, err))
        return false;
    self->total->records += size.records;
    self->total->bytes += size.bytes;
    return true;
}

bool kvg_partition_measure(kvg_table *table, kvg_table_size *out, kvg_error *err)
{
    *out = (kvg_table_size){0};
    return kvg_partition_each(partition_of(table), measure_member, &(measurement){table, out}, err);
}

/* ---- Records ---- */

size_t kvg_partition_owner(const kvg_table *table, kvg_bytes key)
{
    const kvg_partition *self = partition_of(table);
    return table->id == 0 || self->member_count == 1 ? 0 : self->pick(self, table->id, key);
}

bool kvg_partition_get(kvg_table *table, kvg_bytes key, kvg_get_request request, kvg_arena *arena,
                       kvg_record *out, kvg_error *err)
{
    kvg_table *part;
    return kvg_partition_part(table, kvg_partition_owner(table, key), &part, err) &&
           part->store->calls->get(part, key, request, arena, out, err);
}

/* A member may be sharded itself. Its part of the table need not be open, as only the id counts. */
uint64_t kvg_partition_shard_of(const kvg_table *table, kvg_bytes key)
{
    const kvg_partition *self = partition_of(table);
    const size_t position = kvg_partition_owner(table, key);
    const kvg_table part = {.store = self->members[position], .id = table->id};
    const kvg_store_calls *calls = part.store->calls;
    return position +
           (calls->shard_of == NULL ? 0 : self->member_count * calls->shard_of(&part, key));
}

static bool check_has_no_unique_term(const kvg_write *write, kvg_error *err)
{
    if (write->table->id == 0)
        return true;
    for (size_t i = 0; i < write->term_count; i++) {
        if (write->terms[i].unique)
            return kvg_fail(err, KVG_UNSUPPORTED,
                            "a partitioned store cannot keep a unique secondary index");
    }
    return true;
}

bool kvg_partition_commit_to(kvg_partition *self, size_t position, kvg_commit *commit,
                             kvg_arena *arena, kvg_error *err)
{
    const kvg_write *given = commit->writes;
    kvg_write *writes = kvg_arena_alloc(arena, commit->write_count * sizeof *writes, err);
    if (writes == NULL)
        return false;
    for (size_t i = 0; i < commit->write_count; i++) {
        writes[i] = given[i];
        if (!kvg_partition_part(given[i].table, position, &writes[i].table, err))
            return false;
    }
    kvg_store *member = self->members[position];
    commit->writes = writes;
    const bool ok = member->calls->commit(member, commit, arena, err);
    commit->writes = given;
    return ok;
}

bool kvg_partition_commit(kvg_store *store, kvg_commit *commit, kvg_arena *arena, kvg_error *err)
{
    size_t position = 0;
    for (size_t i = 0; i < commit->write_count; i++) {
        const kvg_write *write = &commit->writes[i];
        const size_t owner = kvg_partition_owner(write->table, write->key);
        if (!check_has_no_unique_term(write, err))
            return false;
        if (i > 0 && owner != position)
            return kvg_fail(err, KVG_UNSUPPORTED,
                            "a partitioned store cannot write several records in one commit");
        position = owner;
    }
    return kvg_partition_commit_to((kvg_partition *)store, position, commit, arena, err);
}

/* ---- The servers ---- */

typedef struct {
    const kvg_partition *partition;
    uint64_t epoch;
} fencing;

static bool fence_member(void *context, size_t position, kvg_error *err)
{
    const fencing *self = context;
    kvg_store *member = self->partition->members[position];
    return member->calls->fence(member, self->epoch, err);
}

bool kvg_partition_fence(kvg_store *store, uint64_t epoch, kvg_error *err)
{
    fencing all = {(kvg_partition *)store, epoch};
    return kvg_partition_each(all.partition, fence_member, &all, err);
}

static bool probe_member(void *partition, size_t position, kvg_error *err)
{
    kvg_store *member = ((kvg_partition *)partition)->members[position];
    return member->calls->probe(member, err);
}

bool kvg_partition_probe(kvg_store *store, kvg_error *err)
{
    return kvg_partition_each((kvg_partition *)store, probe_member, store, err);
}

uint64_t kvg_partition_interruptions(const kvg_store *store)
{
    const kvg_partition *self = (const kvg_partition *)store;
    uint64_t sum = 0;
    for (size_t i = 0; i < self->member_count; i++)
        sum += self->members[i]->calls->interruptions(self->members[i]);
    return sum;
}
