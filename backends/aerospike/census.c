/* The cluster's sets and their sizes. Each node counts the copies that it has, of the sets that it
 * has had a record of. */
#include <stdlib.h>

#include "backends/aerospike/aerospike_internal.h"
#include "protocols/aerospike/model/set_name.h"
#include "protocols/aerospike/wire/info.h"

typedef struct {
    kvg_as_upstream *upstream;
    kvg_arena *arena;
    kvg_census_entry *entries;
    size_t count;
} census;

static kvg_table_size read_size(kvg_bytes text, char separator)
{
    /* Before version 7 the bytes had two other names. */
    static const char *const BYTES[] = {"data_used_bytes", "device_data_bytes",
                                        "memory_data_bytes"};
    kvg_table_size size = {.records = kvg_as_info_number(text, separator, "objects")};
    for (size_t i = 0; i < KVG_COUNT(BYTES) && size.bytes == 0; i++)
        size.bytes = kvg_as_info_number(text, separator, BYTES[i]);
    return size;
}

static bool add(census *c, kvg_bytes namespace, kvg_bytes set, kvg_table_size size, kvg_error *err)
{
    const char *name = kvg_arena_printf(c->arena, err, KVG_AS_PREFIX "%.*s/%.*s",
                                        KVG_PRINT(namespace), KVG_PRINT(set));
    if (name == NULL || (c->entries = kvg_arena_extend(c->arena, c->entries, c->count,
                                                       sizeof *c->entries, err)) == NULL)
        return false;
    c->entries[c->count++] = (kvg_census_entry){kvg_text(name), .size = size};
    return true;
}

/* The records that have no set are what is left of the namespace. That count is taken at another
 * moment than the others, so their collection is listed even if it seems to be empty. */
static bool add_node(census *c, kvg_bytes namespace, kvg_bytes statistics, kvg_bytes sets,
                     kvg_error *err)
{
    if (!kvg_as_info_check(statistics, err) || !kvg_as_info_check(sets, err))
        return kvg_fail(err, KVG_UNAVAILABLE, "the store '%s' does not list its sets: %s",
                        c->upstream->base.name, err->message);
    kvg_table_size left = read_size(statistics, ';');
    while (sets.size > 0) {
        const kvg_bytes item = kvg_text_cut(&sets, ';');
        const kvg_table_size size = read_size(item, ':');
        if (!add(c, namespace, kvg_as_info_value(item, ':', "set"), size, err))
            return false;
        left.records -= KVG_MIN(size.records, left.records);
        left.bytes -= KVG_MIN(size.bytes, left.bytes);
    }
    return add(c, namespace, (kvg_bytes){0}, left.records > 0 ? left : (kvg_table_size){0}, err);
}

static int compare_names(const void *a, const void *b)
{
    return kvg_bytes_compare(((const kvg_census_entry *)a)->name,
                             ((const kvg_census_entry *)b)->name);
}

/* Makes one entry of each name's, from `first` on. */
static void merge(census *c, size_t first, uint64_t copies)
{
    const size_t end = c->count;
    if (end > first)
        qsort(c->entries + first, end - first, sizeof *c->entries, compare_names);
    c->count = first;
    for (size_t i = first; i < end;) {
        kvg_census_entry sum = {.name = c->entries[i].name};
        for (; i < end && kvg_bytes_equal(c->entries[i].name, sum.name); i++) {
            sum.size.records += c->entries[i].size.records;
            sum.size.bytes += c->entries[i].size.bytes;
        }
        sum.size = (kvg_table_size){sum.size.records / copies, sum.size.bytes / copies};
        c->entries[c->count++] = sum;
    }
}

static bool add_namespace(census *c, const kvg_as_map *map, kvg_bytes namespace, kvg_error *err)
{
    const char *commands = kvg_arena_printf(c->arena, err, "namespace/%.*s\nsets/%.*s\n",
                                            KVG_PRINT(namespace), KVG_PRINT(namespace));
    const size_t first = c->count;
    uint64_t copies = 1;
    for (size_t i = 0; i < map->node_count; i++) {
        kvg_bytes rest;
        if (commands == NULL ||
            !kvg_as_ask_node(c->upstream, &map->nodes[i], kvg_text(commands), c->arena, &rest, err))
            return false;
        const kvg_bytes statistics = kvg_as_info_next_answer(&rest);
        if (!add_node(c, namespace, statistics, kvg_as_info_next_answer(&rest), err))
            return false;
        copies =
            KVG_MAX(copies, kvg_as_info_number(statistics, ';', "effective_replication_factor"));
    }
    merge(c, first, copies);
    return true;
}

bool kvg_as_upstream_census(kvg_store *store, kvg_arena *arena, kvg_census_entry **out,
                            size_t *count, kvg_error *err)
{
    census c = {.upstream = (kvg_as_upstream *)store, .arena = arena};
    kvg_as_map *map = kvg_as_map_acquire(c.upstream, arena, err);
    bool ok = map != NULL;
    for (size_t i = 0; ok && i < map->namespace_count; i++)
        ok = add_namespace(&c, map, map->owners[i].namespace, err);
    kvg_as_map_release(map);
    *out = c.entries;
    *count = c.count;
    return ok;
}
