#include "protocols/tarantool/tarantool.h"

#include <unistd.h>

static const kvg_model MODEL = {.name = "tarantool"};

static bool configure(const kvg_setting *section, kvg_arena *arena, const void **settings,
                      kvg_error *err)
{
    static const char *const KEYS[] = {"init", NULL};
    *settings = NULL;
    return kvg_setting_check_map(section, KEYS, err);
}

static bool start(const kvg_service_env *env, const void *settings, void **service, kvg_error *err)
{
    *service = NULL;
    return true;
}

static void stop(void *service)
{
}

static void accept_client(void *context, int fd)
{
    close(fd);
}

static void suggest(const kvg_endpoint *endpoint, const char *python, kvg_buffer *out)
{
    kvg_buffer_printf(out, "# the Tarantool protocol is not implemented yet");
}

static const kvg_endpoint_type ENDPOINT = {"tarantool", 3301, accept_client, suggest};

const kvg_protocol kvg_tarantool_protocol = {
    .model = &MODEL,
    .endpoint_types = &ENDPOINT,
    .endpoint_type_count = 1,
    .configure = configure,
    .start = start,
    .stop = stop,
};
