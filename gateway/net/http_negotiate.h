/* http_negotiate.h: what a request's Accept, If-* and Range headers ask for. All of it is pure. */
#pragma once

#include "gateway/net/http.h"

/* How much an Accept, Accept-Charset or Accept-Encoding header wants `offer`; 0 is not at all. Of
 * two offers with the same quality, the one named more exactly ranks higher. A header that is
 * absent or empty accepts anything. */
unsigned kvg_http_rank(kvg_bytes header, kvg_bytes offer);

/* What conditions are judged against. */
typedef struct {
    kvg_bytes tag; /* The entity tag, without quotes. Empty if the resource does not exist. */
    uint64_t modified_s;
} kvg_http_version;

/* 0 if the request's If-* headers let it go ahead, and otherwise its status: 304 or 412. */
int kvg_http_judge(const kvg_http_request *request, kvg_http_version version, uint64_t now_s);
bool kvg_http_is_conditional(const kvg_http_request *request);

/* Replies to a read with `body`: whole, or the one range of it that was asked for. */
void kvg_http_reply_range(kvg_http_request *request, kvg_http_version version, const char *type,
                          kvg_bytes body);
