/* sample.h: the requests that a migration tries on the gateway's own engine too. */
#pragma once

#include "gateway/engine/upstream.h"
#include "protocols/tarantool/lua/lua.h"

/* A sample whose request is on its way. */
typedef struct kvg_tnt_candidate kvg_tnt_candidate;

/* NULL unless a migration wants this request. */
kvg_tnt_candidate *kvg_tnt_propose_sample(const kvg_tnt_context *context,
                                          const kvg_tnt_request *request);
/* Frees it. One that the server did not take on says nothing of the application. Accepts NULL. */
void kvg_tnt_conclude_sample(kvg_session *session, kvg_tnt_candidate *candidate, kvg_code outcome);

/* As kvg_upstream_host.answer. */
bool kvg_tnt_answer_sample(kvg_tnt_box *box, kvg_tnt_lua *lua, kvg_upstream_job *job,
                           const kvg_sample *sample, bool from_upstream, kvg_buffer *out,
                           kvg_error *err);
