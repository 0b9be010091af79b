#include "protocols/tarantool/tarantool.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "protocols/tarantool/connection.h"
#include "protocols/tarantool/proxy/host.h"

typedef struct {
    kvg_tnt_box box;
    kvg_tnt_lua *lua;
    kvg_tnt_host host;
} tarantool_service;

static bool configure(const kvg_setting *section, kvg_arena *arena, const void **settings,
                      kvg_error *err)
{
    static const char *const KEYS[] = {"init", "eval_timeout", "eval_memory", NULL};
    kvg_tnt_lua_settings *lua = KVG_NEW(arena, kvg_tnt_lua_settings, 1, err);
    if (lua == NULL)
        return false;
    *lua = kvg_tnt_lua_defaults;
    *settings = lua;
    if (!kvg_setting_check_map(section, KEYS, err))
        return false;

    const kvg_setting *init = kvg_setting_find(section, "init");
    const kvg_setting *timeout = kvg_setting_find(section, "eval_timeout");
    const kvg_setting *memory = kvg_setting_find(section, "eval_memory");
    if (!kvg_setting_path(init, &lua->init, err) ||
        !kvg_setting_duration(timeout, &lua->eval_timeout_us, err) ||
        !kvg_setting_size(memory, &lua->eval_memory_bytes, err))
        return false;
    if (lua->eval_timeout_us == 0)
        return kvg_setting_fail(timeout, err, "eval_timeout must be more than 0");
    if (lua->eval_memory_bytes < 1000 * 1000)
        return kvg_setting_fail(memory, err, "eval_memory must be at least 1MB");
    if (init != NULL && access(lua->init.text, R_OK) != 0)
        return kvg_setting_fail(init, err, "cannot read %s: %s", lua->init.text, strerror(errno));
    return init == NULL || kvg_tnt_lua_check_syntax(lua->init.text, err) ||
           kvg_setting_fail(init, err, "%s", kvg_arena_printf(arena, NULL, "%s", err->message));
}

static void advise(const void *settings, void (*tell)(const char *sentence))
{
    const kvg_tnt_lua_settings *lua = settings;
    if (lua->init.text[0] != '\0')
        kvg_tnt_lua_find_missing(lua->init.text, tell);
}

static void stop(void *opened)
{
    tarantool_service *service = opened;
    kvg_tnt_host_close(&service->host);
    kvg_tnt_lua_close(service->lua);
    kvg_tnt_box_close(&service->box);
    free(service);
}

static tarantool_service *new_service(kvg_loop *loop, const kvg_tnt_lua_settings *settings,
                                      kvg_error *err)
{
    tarantool_service *service = calloc(1, sizeof *service);
    if (service == NULL) {
        (void)kvg_fail_memory(err);
        return NULL;
    }
    kvg_tnt_box_init(&service->box);
    if ((service->lua = kvg_tnt_lua_new(&service->box, loop, settings, err)) != NULL)
        return service;
    stop(service);
    return NULL;
}

static bool start(const kvg_service_env *env, const void *settings, void **out, kvg_error *err)
{
    tarantool_service *service = *out = new_service(env->own_loop, settings, err);
    if (service == NULL)
        return false;
    const bool ok = kvg_tnt_lua_start(service->lua, env, err);
    if (ok)
        kvg_tnt_host_open(&service->host, &service->box, service->lua, env);
    else
        stop(service);
    return ok;
}

bool kvg_tnt_launch(kvg_tnt_program *program, kvg_loop *loop, kvg_error *err)
{
    tarantool_service *service = program->service = new_service(loop, &kvg_tnt_lua_defaults, err);
    if (service != NULL)
        kvg_tnt_lua_launch(service->lua, program);
    return service != NULL;
}

static bool reload(void *opened, kvg_error *err)
{
    const tarantool_service *service = opened;
    return kvg_tnt_lua_reload(service->lua, err);
}

static void interrupt(void *opened, uint64_t grace_us)
{
    tarantool_service *service = opened;
    kvg_tnt_host_close(&service->host);
    kvg_tnt_lua_interrupt(service->lua, grace_us);
}

static void accept_client(void *context, int fd)
{
    const kvg_endpoint *endpoint = context;
    tarantool_service *service = endpoint->service;
    kvg_tnt_connection_open(fd, endpoint->origin, NULL, &service->box, service->lua);
}

static void suggest(const kvg_endpoint *endpoint, const char *python, kvg_buffer *out)
{
    /* The address's text is HOST:PORT or [HOST]:PORT. */
    const char *text = endpoint->address.text;
    const int bracketed = text[0] == '[';
    const int host_size = (int)(strrchr(text, ':') - text) - 2 * bracketed;
    kvg_buffer_printf(out,
                      "%s -c \"import tarantool; c = tarantool.connect('%.*s', %u); "
                      "c.eval('box.schema.space.create(...):create_index(...)', 'hello', "
                      "{'if_not_exists': True}); print(c.replace('hello', [1, 'world']))\"",
                      python, host_size, text + bracketed, kvg_address_port(&endpoint->address));
}

static const kvg_endpoint_type ENDPOINT = {"tarantool", 3301, accept_client, suggest};

const kvg_protocol kvg_tarantool_protocol = {
    .model = &kvg_tnt_model,
    .endpoint_types = &ENDPOINT,
    .endpoint_type_count = 1,
    .own_loop_name = "kvg-lua",
    .configure = configure,
    .advise = advise,
    .start = start,
    .reload = reload,
    .stop = stop,
    .interrupt = interrupt,
};
