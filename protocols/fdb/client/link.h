/* link.h: a database's connection to the gateway, which is remade whenever it is lost.
 *
 *   down --a call--> dialling --accepted--> up --lost--> dialling, or down if no call waits
 *                       '--refused--> down, and the waiting calls fail
 *
 * Calls wait while it is not up. Those that were lost in flight are sent again, except a commit:
 * that fails with 1021, but only once the next greeting has fenced the old connection off. */
#pragma once

#include "protocols/fdb/client/network.h"
#include "protocols/fdb/wire/cluster.h"
#include "protocols/fdb/wire/wire.h"

typedef struct kvg_fdb_link kvg_fdb_link;

/* Takes over `arena`, which holds the cluster, also on failure. Logs in as the environment says. */
fdb_error_t kvg_fdb_link_open(const kvg_fdb_cluster *cluster, kvg_arena *arena, kvg_fdb_link **out);
/* Every call must have ended. */
void kvg_fdb_link_close(kvg_fdb_link *link);
const kvg_fdb_cluster *kvg_fdb_link_cluster(const kvg_fdb_link *link);
bool kvg_fdb_link_is_up(const kvg_fdb_link *link);

/* A request and the wait for its reply. Its owner embeds it, zeroed, and sets `answered`. */
typedef struct kvg_fdb_call kvg_fdb_call;
struct kvg_fdb_call {
    /* Never called from inside the functions below. `reply` lasts until it returns. It may start
     * the call again, or end it. */
    void (*answered)(kvg_fdb_call *call, fdb_error_t error, const kvg_fdb_reply *reply);
    kvg_fdb_kind kind;
    kvg_buffer body;

    /* The rest is the link's. */
    enum { KVG_FDB_IDLE, KVG_FDB_QUEUED, KVG_FDB_IN_DOUBT, KVG_FDB_SENT } state;
    kvg_fdb_link *link;
    uint32_t id;
    TAILQ_ENTRY(kvg_fdb_call) queue;
    kvg_fdb_timer delay;
};

/* Sets the kind and the body. */
void kvg_fdb_call_prepare(kvg_fdb_call *call, const kvg_fdb_request *request);
/* Fails only for want of memory, or in a forked child. */
fdb_error_t kvg_fdb_call_start(kvg_fdb_call *call, kvg_fdb_link *link);
/* Makes a call that has been answered again, in a second. */
void kvg_fdb_call_repeat_later(kvg_fdb_call *call);
/* Gives up on any answer, and frees the body. A commit that was sent may still happen. */
void kvg_fdb_call_end(kvg_fdb_call *call);
