/* api.h: how a module adds JSON endpoints under /api, and figures to /metrics.
 *
 *   Origin and Host checks -> login -> method and path -> right -> JSON body -> handler -> reply
 *
 * Each endpoint also has an entry in openapi.yaml, to which a test holds the server. */
#pragma once

#include "gateway/base/json.h"
#include "gateway/engine/session.h"
#include "gateway/net/http.h"

typedef struct kvg_admin kvg_admin;

typedef enum {
    KVG_API_READ,  /* `read` on system/admin. */
    KVG_API_ADMIN, /* `admin` on it. The call leaves an audit line, however it ends. */
} kvg_api_right;

typedef struct {
    kvg_admin *admin;
    void *context; /* The module's. */
    kvg_http_request *http;
    kvg_arena *arena;
    kvg_session *session; /* The caller's identity. It has not entered. */
    kvg_bytes name;       /* What stood for the path's {placeholder}, unescaped. */
    const json_t *body;   /* An object, which is empty if none was sent. */
    /* For the handler to set, and taken from it. NULL stands for a lack of memory, so the result of
     * json_pack needs no check. */
    json_t *reply;
    bool answered; /* Set by a handler that has replied or streamed through `http` instead. */
} kvg_api_call;

/* NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): in the order that a table reads. */
typedef struct {
    kvg_http_method method; /* GET also takes HEAD. */
    const char *path;       /* "/api/migrations/{name}/abort". At most one placeholder. */
    kvg_api_right right;
    /* Runs on a worker's fiber, and may park. A failure becomes {"error": {"code", "message"}},
     * with 400 for KVG_INVALID, 403 DENIED, 404 ABSENT, 409 EXISTS and CONFLICT, 501 UNSUPPORTED
     * and 503 UNAVAILABLE. */
    bool (*handle)(kvg_api_call *call, kvg_error *err);
} kvg_api_endpoint;

typedef struct kvg_exposition kvg_exposition; /* exposition.h */

/* What needs the operator: the dashboard and `kvgate status` show these first. */
typedef struct kvg_problems kvg_problems;
typedef enum { KVG_WARNING, KVG_CRITICAL } kvg_severity;
/* `kind` is a word such as "store" or "migration", and `name` says which. */
void kvg_problem_add(kvg_problems *out, kvg_severity severity, const char *kind, const char *name,
                     const char *format, ...) KVG_PRINTF(5);

typedef struct kvg_api_module kvg_api_module;
struct kvg_api_module {
    const kvg_api_endpoint *endpoints;
    size_t endpoint_count;
    /* Optional. Writes the module's part of /metrics, on a worker's fiber. */
    void (*measure)(void *context, kvg_exposition *out);
    /* Optional, likewise. */
    void (*examine)(void *context, kvg_problems *out);
    void *context;
    kvg_api_module *next; /* The admin listener's. */
};

/* From the main thread, at any time. `module` is borrowed until connections have been drained. */
void kvg_admin_add(kvg_admin *admin, kvg_api_module *module);

/* ---- For handlers ---- */

/* A parameter of the query, unescaped. out->data is NULL if it is absent. */
bool kvg_api_query(kvg_api_call *call, const char *name, kvg_bytes *out, kvg_error *err);
/* The same for a GET. For any other method, the text of that member of the body. */
bool kvg_api_parameter(kvg_api_call *call, const char *name, kvg_bytes *out, kvg_error *err);
/* Such a parameter. Leaves *out alone if it is absent. */
bool kvg_api_query_number(kvg_api_call *call, const char *name, uint64_t least, uint64_t most,
                          uint64_t *out, kvg_error *err);
/* The caller's KVG_RIGHT_* bits on a collection's name. The admin listener may be open while a
 * protocol is not, so whatever shows or changes that protocol's data must ask. Afterwards
 * call->session acts for the protocol. */
uint32_t kvg_api_rights(kvg_api_call *call, kvg_bytes collection);
/* Runs `handle` between kvg_session_enter and kvg_session_leave. */
bool kvg_api_while_entered(kvg_api_call *call, bool (*handle)(kvg_api_call *, kvg_error *),
                           kvg_error *err);

/* Parks while the main thread runs `job`, which may block and configure the engine, and is never
 * beside a reload. Fails with KVG_UNAVAILABLE once the gateway is stopping. */
typedef bool kvg_api_job(void *argument, kvg_error *err);
bool kvg_api_run_on_main(kvg_api_call *call, kvg_api_job *job, void *argument, kvg_error *err);
