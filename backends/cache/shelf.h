/* shelf.h: copies of records in bounded memory, which any thread reads with no lock.
 *
 * Eviction is SIEVE. Copies stand in order of arrival, and a read only marks one. A hand moves from
 * the oldest towards the newest, unmarks what is marked and evicts the first that is not. So what
 * is read once leaves soon, and a sweep through cold keys does not flush the hot ones.
 *
 * The owner makes every call but kvg_shelf_read one at a time, under its own lock. */
#pragma once

#include <sys/queue.h>

#include "gateway/base/hash_set.h"
#include "gateway/ir/record.h"

typedef struct {
    uint64_t table_id;
    kvg_bytes key;
    uint64_t hash;
} kvg_shelf_label;

static inline kvg_shelf_label kvg_shelf_label_of(uint64_t table_id, kvg_bytes key)
{
    return (kvg_shelf_label){table_id, key, kvg_hash(key, table_id)};
}

typedef struct kvg_shelf_copy kvg_shelf_copy;

typedef struct {
    kvg_hash_set copies;
    _Atomic size_t max_bytes;
    kvg_reclaimer reclaimer;
    TAILQ_HEAD(, kvg_shelf_copy) by_age;
    kvg_shelf_copy *hand; /* NULL stands for the oldest. */
    size_t used_bytes;
} kvg_shelf;

/* The shelf starts zeroed, and has no room until it is resized. */
bool kvg_shelf_init(kvg_shelf *shelf, kvg_error *err);
void kvg_shelf_free(kvg_shelf *shelf);
/* Evicts what no longer fits. */
void kvg_shelf_resize(kvg_shelf *shelf, size_t max_bytes);
void kvg_shelf_clear(kvg_shelf *shelf);

/* Any thread. Returns whether it had the answer, which may be that the record is absent. */
bool kvg_shelf_read(kvg_shelf *shelf, const kvg_shelf_label *label, bool with_value,
                    kvg_arena *arena, kvg_record *out);

/* Any thread, so that the copying is done outside the lock. A version of 0 records an absence.
 * Returns NULL if there is no memory, or the record would take over an eighth of the shelf. Give
 * the copy to kvg_shelf_put or to free(). */
kvg_shelf_copy *kvg_shelf_copy_of(const kvg_shelf *shelf, const kvg_shelf_label *label,
                                  const kvg_record *record, bool has_value);
/* Takes `copy`, in place of any other with its label. `hot` starts it marked. */
void kvg_shelf_put(kvg_shelf *shelf, kvg_shelf_copy *copy, bool hot);
/* Returns whether there was such a copy, and it was marked. */
bool kvg_shelf_remove(kvg_shelf *shelf, const kvg_shelf_label *label);
