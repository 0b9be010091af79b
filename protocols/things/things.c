#include "protocols/things/things.h"

#include <stdlib.h>

#include "gateway/net/http_origin.h"
#include "protocols/things/call.h"
#include "protocols/things/model/index.h"

/* The settings are the list of hosts. */
static bool configure(const kvg_setting *section, kvg_arena *arena, const void **settings,
                      kvg_error *err)
{
    const char *const *hosts = NULL;
    const bool ok =
        kvg_setting_check_map(section, (const char *const[]){"hosts", NULL}, err) &&
        kvg_http_configure_hosts(kvg_setting_find(section, "hosts"), arena, &hosts, err);
    *settings = hosts;
    return ok;
}

static bool start(const kvg_service_env *env, const void *settings, void **out, kvg_error *err)
{
    kvg_things_service *service = malloc(sizeof *service);
    if (service == NULL)
        return kvg_fail_memory(err);
    *service = (kvg_things_service){env->engine, settings, NULL};
    if (!kvg_feed_open(env->engine, &service->feed, err)) {
        free(service);
        return false;
    }
    *out = service;
    return true;
}

static void interrupt(void *service, uint64_t grace_us)
{
    kvg_feed_interrupt(((kvg_things_service *)service)->feed);
}

static void stop(void *service)
{
    kvg_feed_close(((kvg_things_service *)service)->feed);
    free(service);
}

static void suggest(const kvg_endpoint *endpoint, const char *python, kvg_buffer *out)
{
    kvg_buffer_printf(out,
                      "curl -X PUT -d '{\"kind\": \"greeting\", \"properties\": {\"text\": "
                      "\"hello\"}}' 'http://%s/demo/things/first'",
                      endpoint->address.text);
}

static const kvg_endpoint_type ENDPOINT_TYPE = {"things", 8070, kvg_things_accept, suggest};

const kvg_protocol kvg_things_protocol = {
    .model = &kvg_things_model,
    .endpoint_types = &ENDPOINT_TYPE,
    .endpoint_type_count = 1,
    .configure = configure,
    .start = start,
    .stop = stop,
    .interrupt = interrupt,
};
