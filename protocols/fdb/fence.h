/* fence.h: the promise behind error 1021.
 *
 * A client that has lost a connection with a commit in flight names that connection when it makes
 * the next. Once the fence is up, the old connection's commits have ended and it starts no more,
 * however late its bytes arrive. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>
#include <sys/queue.h>

#include "protocols/fdb/wire/wire.h"

/* One connection's part. Zeroed is not enrolled. */
typedef struct kvg_fdb_pass {
    kvg_fdb_token token;
    _Atomic unsigned state;
    LIST_ENTRY(kvg_fdb_pass) link;
} kvg_fdb_pass;

/* The passes of all of a listener's connections. Any worker may call. */
typedef struct {
    pthread_mutex_t lock;
    LIST_HEAD(, kvg_fdb_pass) by_first_byte[256];
} kvg_fdb_fence;

/* Gives the pass a token that nobody can guess. */
bool kvg_fdb_fence_enrol(kvg_fdb_fence *fence, kvg_fdb_pass *pass, kvg_error *err);
/* Accepts a pass that was never enrolled. */
void kvg_fdb_fence_withdraw(kvg_fdb_fence *fence, kvg_fdb_pass *pass);
/* Shuts out the connection with this token, if there is one. Parks while it is committing. */
void kvg_fdb_fence_off(kvg_fdb_fence *fence, const kvg_fdb_token *token);

/* Commits run between these two, and only if the first is true. */
bool kvg_fdb_pass_enter(kvg_fdb_pass *pass);
void kvg_fdb_pass_leave(kvg_fdb_pass *pass);
