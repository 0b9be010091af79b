#include "gateway/admin/admin.h"

#include "gateway/admin/api_internal.h"

static void probe(kvg_http_request *request, bool is_well)
{
    if (kvg_http_allow(request, KVG_HTTP_READS))
        kvg_http_reply(request, is_well ? 200 : 503, "text/plain",
                       kvg_text(is_well ? "ok\n" : "not ready\n"));
}

static void serve(kvg_http_request *request)
{
    kvg_admin *admin = request->context;
    if (kvg_bytes_equal(request->path, KVG_LITERAL("/healthz")))
        probe(request, true);
    else if (kvg_bytes_equal(request->path, KVG_LITERAL("/readyz")))
        probe(request, admin->ready);
    else
        kvg_api_serve(admin, request);
}

void kvg_admin_accept(void *context, int fd)
{
    const kvg_admin *admin = context;
    kvg_http_accept(&(kvg_http_site){.serve = serve,
                                     .context = context,
                                     .loopback = admin->loopback,
                                     .hosts = admin->hosts,
                                     .has_front_page = true},
                    fd);
}
