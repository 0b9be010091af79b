/* floor_h2o.c: h2o, returning a constant. */
#include <errno.h>
#include <h2o.h>

#include "tools/loadgen/floor.h"
#include "tools/loadgen/record.h"

static h2o_accept_ctx_t acceptor;
static kvg_bytes constant;

static int on_request(h2o_handler_t *handler, h2o_req_t *request)
{
    static h2o_generator_t generator;
    h2o_iovec_t body = h2o_iovec_init(constant.data, constant.size);
    request->res.status = 200;
    request->res.reason = "OK";
    request->res.content_length = body.len;
    h2o_start_response(request, &generator);
    h2o_send(request, &body, 1, H2O_SEND_STATE_FINAL);
    return 0;
}

static void on_client(h2o_socket_t *listener, const char *failure)
{
    h2o_socket_t *client = failure == NULL ? h2o_evloop_socket_accept(listener) : NULL;
    if (client != NULL)
        h2o_accept(&acceptor, client);
}

bool load_serve_h2o_floor(int listener, kvg_error *err)
{
    static h2o_globalconf_t config;
    static h2o_context_t context;
    static load_value value;
    constant = load_value_make(0, 0, &value);

    h2o_config_init(&config);
    config.http1.upgrade_to_http2 = 0;
    h2o_hostconf_t *host =
        h2o_config_register_host(&config, h2o_iovec_init(H2O_STRLIT("default")), 65535);
    h2o_create_handler(h2o_config_register_path(host, "/", 0), sizeof(h2o_handler_t))->on_req =
        on_request;
    h2o_context_init(&context, h2o_evloop_create(), &config);
    acceptor = (h2o_accept_ctx_t){.ctx = &context, .hosts = config.hosts};
    h2o_socket_read_start(
        h2o_evloop_socket_create(context.loop, listener, H2O_SOCKET_FLAG_DONT_READ), on_client);
    while (h2o_evloop_run(context.loop, INT32_MAX) == 0 || errno == EINTR) {
    }
    return kvg_fail_system(err, errno, "cannot poll");
}
