/* draft.h: all that a transaction will commit: its writes and its conflict ranges.
 *
 * Writes to one key collapse as they come, so a commit sends each key once, in order. Reads consult
 * the same map, which is read-your-writes. Every failure is an error code; after KVG_FDB_NO_MEMORY
 * the draft is of no more use. */
#pragma once

#include "protocols/fdb/client/errors.h"
#include "protocols/fdb/client/spans.h"
#include "protocols/fdb/model/mutation.h"

/* The latest write to a key or range, which stays as it is whatever is written later. */
typedef struct kvg_fdb_write kvg_fdb_write;

/* Zeroed, with an arena that outlasts it, is empty. */
typedef struct {
    kvg_arena *arena;
    kvg_fdb_spans writes;       /* -> kvg_fdb_write */
    kvg_fdb_spans cleared;      /* Whole, even where keys have been set since. */
    kvg_fdb_spans stamped_keys; /* By the least key that each can become. -> kvg_fdb_write */
    kvg_fdb_spans unreadable;   /* Where those may land. */
    kvg_fdb_spans read_conflicts;
    kvg_fdb_spans write_conflicts; /* Beyond those that the writes to single keys imply. */
    size_t approximate_bytes;
    uint64_t write_count;
    /* Ranges in which reads have found no key, and none has been written since. Later reads skip
     * them, so that emptying a queue from its head does not pass over all that went before each
     * time. [0] is for reads that add conflicts, which these ranges have; [1] for snapshot reads.
     */
    kvg_fdb_spans vacant[2];
} kvg_fdb_draft;

/* The draft as a read sees it. Zeroed hides every write. */
typedef struct {
    const kvg_fdb_span *writes, *unreadable;
} kvg_fdb_view;

/* Copies in a mutation that has passed kvg_fdb_mutation_check, other than a read conflict.
 * `read_version` is 0 if the transaction has none yet. */
fdb_error_t kvg_fdb_draft_add(kvg_fdb_draft *draft, const kvg_fdb_mutation *mutation,
                              uint64_t read_version);
/* Makes the range a read conflict, but for what `view` answers without the database. It borrows the
 * bounds for good. */
fdb_error_t kvg_fdb_draft_add_read(kvg_fdb_draft *draft, kvg_fdb_view view, kvg_range range);

/* A view for use at once, and one that later writes leave alone until the matching thaw. */
kvg_fdb_view kvg_fdb_draft_view(const kvg_fdb_draft *draft);
kvg_fdb_view kvg_fdb_draft_freeze(kvg_fdb_draft *draft);
void kvg_fdb_draft_thaw(kvg_fdb_draft *draft);

/* Whether a commit would have any effect. */
bool kvg_fdb_draft_has_writes(const kvg_fdb_draft *draft);
/* Appends the mutations of a COMMIT, or fails once they come to more than `limit_bytes`. */
fdb_error_t kvg_fdb_draft_encode(kvg_fdb_draft *draft, size_t limit_bytes, kvg_buffer *body);
/* Appends its read conflict ranges, without joining those that touch. */
void kvg_fdb_draft_encode_reads(const kvg_fdb_draft *draft, kvg_buffer *body);
/* Adds all that it counts as writing to `out`, in its arena. For a versionstamped key that is
 * everywhere it may land. False without memory. */
bool kvg_fdb_draft_write_conflicts(kvg_fdb_draft *draft, kvg_fdb_spans *out);

/* Whether it is atomic operations on a stored value that no read has fetched yet. */
bool kvg_fdb_write_needs_stored(const kvg_fdb_write *write);
/* Whether its value awaits a versionstamp. */
bool kvg_fdb_write_is_unreadable(const kvg_fdb_write *write);
/* The value that it leaves, which lasts as long as `arena`. `stored` counts only if it is needed.
 */
fdb_error_t kvg_fdb_write_value(kvg_fdb_write *write, kvg_fdb_value stored, kvg_arena *arena,
                                kvg_fdb_value *out);
