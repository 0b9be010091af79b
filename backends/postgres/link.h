/* link.h: one loop's connection to the server, and the calls that wait for it.
 *
 *              a call                 connected
 *   closed  ------------> dialling -------------> open ---> closed, if the server hangs up
 *                          |    ^                  |
 *                   failed v    | backoff          | no answer by the deadline
 *                           down <-----------------'
 *
 * Calls queue while it dials, and fail at once from the first failure until it is open again. They
 * are sent at the end of the turn, each statement in a transaction of its own, and never twice. */
#pragma once

#include "backends/postgres/dial.h"
#include "backends/postgres/params.h"

enum {
    KVG_PG_MOST_CALLS = 4096, /* In progress, in one store. */
    KVG_PG_MOST_BATCHED = 256,
    KVG_PG_MOST_STATEMENTS = 16,
};

/* What a store's links have in common. Any thread. */
typedef struct {
    pthread_mutex_t lock;
    kvg_pg_settings settings;       /* Under `lock`. */
    _Atomic unsigned edition;       /* Rises when they change, and each link then dials anew. */
    _Atomic uint64_t timeout_us;    /* A copy of theirs. */
    _Atomic uint64_t answered_us;   /* When a link last connected. */
    _Atomic uint64_t interruptions; /* Connections that have ended. */
    _Atomic size_t call_count;
    kvg_fiber_mutex resolver;
} kvg_pg_server;

typedef struct kvg_pg_call kvg_pg_call;

typedef struct {
    const char *sql;
    bool is_commit; /* If its answer is lost, the outcome is unknown. */
    /* These two make a statement that answers all the calls that wait for it side by side. `encode`
     * may reorder them. `decode` refuses a call by setting its `failed` and `err`. */
    void (*encode)(kvg_pg_call **calls, size_t count, kvg_pg_params *params);
    void (*decode)(kvg_pg_call **calls, size_t count, const PGresult *result);
} kvg_pg_statement;

struct kvg_pg_call {
    const kvg_pg_statement *statement;
    kvg_error *err;
    uint64_t epoch;      /* Unless it is 0, a schema that has gone fails with KVG_FENCED. */
    size_t weight_bytes; /* Of work, which limits a batch and lengthens its deadline. */
    bool vital;          /* It does not count against KVG_PG_MOST_CALLS. */
    bool probing;        /* It wants a recent connection, and may fail with KVG_INVALID. */
    /* For a statement with no `encode`. After a success the caller clears `result`. */
    const kvg_pg_params *params;
    PGresult *result;

    bool failed; /* The rest is the link's. */
    kvg_fiber *fiber;
    uint64_t deadline_us;
    size_t batch_count; /* In the first call of those sent together. */
    bool prepares;      /* The next result is that of preparing its statement. */
    STAILQ_ENTRY(kvg_pg_call) in_queue;
};

typedef struct kvg_pg_link kvg_pg_link;

/* A closed link for this loop, or NULL. It has at most `depth` statements in flight. */
kvg_pg_link *kvg_pg_link_new(kvg_pg_server *server, kvg_pg_wanted wanted, size_t depth);
/* On a fiber of its loop, when no call is running. Parks. Accepts NULL. */
void kvg_pg_link_free(kvg_pg_link *link);

/* Parks until the call is answered. It waits at most one timeout to be sent, and one for its
 * answer. Fails with KVG_UNAVAILABLE, KVG_FULL, KVG_NO_MEMORY, or as its fields say. */
bool kvg_pg_link_run(kvg_pg_link *link, kvg_pg_call *call);
