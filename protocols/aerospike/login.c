/* login.c: admin requests. A client logs in once, and shows the token that it got on each further
 * connection.
 *
 *   body    | 0 | result | command | field count | 12 unused | fields |
 *   token   | expiry in seconds since 1970: 8 | HMAC-SHA256 of that, the name and the password |
 *
 * So no token is stored, and a changed password ends those that were given out. */
#include <crypt.h>
#include <openssl/crypto.h>
#include <openssl/hmac.h>

#include "gateway/engine/access.h"
#include "protocols/aerospike/client.h"

/* Clients send their password hashed with bcrypt under this salt, which they all have built in. */
#define CREDENTIAL_SALT "$2a$10$7EqJtq98hPqEX7fNZaFWoO"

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
    const char *password; /* The named user's; NULL if nobody can log in under that name. */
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
    kvg_buffer_put(&claim, kvg_text(login->password != NULL ? login->password : ""));
    kvg_store_be64(login->token, expiry_s);
    return (!claim.failed &&
            HMAC(EVP_sha256(), login->client->service->token_secret, KVG_AS_SECRET_BYTES,
                 claim.data, claim.size, login->token + EXPIRY_BYTES, NULL) != NULL) ||
           kvg_fail_memory(err);
}

typedef struct {
    const char *password;
    const char *hash;
    struct crypt_data space;
} hashing;

static void hash_password(void *argument)
{
    hashing *job = argument;
    job->hash = crypt_rn(job->password, CREDENTIAL_SALT, &job->space, sizeof job->space);
}

static bool check_credential(attempt *login, kvg_error *err)
{
    enum { BCRYPT_READS_BYTES = 72 };
    /* An unknown user takes as long as a known one. */
    hashing *job = KVG_NEW(login->arena, hashing, 1, err);
    if (job == NULL ||
        (job->password = kvg_arena_printf(login->arena, err, "%.*s", BCRYPT_READS_BYTES,
                                          login->password != NULL ? login->password : "")) == NULL)
        return false;
    kvg_fiber_offload(hash_password, job);
    if (login->password == NULL || job->hash == NULL ||
        !same_secret(kvg_text(job->hash), login->fields[FIELD_CREDENTIAL]))
        return kvg_fail_protocol(err, KVG_AS_INVALID_CREDENTIAL, "wrong user or password");
    return make_token(login, login->now_s + TOKEN_LIFE_S, err);
}

static bool check_token(attempt *login, kvg_error *err)
{
    const kvg_bytes shown = login->fields[FIELD_TOKEN];
    const uint64_t expiry_s = shown.size == TOKEN_BYTES ? kvg_load_be64(shown.data) : 0;
    if (!make_token(login, expiry_s, err))
        return false;
    return (login->password != NULL && expiry_s > login->now_s &&
            same_secret(shown, kvg_bytes_of(login->token, TOKEN_BYTES))) ||
           kvg_fail_protocol(err, KVG_AS_EXPIRED_SESSION, "the token is not valid; log in again");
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
    const kvg_user *user = kvg_user_find(session, login->fields[FIELD_USER]);
    login->password = user != NULL ? user->password : NULL;
    return (command == COMMAND_LOGIN ? check_credential(login, err) : check_token(login, err)) &&
           kvg_session_become(session, login->fields[FIELD_USER], err);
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
