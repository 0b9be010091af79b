#include "protocols/aerospike/forward.h"

#include <openssl/crypto.h>

#include "gateway/base/text.h"
#include "gateway/engine/access.h"
#include "gateway/engine/cluster.h"
#include "protocols/aerospike/wire/draft.h"
#include "protocols/aerospike/wire/info.h"

/* For an instant of a switchover, the node that this one names is not yet the primary. */
enum { MOST_TRIES = 2000, RETRY_AFTER_US = 5 * 1000 };

static size_t measure_frame(void *unused, kvg_bytes input)
{
    kvg_as_frame_type type;
    uint64_t body_bytes;
    if (input.size < KVG_AS_FRAME_HEAD_BYTES)
        return 0;
    kvg_as_frame_read_head(input.data, &type, &body_bytes);
    return body_bytes <= input.size - KVG_AS_FRAME_HEAD_BYTES ? KVG_AS_FRAME_HEAD_BYTES + body_bytes
                                                              : 0;
}

static bool ask(kvg_relay *relay, kvg_bytes request, kvg_arena *arena, kvg_bytes *body,
                kvg_error *err)
{
    kvg_bytes frame;
    if (!kvg_relay_ask(relay, request, measure_frame, NULL, arena, &frame, err))
        return false;
    *body = kvg_as_frame_body(frame);
    return true;
}

/* ---- Logging in ---- */

static bool show(kvg_as_client *client, uint8_t command, kvg_as_admin_field kind, kvg_bytes proof,
                 kvg_arena *arena, kvg_as_admin *reply, kvg_error *err)
{
    kvg_as_admin request = {.command = command};
    request.fields[KVG_AS_ADMIN_USER] = kvg_session_user(client->session);
    request.fields[kind] = proof;
    kvg_buffer frame = kvg_buffer_in(arena);
    kvg_as_admin_put(&frame, &request);
    kvg_bytes whole, body;
    return (kvg_buffer_finish(&frame, &whole, err) &&
            ask(client->relay, whole, arena, &body, err) && kvg_as_admin_read(body, reply)) ||
           kvg_fail(err, KVG_UNAVAILABLE, "the primary did not answer a login");
}

/* A login costs the primary tens of milliseconds, and a switchover sends all of a client's
 * connections here at once. So they share the first one's token. */
static bool log_in(kvg_as_client *client, kvg_as_primary_login *last, kvg_arena *arena,
                   kvg_error *err)
{
    kvg_as_admin reply = {.result = KVG_AS_EXPIRED_SESSION};
    if (CRYPTO_memcmp(last->credential, client->credential, sizeof last->credential) == 0 &&
        !show(client, KVG_AS_ADMIN_SHOW_TOKEN, KVG_AS_ADMIN_TOKEN,
              kvg_bytes_of(last->token, last->token_bytes), arena, &reply, err))
        return false;
    if (reply.result != KVG_AS_OK &&
        !show(client, KVG_AS_ADMIN_LOGIN, KVG_AS_ADMIN_CREDENTIAL,
              kvg_bytes_of(client->credential, sizeof client->credential), arena, &reply, err))
        return false;

    const kvg_bytes token = reply.fields[KVG_AS_ADMIN_TOKEN];
    if (token.size > 0 && token.size <= sizeof last->token) {
        memcpy(last->credential, client->credential, sizeof last->credential);
        kvg_bytes_copy(last->token, token);
        last->token_bytes = token.size;
    }
    return reply.result == KVG_AS_OK || reply.result == KVG_AS_SECURITY_OFF ||
           kvg_fail(err, KVG_DENIED, "the primary refuses this user's login");
}

static bool reach_primary(kvg_as_client *client, kvg_arena *arena, kvg_error *err)
{
    kvg_as_service *service = client->service;
    kvg_node_listener primary;
    if (!kvg_cluster_find_primary(service->env.engine, service->env.endpoints[0].name, &primary))
        return kvg_fail(err, KVG_UNAVAILABLE, "this node is a replica, and knows of no primary");
    if (kvg_relay_is_open_to(client->relay, primary.host, primary.port))
        return true;

    kvg_relay_free(client->relay);
    client->relay = NULL;
    const kvg_relay_target target = {primary.host, primary.port,
                                     primary.tls ? KVG_RELAY_TLS : KVG_RELAY_PLAIN, primary.trust};
    if (!kvg_relay_open(&target, &client->relay, err))
        return false;
    if (kvg_bytes_equal(kvg_session_user(client->session), KVG_ANONYMOUS))
        return true;
    kvg_fiber_mutex_lock(&service->primary_login.lock);
    const bool ok = log_in(client, &service->primary_login, arena, err);
    kvg_fiber_mutex_unlock(&service->primary_login.lock);
    if (!ok) {
        kvg_relay_free(client->relay);
        client->relay = NULL;
    }
    return ok;
}

/* ---- Requests ---- */

/* Whether a reply says that the node is a replica too, and so changed nothing. */
typedef bool refusal_test(kvg_bytes body);

static bool forward(kvg_as_client *client, kvg_bytes request, refusal_test *is_refusal,
                    kvg_arena *arena, kvg_bytes *body, kvg_error *err)
{
    for (unsigned tries = 1;; tries++) {
        if (!reach_primary(client, arena, err) || !ask(client->relay, request, arena, body, err))
            return false;
        if (tries == MOST_TRIES || !is_refusal(*body) || !kvg_conn_is_open(client->conn))
            return true;
        kvg_fiber_sleep(RETRY_AFTER_US);
    }
}

static bool refuses_message(kvg_bytes body)
{
    return body.size >= KVG_AS_MESSAGE_HEAD_BYTES &&
           body.data[KVG_AS_RESULT_AT] == KVG_AS_CLUSTER_CHANGED;
}

bool kvg_as_forward_message(kvg_as_client *client, const kvg_as_message *request, kvg_bytes filter,
                            kvg_arena *arena, kvg_bytes *reply, kvg_error *err)
{
    kvg_as_message marked = *request;
    marked.flags |= KVG_AS_FORWARDED;
    kvg_bytes frame;
    return kvg_as_draft_single(&marked, filter, arena, &frame, err) &&
           forward(client, frame, refuses_message, arena, reply, err) &&
           (reply->size >= KVG_AS_MESSAGE_HEAD_BYTES ||
            kvg_fail(err, KVG_OUTCOME_UNKNOWN, "the primary's reply is cut short"));
}

static bool refuses_info(kvg_bytes body)
{
    _Static_assert(KVG_AS_CLUSTER_CHANGED == 7, "the text below has it");
    return kvg_bytes_start_with(kvg_as_info_next_answer(&body), KVG_LITERAL("ERROR:7:"));
}

bool kvg_as_forward_info(kvg_as_client *client, kvg_bytes line, kvg_arena *arena, kvg_bytes *reply,
                         kvg_error *err)
{
    kvg_buffer marked = kvg_buffer_in(arena);
    kvg_buffer_put(&marked, line);
    kvg_buffer_put(&marked, KVG_LITERAL(";" KVG_AS_FORWARDED_ARGUMENT "=true"));
    kvg_bytes frame, body;
    if (!kvg_buffer_finish(&marked, &line, err) ||
        !kvg_as_info_frame(line, NULL, arena, &frame, err) ||
        !forward(client, frame, refuses_info, arena, &body, err))
        return false;
    *reply = kvg_as_info_next_answer(&body);
    return true;
}
