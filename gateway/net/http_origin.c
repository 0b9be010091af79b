#include "gateway/net/http_origin.h"

#include "gateway/base/text.h"

static bool url_is_on_host(kvg_bytes url, kvg_bytes host)
{
    const kvg_bytes scheme = kvg_text_cut(&url, ':');
    if (!(kvg_text_is(scheme, "http") || kvg_text_is(scheme, "https")) ||
        !kvg_text_strip_prefix(&url, "//"))
        return false;
    return kvg_text_same(kvg_text_cut(&url, '/'), host);
}

/* A browser reads a name of digits and dots as an address, and never asks DNS about it. */
static bool is_ipv4_address(kvg_bytes name)
{
    for (size_t i = 0; i < name.size; i++)
        if (name.data[i] != '.' && (name.data[i] < '0' || name.data[i] > '9'))
            return false;
    return true;
}

static bool dns_cannot_rebind(const kvg_http_site *site, kvg_bytes host)
{
    if (kvg_bytes_start_with(host, KVG_LITERAL("[")))
        return true;
    kvg_bytes name = kvg_text_cut(&host, ':');
    if (is_ipv4_address(name) || kvg_text_is(name, "localhost"))
        return true;
    for (const char *const *known = site->hosts; known != NULL && *known != NULL; known++)
        if (kvg_text_is(name, *known))
            return true;
    return kvg_text_strip_suffix(&name, ".localhost");
}

/* A page may change these headers, but cannot keep its browser from sending the first. */
bool kvg_http_is_from_browser(const kvg_http_request *request)
{
    return kvg_http_find(request, "accept-language").data != NULL ||
           kvg_bytes_start_with(kvg_http_find(request, "user-agent"), KVG_LITERAL("Mozilla/"));
}

static bool opens_front_page(const kvg_http_site *site, const kvg_http_request *request)
{
    return site->has_front_page && request->method == KVG_HTTP_GET &&
           kvg_bytes_equal(request->path, KVG_LITERAL("/")) &&
           kvg_http_find(request, "origin").data == NULL;
}

bool kvg_http_check_origin(const kvg_http_site *site, kvg_http_request *request, kvg_error *err)
{
    const bool is_own_name = dns_cannot_rebind(site, request->host);
    request->may_be_rebound =
        !is_own_name && !request->client->secure && kvg_http_is_from_browser(request);
    if (site->loopback && !is_own_name && kvg_address_is_loopback(&request->client->address))
        return kvg_fail(err, KVG_DENIED,
                        "This listener is on loopback, and answers only to localhost, an IP "
                        "address or a name in its `hosts` setting, not to the Host %.*s.",
                        KVG_PRINT(request->host));

    const kvg_bytes origin = kvg_http_find(request, "origin");
    const kvg_bytes referer = kvg_http_find(request, "referer");
    const kvg_bytes relation = kvg_http_find(request, "sec-fetch-site");
    const char *foreign = NULL;
    if (origin.data != NULL && !url_is_on_host(origin, request->host))
        foreign = "Origin";
    else if (referer.data != NULL && !url_is_on_host(referer, request->host))
        foreign = "Referer";
    else if (relation.data != NULL && !kvg_text_is(relation, "same-origin") &&
             !kvg_text_is(relation, "none"))
        foreign = "Sec-Fetch-Site";
    return foreign == NULL || opens_front_page(site, request) ||
           kvg_fail(err, KVG_DENIED, "The %s header shows a request from another site's page.",
                    foreign);
}

bool kvg_http_check_login(const kvg_http_request *request, bool logged_in, kvg_error *err)
{
    return logged_in || !request->may_be_rebound ||
           kvg_fail(err, KVG_DENIED,
                    "a browser must log in, unless it comes by an IP address or a name in this "
                    "listener's `hosts` setting");
}

bool kvg_http_configure_hosts(const kvg_setting *written, kvg_arena *arena, const char *const **out,
                              kvg_error *err)
{
    const kvg_setting *items = NULL;
    size_t count = 0;
    if (!kvg_setting_list(written, &items, &count, err))
        return false;
    const char **hosts = KVG_NEW(arena, const char *, count + 1, err);
    *out = hosts;
    for (size_t i = 0; hosts != NULL && i < count; i++) {
        if (!kvg_setting_text(&items[i], &hosts[i], err))
            return false;
        if (strpbrk(hosts[i], ":/*") != NULL)
            return kvg_setting_fail(&items[i], err,
                                    "a host is a whole name, with no scheme or port");
    }
    return hosts != NULL;
}
