#include "gateway/base/heap.h"

#include <mimalloc.h>
#include <pthread.h>
#include <stdatomic.h>

static atomic_uint requests;

void kvg_heap_ask_for_release(void)
{
    requests++;
}

/* mimalloc delays giving pages back, and looks at the delay only when it next works nearby, which
 * an idle thread never does. For all other frees the delay stays, as it saves page faults. */
static void collect(void)
{
#if !defined(KVG_SANITIZE_ADDRESS) && !defined(KVG_SANITIZE_THREAD) /* Those bring their own. */
    static pthread_mutex_t option_lock = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&option_lock);
    const long delay_ms = mi_option_get(mi_option_decommit_delay);
    mi_option_set(mi_option_decommit_delay, 0);
    mi_collect(true);
    mi_option_set(mi_option_decommit_delay, delay_ms);
    pthread_mutex_unlock(&option_lock);
#endif
}

void kvg_heap_release_if_asked(void)
{
    static _Thread_local unsigned answered;
    if (answered == requests)
        return;
    answered = requests;
    collect();
}
