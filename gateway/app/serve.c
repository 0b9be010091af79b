/* serve.c: `kvgate serve` and `kvgate dev`, which differ only in where the configuration is from.
 */
#include <stdlib.h>

#include "gateway/app/advice.h"
#include "gateway/app/command.h"
#include "gateway/app/dev_config.h"
#include "gateway/app/registry.h"
#include "gateway/app/server.h"
#include "gateway/app/signals.h"
#include "gateway/app/supervisor.h"
#include "gateway/base/clock.h"

static bool run_until_stopped(kvg_server *server, bool *restarts, kvg_error *err)
{
    enum { POLL_US = 50 * 1000 };
    for (bool ready = false;;) {
        if (!ready && !kvg_server_is_waiting(server)) {
            const char *python = getenv("KVGATE_PYTHON");
            kvg_server_print_listeners(server, python != NULL ? python : "python3");
            kvg_server_set_ready(server);
            ready = true;
        }
        const kvg_signal asked = kvg_signals_wait(POLL_US);
        *restarts = asked != KVG_SIGNAL_STOP && kvg_server_wants_restart(server);
        if (asked == KVG_SIGNAL_STOP || *restarts)
            return true;
        if (asked == KVG_SIGNAL_RELOAD)
            kvg_log_audit(KVG_LITERAL("a signal"), "this machine", "reload",
                          kvg_server_reload(server, err) ? NULL : "the file was refused");
        kvg_server_tick(server);
        if (ready)
            kvg_server_review_readiness(server);
        else if (!kvg_server_start_waiting(server, err))
            return false;
    }
}

static bool serve_once(const kvg_config *config, bool *restarts, kvg_error *err)
{
    kvg_server *server;
    *restarts = false;
    if (!kvg_server_start(config, &server, err))
        return false;
    kvg_signals_started();
    kvg_supervisor_tell("READY=1");
    kvg_advice_give(config, kvg_advice_log);
    const bool ok = run_until_stopped(server, restarts, err);
    if (!*restarts) {
        kvg_supervisor_tell("STOPPING=1");
        kvg_log(KVG_LOG_INFO, "stopping");
    }
    return kvg_server_stop(server, ok, err);
}

/* Takes `config`. A restart reads the file again, as it may have been reloaded since. */
static bool serve(kvg_config *config, kvg_error *err)
{
    kvg_signals_install();
    bool ok, restarts;
    while ((ok = serve_once(config, &restarts, err)) && restarts) {
        kvg_config *next = NULL;
        if (kvg_config_load(config->file, &kvg_app_registry, &next, err) &&
            kvg_config_check_reload(config, next, err)) {
            kvg_config_free(config);
            config = next;
        } else {
            kvg_log(KVG_LOG_ERROR, "going on with the file as it was at the start: %s",
                    err->message);
            kvg_config_free(next);
        }
    }
    kvg_config_free(config);
    return ok;
}

static bool run_serve(const kvg_arguments *given, kvg_error *err)
{
    const char *file = given->operands[0];
    kvg_config *config;
    return kvg_config_load(file, &kvg_app_registry, &config, err) && serve(config, err);
}

static bool run_dev(const kvg_arguments *given, kvg_error *err)
{
    kvg_config *config;
    return kvg_dev_config(given, &config, err) && serve(config, err);
}

const kvg_command kvg_serve_commands[] = {
    {"serve", "CONFIG", "Serve by a configuration file",
     "SIGHUP reloads the file. SIGTERM finishes the requests in flight, and stops.",
     .run = run_serve},
    {"dev", NULL, "Serve every protocol with no file, and keep nothing",
     "For laptops and CI. Each listener is on its usual loopback port.", kvg_dev_options,
     .run = run_dev},
    {0},
};
