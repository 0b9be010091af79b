/* local.h: the data that this process keeps itself: every `memory` and `log` store and the catalog,
 * behind one journal, so that one commit can span them. */
#pragma once

#include "gateway/base/fs.h"
#include "gateway/ir/store.h"
#include "gateway/journal/cursor.h"

typedef struct kvg_local kvg_local;

typedef struct {
    const char *data_dir; /* Created if it is missing. NULL keeps nothing, and needs no `fs`. */
    kvg_fs *fs;           /* Borrowed, like `gate`. */
    kvg_gate *gate;
    /* Reads only the catalog, takes no lock on the folder and writes nothing, so that a
     * configuration can be checked beside a running gateway. */
    bool inspect;
    /* If not 0, an inspection also reads the records of one key in so many, to be measured. */
    uint64_t sample_one_in;
    uint64_t segment_bytes; /* The size of a journal file; 0 for the default. */
    /* Called, on any thread, if a sync fails. What the disk holds is then unknown, and only a
     * restart can find out, so it should end the process. Writes are refused from then on. */
    void (*on_fatal)(const kvg_error *err);
    uint64_t backlog_bytes; /* The most journal that is kept only for replicas and the archive. */
    /* If set, the folder is read whole and not changed, for `kvgate fsck`. Damage is told here and
     * passed over, also by a walk, which is all that may follow. */
    void (*on_damage)(const kvg_error *what);
} kvg_local_options;

/* Locks the folder and recovers it, which blocks. Fails with KVG_UNAVAILABLE if another process
 * holds it, KVG_CORRUPT naming file and offset, KVG_UNSUPPORTED for a newer format, or KVG_IO. */
bool kvg_local_open(const kvg_local_options *options, kvg_local **out, kvg_error *err);
/* Makes every commit durable, and frees all. False if the disk refused. Accepts NULL. */
bool kvg_local_close(kvg_local *local, kvg_error *err);

/* The store that the catalog lives in. */
kvg_store *kvg_local_home(kvg_local *local);
uint64_t kvg_local_last_version(kvg_local *local);
kvg_dataset kvg_local_dataset(kvg_local *local);

/* Blocks while it takes a snapshot and compacts, as the background thread does when they are due.
 */
bool kvg_local_maintain(kvg_local *local, kvg_error *err);
