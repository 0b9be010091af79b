/* client.h: takes a call to the server that has its part, from any loop.
 *
 * A call that writes is sent again only after an answer which proves that it did not run. A read is
 * also sent again if its connection closes. No attempt starts once the time-out has passed. */
#pragma once

#include "backends/redis/locator.h"

/* Of one store, on all loops. It leaves the other stores half of the process's fibers. */
enum { KVG_REDIS_MAX_CALLS = KVG_MAX_FIBERS / 2 };

/* Prepare the locator as it says, and zero the rest. */
typedef struct {
    kvg_redis_locator locator;
    struct kvg_redis_lane *_Atomic lanes; /* One for each loop that has called. */
    _Atomic size_t calls;
    /* Set by the first probe. A store that is never probed is another's read replica. */
    _Atomic bool vetting;
    _Atomic bool closing;
} kvg_redis_client;

typedef struct {
    kvg_redis_call call;
    size_t part;
    const char *script; /* The source of what it runs, if it runs one. */
    bool writes;
} kvg_redis_request;

/* Parks until request->call.reply has come, and is no error. Fails with KVG_UNAVAILABLE,
 * KVG_NO_MEMORY, KVG_OUTCOME_UNKNOWN if it writes, or KVG_INVALID if a setting is at fault. */
bool kvg_redis_client_run(kvg_redis_client *client, kvg_redis_request *request, kvg_error *err);

/* Has the server of `part` vetted before the next call is sent, unless it has an earlier part too.
 * Parks. */
bool kvg_redis_client_vet(kvg_redis_client *client, size_t part, kvg_error *err);

/* Fails the calls that are running and all later ones, and parks until every loop has closed its
 * connections. The locator is left running. */
void kvg_redis_client_disconnect(kvg_redis_client *client);
/* After that, once no call is running. */
void kvg_redis_client_free(kvg_redis_client *client);

/* kvg_fiber_call for closing, which cannot fail: it waits for a fiber to be free. */
void kvg_redis_call_on(kvg_loop *loop, kvg_fiber_body *body, void *argument);
