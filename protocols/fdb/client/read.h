/* read.h: what every read shares: its trips to the gateway, and the transaction's read version.
 *
 * The first read to need the version goes without one, and its reply brings it. Reads that come
 * meanwhile are parked. */
#pragma once

#include "protocols/fdb/client/transaction.h"

/* First in a struct of its own kind. */
typedef struct kvg_fdb_read kvg_fdb_read;

typedef struct {
    /* Ends by calling kvg_fdb_read_fetch or kvg_fdb_read_finish. */
    void (*take)(kvg_fdb_read *read, const kvg_fdb_reply *reply);
    /* Optional. The read's future has become ready, and no commit has yet gone on from that. */
    void (*ended)(kvg_fdb_read *read);
} kvg_fdb_read_kind;

/* Told of a read's future as it becomes ready, which may be inside the call that starts it. */
typedef struct kvg_fdb_observer kvg_fdb_observer;
struct kvg_fdb_observer {
    void (*read)(kvg_fdb_observer *observer, FDBFuture *result);
};

struct kvg_fdb_read {
    kvg_fdb_operation operation;
    const kvg_fdb_read_kind *kind;
    kvg_fdb_observer *observer; /* Optional. */
    kvg_fdb_request request;
    kvg_fdb_call call;
    bool waited_for_version;
};

/* A zeroed struct of `size_bytes` that starts with a pending read. */
void *kvg_fdb_read_new(size_t size_bytes, FDBTransaction *tr, const kvg_fdb_read_kind *kind);
/* Makes the request at the transaction's version. What it points to must last as long as the read.
 */
void kvg_fdb_read_fetch(kvg_fdb_read *read, kvg_fdb_request request);
/* An error also dooms the commit, but for 2039, after which an application reads in the usual way.
 */
void kvg_fdb_read_finish(kvg_fdb_read *read, fdb_error_t error);

/* Whether such a read sees the transaction's own writes. */
static inline bool kvg_fdb_sees_own_writes(const FDBTransaction *tr, bool snapshot)
{
    return !tr->options.hide_own_writes && !(snapshot && tr->options.snapshot_blindness > 0);
}
