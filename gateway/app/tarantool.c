/* tarantool.c: kvgate under the name `tarantool`, where a script's box.cfg stands for the file. */
#include "gateway/app/tarantool.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "gateway/app/registry.h"
#include "gateway/app/server.h"
#include "gateway/app/signals.h"
#include "gateway/base/clock.h"
#include "protocols/tarantool/tarantool.h"

typedef struct {
    kvg_tnt_program program;
    kvg_server *server;
    kvg_loop *loop;
    kvg_config *config;
    atomic_bool is_open;
} launcher;

static int report(const kvg_error *err)
{
    fprintf(stderr, "tarantool: %s\n", err->message);
    return EXIT_FAILURE;
}

static bool configure(launcher *self, const char *folder, const char *durability, kvg_error *err)
{
    char yaml[256];
    snprintf(yaml, sizeof yaml,
             "{listen: {admin: 0}, stores: {memtx: {type: memory, durability: %s}},"
             " routes: [{match: '*', store: memtx}]}",
             durability);
    if (!kvg_config_parse("box.cfg", kvg_text(yaml), &kvg_app_registry, &self->config, err))
        return false;
    self->config->listener_count = 0; /* A file must have one, but the script opens its own. */
    self->config->data_dir =
        folder != NULL ? kvg_arena_printf(&self->config->arena, err, "%s", folder) : NULL;
    return folder == NULL || self->config->data_dir != NULL;
}

static const kvg_service_env *open_data(kvg_tnt_program *program, const char *folder,
                                        const char *durability)
{
    launcher *self = (launcher *)program;
    kvg_error err;
    if (!configure(self, folder, durability, &err) ||
        !kvg_server_open(self->server, self->config, &err))
        _exit(report(&err));
    const kvg_service_env *env =
        kvg_server_adopt(self->server, &kvg_tarantool_protocol, program->service, self->loop);
    self->is_open = true;
    kvg_signals_started();
    return env;
}

int kvg_run_as_tarantool(char **arguments)
{
    enum { POLL_US = 50 * 1000 };
    static launcher self = {.program.open = open_data};
    self.program.arguments = arguments;
    kvg_error err;
    kvg_signals_install();
    if ((self.server = kvg_server_new(&err)) == NULL ||
        !kvg_loop_open(kvg_tarantool_protocol.own_loop_name, kvg_server_gate(self.server),
                       &self.loop, &err) ||
        !kvg_tnt_launch(&self.program, self.loop, &err))
        return report(&err);
    while (kvg_signals_wait(POLL_US) != KVG_SIGNAL_STOP) {
        if (self.is_open)
            kvg_server_tick(self.server);
    }
    const bool ok = kvg_server_stop(self.server, true, &err);
    kvg_config_free(self.config);
    return ok ? self.program.exit_status : report(&err);
}
