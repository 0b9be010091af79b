#include "protocols/riak/riak.h"

#include "gateway/net/http.h"

static void serve(kvg_http_request *request)
{
    kvg_http_refuse(request, 501, "The Riak interface is not implemented.");
}

static void accept_http(void *context, int fd)
{
    kvg_http_accept(&(kvg_http_site){.serve = serve}, fd);
}

static void suggest(const kvg_endpoint *endpoint, const char *python, kvg_buffer *out)
{
    kvg_buffer_printf(out, "curl http://%s/ping", endpoint->address.text);
}

static bool configure(const kvg_setting *section, kvg_arena *arena, const void **settings,
                      kvg_error *err)
{
    *settings = NULL;
    return kvg_setting_check_map(section, (const char *const[]){"bucket_types", NULL}, err);
}

static bool start(const kvg_service_env *env, const void *settings, void **service, kvg_error *err)
{
    *service = NULL;
    return true;
}

static void stop(void *service)
{
}

const kvg_protocol kvg_riak_protocol = {
    .model = &(const kvg_model){.name = "riak"},
    .endpoint_types = &(const kvg_endpoint_type){"riak_http", 8098, accept_http, suggest},
    .endpoint_type_count = 1,
    .configure = configure,
    .start = start,
    .stop = stop,
};
