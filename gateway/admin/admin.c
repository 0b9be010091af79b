#include "gateway/admin/admin.h"

#include "gateway/admin/api_internal.h"
#include "gateway/engine/cluster.h"
#include "gateway/net/http_text.h"

static void probe(kvg_http_request *request, const char *objection)
{
    if (kvg_http_allow(request, KVG_HTTP_READS))
        kvg_http_reply(request, objection == NULL ? 200 : 503, "text/plain",
                       kvg_text(objection == NULL ? "ok\n" : objection));
}

/* With ?role=, a load balancer can send writers to the primary alone. */
static const char *judge_readiness(kvg_admin *admin, kvg_bytes role)
{
    if (!admin->ready)
        return "not ready\n";
    if (role.data == NULL)
        return NULL;
    const bool is_primary = kvg_cluster_is_primary(admin->engine);
    if (kvg_text_is(role, is_primary ? "primary" : "replica"))
        return NULL;
    return is_primary ? "this node's role is primary\n" : "this node's role is replica\n";
}

static void serve(kvg_http_request *request)
{
    kvg_admin *admin = request->context;
    if (kvg_bytes_equal(request->path, KVG_LITERAL("/healthz")))
        probe(request, NULL);
    else if (kvg_bytes_equal(request->path, KVG_LITERAL("/readyz")))
        probe(request, judge_readiness(admin, kvg_http_query_value(request->query, "role")));
    else if (!kvg_page_serve(request))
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
