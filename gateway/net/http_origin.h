/* http_origin.h: keeps other sites' web pages away from a listener.
 *
 * A browser lets any page send requests to any address that it can reach, loopback included. It
 * owns up to that in Origin, Referer or Sec-Fetch-Site, which a page cannot forge. A page can also
 * point its own DNS name at loopback, and so become the same origin; only Host gives that away. */
#pragma once

#include "gateway/base/setting.h"
#include "gateway/net/http.h"

/* Fails with KVG_DENIED, naming the header. Sets request->may_be_rebound. */
bool kvg_http_check_origin(const kvg_http_site *site, kvg_http_request *request, kvg_error *err);

bool kvg_http_is_from_browser(const kvg_http_request *request);

/* Reads a section's `hosts`, which may be NULL, for kvg_http_site. */
bool kvg_http_configure_hosts(const kvg_setting *written, kvg_arena *arena, const char *const **out,
                              kvg_error *err);
