/* http.h: HTTP/1.1 on the worker loops.
 *
 *   h2o reads a whole request -> origin check -> serve(), on a fiber -> wait for the gate -> send
 *
 * A connection serves one request at a time. Requests from other sites' web pages are refused
 * before serve() sees them (http_origin.h). Everything here runs on the connection's loop. */
#pragma once

#include "gateway/base/buffer.h"
#include "gateway/net/lobby.h"

enum {
    KVG_HTTP_MAX_BODY_BYTES = 17 * 1024 * 1024,
    /* To send a whole request, to stay idle, or to leave a reply unread. */
    KVG_HTTP_PATIENCE_S = 300,
};

typedef enum {
    KVG_HTTP_GET = 1 << 0,
    KVG_HTTP_HEAD = 1 << 1,
    KVG_HTTP_PUT = 1 << 2,
    KVG_HTTP_POST = 1 << 3,
    KVG_HTTP_DELETE = 1 << 4,
    KVG_HTTP_OTHER = 1 << 5,
    KVG_HTTP_READS = KVG_HTTP_GET | KVG_HTTP_HEAD,
} kvg_http_method;

const char *kvg_http_method_name(kvg_http_method method);

typedef struct {
    kvg_bytes name;  /* In lower case. */
    kvg_bytes value; /* Those of a repeated header are joined by ", ". */
} kvg_http_header;

/* What it lends lasts until serve() returns, or kvg_http_stream fails. */
typedef struct {
    kvg_http_method method;
    kvg_bytes path;  /* As sent: still percent-encoded. */
    kvg_bytes query; /* Likewise, without the question mark. */
    kvg_bytes host;
    const kvg_http_header *headers;
    size_t header_count;
    kvg_bytes body;
    /* A browser sent it, by a name that another site's DNS could have pointed here. Serve it only
     * with a login, which that site's page would not have. */
    bool may_be_rebound;

    kvg_arena *arena; /* Lasts until the reply has been sent. */
    void *context;    /* The site's. */
    /* These three are the connection's, at addresses that are fixed for its life. */
    kvg_client *client;
    void **state;   /* For serve() to keep things in. Starts as NULL. */
    kvg_hold *hold; /* What must be durable before anything more is sent. */
} kvg_http_request;

typedef struct {
    /* Must call kvg_http_reply, or one of the calls that do, unless a stream has failed. May park.
     */
    void (*serve)(kvg_http_request *request);
    /* Optional. Ends a connection's state, if it has any. Must not park. */
    void (*release)(void *state);
    void *context;
    bool loopback;            /* The listener is, so only names for this machine may reach it. */
    const char *const *hosts; /* Optional: more such names, ending with NULL. */
    bool has_front_page;      /* A link on another site may open `/`. */
} kvg_http_site;

/* Serves the client on this thread's loop. Takes `fd`, and copies `site`. */
void kvg_http_accept(const kvg_http_site *site, int fd);

/* Ends this loop's HTTP connections: each finishes its request in flight, or is cut after
 * `patience_us`. Parks until all have ended, then frees the thread's HTTP state. */
void kvg_http_close_all(uint64_t patience_us);

/* The value of the header with this lower-case name. Its `data` is NULL if there is none. */
static inline kvg_bytes kvg_http_find(const kvg_http_request *request, const char *name)
{
    for (size_t i = 0; i < request->header_count; i++)
        if (kvg_bytes_equal(request->headers[i].name, kvg_text(name)))
            return request->headers[i].value;
    return (kvg_bytes){0};
}

/* Whether it has an Authorization header. One that is not well-formed Basic has an empty name. */
bool kvg_http_read_basic(const kvg_http_request *request, kvg_bytes *name, kvg_bytes *password);
/* Fails with KVG_DENIED if the request may be rebound, and has not logged in. */
bool kvg_http_check_login(const kvg_http_request *request, bool logged_in, kvg_error *err);

/* ---- Replying. What these borrow must be static, or live in the request or its arena. ---- */

/* Adds a header to the reply. Line breaks in either part become spaces. */
void kvg_http_add_header(kvg_http_request *request, kvg_bytes name, kvg_bytes value);
/* The same with what was written to `value`. If that ran out of memory, the client gets 503. */
void kvg_http_add_header_buffer(kvg_http_request *request, const char *name,
                                const kvg_buffer *value);

/* Sets the reply, which is sent once serve() has returned and the hold has passed; if it does not
 * pass, the client gets 503 and is told that the outcome is unknown. `type` may be NULL. The reply
 * to HEAD has the length of `body` alone.
 *
 * After kvg_http_stream, 200 sends `body` as the last piece. Any other status can no longer be
 * told, so it breaks the connection, lest the client take a part for the whole. */
void kvg_http_reply(kvg_http_request *request, int status, const char *type, kvg_bytes body);
/* The same with what was written to `body`. If that ran out of memory, the client gets 503. */
void kvg_http_reply_buffer(kvg_http_request *request, int status, const char *type,
                           const kvg_buffer *body);
/* Drops the headers added so far, and replies with a small HTML page that shows `cause` as text. */
void kvg_http_refuse(kvg_http_request *request, int status, const char *cause);
/* For kvgate's own APIs. */
int kvg_http_status_for(kvg_code code);
/* True if the request's method is among `methods`. Otherwise replies 405. */
bool kvg_http_allow(kvg_http_request *request, unsigned methods);

/* Sends a piece of a 200 reply whose length is not known, once the hold has passed, and parks until
 * the kernel has taken it. `type` counts the first time. False if nothing more can be sent: the
 * reply is then settled, and serve() should return. */
bool kvg_http_stream(kvg_http_request *request, const char *type, kvg_bytes piece);
