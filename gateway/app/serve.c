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

static bool run_until_stopped(kvg_server *server, kvg_error *err)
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
        if (asked == KVG_SIGNAL_STOP)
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

/* Takes `config`. */
static bool serve(kvg_config *config, kvg_error *err)
{
    kvg_signals_install();
    kvg_server *server;
    bool ok = kvg_server_start(config, &server, err);
    if (ok) {
        kvg_signals_started();
        kvg_supervisor_tell("READY=1");
        kvg_advice_give(config, kvg_advice_log);
        ok = run_until_stopped(server, err);
        kvg_supervisor_tell("STOPPING=1");
        kvg_log(KVG_LOG_INFO, "stopping");
        ok = kvg_server_stop(server, ok, err);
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
