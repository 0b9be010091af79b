#include "protocols/fdb/fence.h"

#include <errno.h>
#include <sys/random.h>

#include "gateway/net/fiber.h"

enum { COMMITTING = 1 << 0, FENCED = 1 << 1, POLL_US = 1000 };

bool kvg_fdb_fence_enrol(kvg_fdb_fence *fence, kvg_fdb_pass *pass, kvg_error *err)
{
    if (getentropy(&pass->token, sizeof pass->token) != 0)
        return kvg_fail_system(err, errno, "cannot make a connection's token");
    pthread_mutex_lock(&fence->lock);
    LIST_INSERT_HEAD(&fence->by_first_byte[pass->token.bytes[0]], pass, link);
    pthread_mutex_unlock(&fence->lock);
    return true;
}

void kvg_fdb_fence_withdraw(kvg_fdb_fence *fence, kvg_fdb_pass *pass)
{
    pthread_mutex_lock(&fence->lock);
    if (pass->link.le_prev != NULL)
        LIST_REMOVE(pass, link);
    pthread_mutex_unlock(&fence->lock);
}

/* Returns whether the connection is still in a commit. */
static bool revoke_pass(kvg_fdb_fence *fence, const kvg_fdb_token *token)
{
    unsigned state = 0;
    kvg_fdb_pass *pass;
    pthread_mutex_lock(&fence->lock);
    LIST_FOREACH (pass, &fence->by_first_byte[token->bytes[0]], link)
        if (memcmp(&pass->token, token, sizeof *token) == 0)
            state = atomic_fetch_or(&pass->state, FENCED);
    pthread_mutex_unlock(&fence->lock);
    return state & COMMITTING;
}

void kvg_fdb_fence_off(kvg_fdb_fence *fence, const kvg_fdb_token *token)
{
    while (revoke_pass(fence, token))
        kvg_fiber_sleep(POLL_US);
}

bool kvg_fdb_pass_enter(kvg_fdb_pass *pass)
{
    unsigned idle = 0;
    return atomic_compare_exchange_strong(&pass->state, &idle, COMMITTING);
}

void kvg_fdb_pass_leave(kvg_fdb_pass *pass)
{
    atomic_fetch_and(&pass->state, ~(unsigned)COMMITTING);
}
