/* partition.h: a remote store made of others, each of which holds some of every table's records.
 *
 * A get or a commit goes to the member that `pick` names for its key. Table 0 lives whole on the
 * first member. A scan asks all the members side by side and merges their rows, so it is not as of
 * one moment. Every other call goes to all.
 *
 * It is no store type, but the common part of several. Put a kvg_partition first in your own
 * struct, and these calls in your kvg_store_calls, wrapped where they need to be. */
#pragma once

#include "backends/partition/table_set.h"
#include "gateway/net/fiber.h"

enum { KVG_PARTITION_ABILITIES = KVG_CAN_SCAN | KVG_CAN_INDEX };

typedef struct kvg_partition kvg_partition;
struct kvg_partition {
    kvg_store base;
    /* Borrowed. The members, and after them the spares: stores that the owner reads through
     * kvg_partition_part, and that nothing here calls. */
    kvg_store *const *members;
    size_t member_count, spare_count;
    /* A member's position, the same for as long as the data lasts. It is never asked about table 0,
     * or if there is one member. Scans are cheapest if it scatters neighbouring keys evenly. */
    size_t (*pick)(const kvg_partition *self, uint64_t table_id, kvg_bytes key);
    kvg_table_set tables;
};

/* Set base.calls, the members and `pick` first; this fills in the rest. */
void kvg_partition_init(kvg_partition *self);
/* Leaves the members open. */
void kvg_partition_free(kvg_partition *self);

bool kvg_partition_open_table(kvg_store *store, uint64_t id, kvg_table **out, kvg_error *err);
void kvg_partition_drop_table(kvg_table *table);
/* In order of id. */
bool kvg_partition_list_tables(kvg_store *store, kvg_arena *arena, kvg_table ***out, size_t *count,
                               kvg_error *err);
bool kvg_partition_measure(kvg_table *table, kvg_table_size *out, kvg_error *err);
bool kvg_partition_get(kvg_table *table, kvg_bytes key, kvg_get_request request, kvg_arena *arena,
                       kvg_record *out, kvg_error *err);
bool kvg_partition_scan(kvg_table *table, const kvg_page_request *request, kvg_arena *arena,
                        kvg_page *out, kvg_error *err);
uint64_t kvg_partition_shard_of(const kvg_table *table, kvg_bytes key);
/* Outside table 0, writes to two members, or a unique term, fail with KVG_UNSUPPORTED. */
bool kvg_partition_commit(kvg_store *store, kvg_commit *commit, kvg_arena *arena, kvg_error *err);
bool kvg_partition_fence(kvg_store *store, uint64_t epoch, kvg_error *err);
bool kvg_partition_probe(kvg_store *store, kvg_error *err);
uint64_t kvg_partition_interruptions(const kvg_store *store);

/* The position of the member that holds this key. */
size_t kvg_partition_owner(const kvg_table *table, kvg_bytes key);
/* The handle that the member or spare at `position` has for `table`. */
bool kvg_partition_part(kvg_table *table, size_t position, kvg_table **out, kvg_error *err);
/* Hands the whole commit to the member at `position`, whoever owns its keys. */
bool kvg_partition_commit_to(kvg_partition *self, size_t position, kvg_commit *commit,
                             kvg_arena *arena, kvg_error *err);

/* kvg_fiber_each, on the members' positions. */
bool kvg_partition_each(const kvg_partition *self, kvg_fiber_visit *visit, void *context,
                        kvg_error *err);
