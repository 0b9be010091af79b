/* console.h: the admin listener's own endpoints: status, history, activity, the browser of records,
 * the configuration, reload and /metrics. The dashboard and the commands are drawn from them.
 *
 * These calls are for the main thread. */
#pragma once

#include "gateway/admin/admin.h"
#include "gateway/config/config.h"
#include "gateway/ir/lens.h"

typedef struct kvg_console kvg_console;

/* All borrowed until the console closes. */
typedef struct {
    kvg_admin *admin;
    kvg_engine *engine;
    const kvg_config *config;      /* The one that the gateway started with. */
    const kvg_endpoint *endpoints; /* Parallel to its listeners. */
    size_t worker_count;
    const kvg_lens *const *lenses; /* It ends with NULL. */
    kvg_api_job *reload;
    void *reload_argument;
} kvg_console_env;

/* Adds the endpoints to env->admin. */
bool kvg_console_open(const kvg_console_env *env, kvg_console **out, kvg_error *err);
void kvg_console_close(kvg_console *console); /* Once connections are drained. Accepts NULL. */

/* Call it often. Once a second it takes the readings that rates and history come from. */
void kvg_console_tick(kvg_console *console);

/* A reload has put `running`, which is not kept, in force; or has been refused. */
void kvg_console_reloaded(kvg_console *console, const kvg_config *running);
void kvg_console_reload_refused(kvg_console *console);
