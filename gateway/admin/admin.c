#include "gateway/admin/admin.h"

#include "gateway/net/http.h"

static void serve(kvg_http_request *request)
{
    const kvg_admin *admin = request->context;
    const bool asks_readiness = kvg_bytes_equal(request->path, KVG_LITERAL("/readyz"));
    if (!asks_readiness && !kvg_bytes_equal(request->path, KVG_LITERAL("/healthz"))) {
        kvg_http_refuse(request, 404, "The admin listener answers /healthz and /readyz.");
        return;
    }
    if (!kvg_http_allow(request, KVG_HTTP_READS))
        return;
    if (asks_readiness && !admin->ready)
        kvg_http_reply(request, 503, "text/plain", KVG_LITERAL("not ready\n"));
    else
        kvg_http_reply(request, 200, "text/plain", KVG_LITERAL("ok\n"));
}

void kvg_admin_accept(void *context, int fd)
{
    const kvg_admin *admin = context;
    kvg_http_accept(
        &(kvg_http_site){.serve = serve, .context = context, .loopback = admin->loopback}, fd);
}
