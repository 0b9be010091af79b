/* The dashboard's files, which the build embeds. They hold no data, so they need no login. */
#include "gateway/admin/api_internal.h"
#include "gateway/base/text.h"

typedef struct {
    const char *name;
    kvg_bytes content;
} file;

#define FILE_OF(name, content) {name, {(const uint8_t *)(content), sizeof(content) - 1}},
static const file FILES[] = {
#include <embedded/dashboard.h>
};

/* Should stored text ever reach the page as markup, it could neither run nor send anything. */
#define POLICY                                                                                     \
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self';" \
    " base-uri 'none'; form-action 'none'; frame-ancestors 'none';"                                \
    " require-trusted-types-for 'script'"

static const char *type_of(kvg_bytes name)
{
    static const char *const TYPES[][2] = {{".html", "text/html; charset=utf-8"},
                                           {".css", "text/css; charset=utf-8"},
                                           {".js", "text/javascript; charset=utf-8"},
                                           {".svg", "image/svg+xml"}};
    for (size_t i = 0; i < KVG_COUNT(TYPES); i++) {
        if (kvg_text_strip_suffix(&name, TYPES[i][0]))
            return TYPES[i][1];
    }
    return "application/yaml";
}

bool kvg_page_serve(kvg_http_request *request)
{
    kvg_bytes name = request->path;
    if (kvg_bytes_equal(name, KVG_LITERAL("/")))
        name = KVG_LITERAL("index.html");
    else if (kvg_bytes_equal(name, KVG_LITERAL("/api/openapi.yaml")))
        name = KVG_LITERAL("openapi.yaml");
    else if (!kvg_text_strip_prefix(&name, "/dashboard/"))
        return false;
    for (const file *at = FILES; at < FILES + KVG_COUNT(FILES); at++) {
        if (!kvg_bytes_equal(name, kvg_text(at->name)))
            continue;
        if (!kvg_http_allow(request, KVG_HTTP_READS))
            return true;
        kvg_http_add_header(request, KVG_LITERAL("Content-Security-Policy"), KVG_LITERAL(POLICY));
        kvg_http_add_header(request, KVG_LITERAL("X-Content-Type-Options"), KVG_LITERAL("nosniff"));
        kvg_http_add_header(request, KVG_LITERAL("Cache-Control"), KVG_LITERAL("no-cache"));
        kvg_http_reply(request, 200, type_of(name), at->content);
        return true;
    }
    return false;
}
