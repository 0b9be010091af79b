/* Jobs that handlers leave for the main thread. */
#include "gateway/admin/admin.h"
#include "gateway/net/fiber.h"

struct kvg_admin_errand {
    kvg_api_job *job;
    void *argument;
    kvg_error *err;
    bool ok;
    kvg_fiber *waiting;
    kvg_admin_errand *next;
};

static bool fail_stopping(kvg_error *err)
{
    return kvg_fail(err, KVG_UNAVAILABLE, "the gateway is stopping");
}

bool kvg_api_run_on_main(kvg_api_call *call, kvg_api_job *job, void *argument, kvg_error *err)
{
    kvg_admin *admin = call->admin;
    kvg_admin_errand errand = {job, argument, err, .waiting = kvg_fiber_self()};
    pthread_mutex_lock(&admin->lock);
    const bool taken = !admin->stopping;
    if (taken) {
        errand.next = admin->errands;
        admin->errands = &errand;
    }
    pthread_mutex_unlock(&admin->lock);
    if (!taken)
        return fail_stopping(err);
    kvg_fiber_park();
    return errand.ok; /* NOLINT(clang-analyzer-core.StackAddressEscape): it has been unlinked. */
}

void kvg_admin_run_errands(kvg_admin *admin)
{
    pthread_mutex_lock(&admin->lock);
    kvg_admin_errand *next = admin->errands;
    admin->errands = NULL;
    pthread_mutex_unlock(&admin->lock);
    while (next != NULL) {
        kvg_admin_errand *errand = next;
        next = errand->next;
        errand->ok = admin->stopping ? fail_stopping(errand->err)
                                     : errand->job(errand->argument, errand->err);
        kvg_fiber_wake(errand->waiting);
    }
}

void kvg_admin_stop(kvg_admin *admin)
{
    admin->ready = false;
    admin->stopping = true;
    kvg_admin_run_errands(admin);
}
