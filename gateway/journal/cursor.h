/* cursor.h: reads a live journal's commits in order, from any position that it still has.
 *
 * It gives only what is on the disk, so no other node can come to have a commit that this one would
 * lose in a crash. It leaves out housekeeping, but for the dropping of tables. It reads the files,
 * so a slow reader holds no memory and no writer waits for it. One thread uses it, and it blocks.
 */
#pragma once

#include "gateway/journal/journal.h"

typedef struct kvg_cursor kvg_cursor;

/* For the commits after `position`. Fails with KVG_TOO_OLD if the journal has moved on. */
bool kvg_cursor_open(kvg_journal *journal, uint64_t position, kvg_cursor **out, kvg_error *err);
/* For those that are not yet on the disk. */
bool kvg_cursor_open_at_end(kvg_journal *journal, kvg_cursor **out, kvg_error *err);
void kvg_cursor_close(kvg_cursor *cursor); /* Accepts NULL. */

/* The version of the last commit that it gave, or began after. */
uint64_t kvg_cursor_position(const kvg_cursor *cursor);

/* Appends whole commits, about a megabyte of them at most. *more is whether others are waiting.
 * Fails with KVG_TOO_OLD if the next file has been removed: a gap is never skipped. */
bool kvg_cursor_read(kvg_cursor *cursor, kvg_buffer *out, bool *more, kvg_error *err);

/* Where a walk over all records has got to. Zeroed is the start. */
typedef struct {
    void *store;
    kvg_buffer next_key; /* For the walker to free. */
    uint64_t records;    /* So far. */
    bool done;
} kvg_walk;

/* A journal with the records that it has made. */
typedef struct {
    kvg_journal *journal;
    kvg_gate *gate;
    void *records;
    /* Appends the next few records as PUT and PUT_KEPT entries, each as it was at some moment
     * during the call. The catalog's come first. Blocks. */
    bool (*walk)(void *records, kvg_walk *walk, kvg_buffer *out, kvg_error *err);
    uint64_t (*count)(void *records);
} kvg_dataset;
