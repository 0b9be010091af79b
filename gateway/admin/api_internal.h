/* api_internal.h: what the admin listener's own files share. */
#pragma once

#include "gateway/admin/admin.h"

/* Logs the caller in, and answers with the module's endpoint that the request names. */
void kvg_api_serve(kvg_admin *admin, kvg_http_request *request);

/* Answers with one of the dashboard's files, or is false if the request names none. */
bool kvg_page_serve(kvg_http_request *request);

/* Appends `value`, which it takes, and a line break. */
void kvg_api_put_json(kvg_buffer *out, json_t *value);
