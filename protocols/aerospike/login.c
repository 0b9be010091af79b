/* login.c: admin requests. A client logs in once, and shows the token that it got on each further
 * connection.
 *
 *   body    | 0 | result | command | field count | 12 unused | fields |
 *   token   | expiry in seconds since 1970: 8 | HMAC-SHA256 of that, the name and the password |
 *
 * So no token is stored, and a changed password ends those that were given out. */
#include <openssl/crypto.h>
#include <openssl/hmac.h>

#include "gateway/engine/access.h"
#include "protocols/aerospike/client.h"

enum {
    HEAD_BYTES = 16,
    EXPIRY_BYTES = 8,
    TOKEN_BYTES = EXPIRY_BYTES + 32,
    TOKEN_LIFE_S = 24 * 3600
};
enum { COMMAND_AUTHENTICATE = 0, COMMAND_LOGIN = 20 };
enum { FIELD_USER = 0, FIELD_CREDENTIAL = 3, FIELD_TOKEN = 5, FIELD_TOKEN_LIFE = 6, FIELD_TYPES };

typedef struct {
    kvg_as_client *client;
    kvg_arena *arena;
    kvg_bytes fields[FIELD_TYPES];
    const kvg_user *user; /* NULL if there is none of that name. */
    uint64_t now_s;
    uint8_t token[TOKEN_BYTES];
} attempt;

static bool same_secret(kvg_bytes a, kvg_bytes b)
{
    return a.size == b.size && CRYPTO_memcmp(a.data, b.data, a.size) == 0;
}

static bool make_token(attempt *login, uint64_t expiry_s, kvg_error *err)
{
    kvg_buffer claim = kvg_buffer_in(login->arena);
    kvg_buffer_put_be64(&claim, expiry_s);
    kvg_as_field_put(&claim, FIELD_USER, login->fields[FIELD_USER]);
    if (login->user != NULL)
        kvg_buffer_put(&claim, login->user->secret);
    kvg_store_be64(login->token, expiry_s);
    return (!claim.failed &&
            HMAC(EVP_sha256(), login->client->service->token_secret, KVG_AS_SECRET_BYTES,
                 claim.data, claim.size, login->token + EXPIRY_BYTES, NULL) != NULL) ||
           kvg_fail_memory(err);
}

static bool check_credential(attempt *login, kvg_error *err)
{
    const bool proved = kvg_user_matches_bcrypt(login->user, login->fields[FIELD_CREDENTIAL]);
    if (!kvg_session_conclude_login(login->client->session, login->fields[FIELD_USER],
                                    proved ? login->user : NULL, err))
        return err->code == KVG_DENIED &&
               kvg_fail_protocol(err, KVG_AS_INVALID_CREDENTIAL, "%s", err->message);
    return make_token(login, login->now_s + TOKEN_LIFE_S, err);
}

/* A token cannot be guessed, and every restart leaves clients with ones that are no longer valid.
 * So these failures are not throttled as those of passwords are. */
static bool check_token(attempt *login, kvg_error *err)
{
    const kvg_bytes shown = login->fields[FIELD_TOKEN];
    const uint64_t expiry_s = shown.size == TOKEN_BYTES ? kvg_load_be64(shown.data) : 0;
    if (!make_token(login, expiry_s, err))
        return false;
    return login->user != NULL && expiry_s > login->now_s &&
                   same_secret(shown, kvg_bytes_of(login->token, TOKEN_BYTES))
               ? kvg_session_become(login->client->session, login->fields[FIELD_USER], err)
               : kvg_fail_protocol(err, KVG_AS_EXPIRED_SESSION,
                                   "the token is not valid; log in again");
}

static bool log_in(attempt *login, uint8_t command, kvg_bytes fields, kvg_error *err)
{
    kvg_session *session = login->client->session;
    if (command != COMMAND_LOGIN && command != COMMAND_AUTHENTICATE)
        return kvg_as_fail_unsupported(err, "commands that manage users and roles");
    /* This is the one answer after which a client that has credentials goes on without them. */
    if (kvg_session_is_open_access(session))
        return kvg_fail_protocol(err, KVG_AS_SECURITY_OFF, "this listener needs no login");

    uint8_t type;
    for (kvg_bytes data; kvg_as_field_next(&fields, &type, &data);)
        if (type < FIELD_TYPES)
            login->fields[type] = data;
    login->user = kvg_user_find(session, login->fields[FIELD_USER]);
    return command == COMMAND_LOGIN ? check_credential(login, err) : check_token(login, err);
}

void kvg_as_serve_login(kvg_as_client *client, kvg_bytes body, kvg_arena *arena)
{
    attempt login = {
        .client = client,
        .arena = arena,
        .now_s = kvg_engine_now_us(client->service->env.engine) / KVG_SECOND_US,
    };
    kvg_error err;
    const uint8_t command = body.size >= HEAD_BYTES ? body.data[2] : 0;
    const bool ok = body.size >= HEAD_BYTES
                        ? log_in(&login, command, kvg_bytes_after(body, HEAD_BYTES), &err)
                        : kvg_fail(&err, KVG_INVALID, "the admin request is cut short");
    const bool gives_token = ok && command == COMMAND_LOGIN;

    kvg_buffer *out = kvg_conn_output(client->conn);
    const size_t frame = kvg_as_frame_begin(out);
    const uint8_t head[HEAD_BYTES] = {0, ok ? KVG_AS_OK : kvg_as_client_result(client, &err),
                                      command, gives_token ? 2 : 0};
    kvg_buffer_put(out, kvg_bytes_of(head, sizeof head));
    if (gives_token) {
        kvg_as_field_put(out, FIELD_TOKEN, kvg_bytes_of(login.token, TOKEN_BYTES));
        kvg_as_field_put_head(out, FIELD_TOKEN_LIFE, 4);
        kvg_buffer_put_be32(out, TOKEN_LIFE_S);
    }
    kvg_as_frame_end(out, frame, KVG_AS_FRAME_ADMIN);
}
